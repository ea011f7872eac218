#include "supervisor/launch/scheduler/time_limit.h"

#include <algorithm>
#include <csignal>
#include <ctime>

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;

/// For the last commit and the requeue, once the trainer has stopped.
constexpr Duration time_to_leave = 30s;
constexpr Duration between_questions = 5min;
/// When a GraceTime begins, Slurm signals the tasks of `srun`, and neither the batch script nor what a task has
/// started. These have to ask. The shorter period is for a cluster that is seen to preempt.
constexpr Duration between_questions_unsignalled = 1min;
constexpr Duration between_questions_preemptible = 10s;
constexpr std::int64_t year_in_seconds = std::int64_t{365} * 24 * 3600;

}  // namespace

TimeLimit::TimeLimit(const SlurmJob& job, Duration stop_timeout, Agent& agent, std::optional<Duration> parent_leaves)
    : job_id_(job.id),
      job_name_(job.name),
      margin_(stop_timeout + time_to_leave),
      parent_leaves_(parent_leaves.value_or(Duration{})),
      gets_signals_(job.step && !job.under_script && !parent_leaves),
      agent_(agent),
      ticks_(agent.events().every(500ms, [this] { tick(); })) {
  // For where there is no scontrol, as in a container. A time that has passed belongs to a limit that was raised.
  const std::int64_t left = job.end_time.value_or(0) - std::time(nullptr);
  if (left > 0 && left < year_in_seconds) end_ = began_ + std::chrono::seconds(left);
}

void TimeLimit::tick() {
  if (question_) {
    if (question_->overdue()) ::kill(-question_->pid(), SIGKILL);
    return;
  }
  if (Clock::now() < next_question_) return;
  try {
    question_.emplace(std::vector<std::string>{"show", "job", job_name_});
  } catch (const std::exception&) {
    return on_answer({});
  }
  answered_ = agent_.reaper().watch(question_->pid(), [this](policies::Ending ending) {
    const Answer answer{.ok = ending.ok(), .text = question_->output()};
    question_.reset();
    on_answer(answer);
  });
}

void TimeLimit::on_answer(const Answer& answer) {
  if (const std::string id = std::to_string(job_id_); job_name_ != id && answer.misses_job(job_id_)) {
    job_name_ = id;
    return;
  }
  const Time now = Clock::now();
  if (const auto left = answer.time_left()) end_ = *left == Duration::max() ? std::nullopt : std::optional(now + *left);
  if (answer.is_preempted()) {
    ticks_.reset();
    agent_.say(Tone::note, "Slurm is preempting the job");
    return agent_.stop(SIGALRM);
  }
  next_question_ = now + (gets_signals_                         ? between_questions
                          : answer.field("PreemptTime").empty() ? between_questions_unsignalled
                                                                : between_questions_preemptible);
  if (!end_) return;
  // A short job still gets half of its time for training.
  const Time last_moment = *end_ - began_ > parent_leaves_ ? *end_ - parent_leaves_ : *end_;
  const Time stop_at = last_moment - std::min(margin_, (last_moment - began_) / 2);
  next_question_ = std::min(next_question_, stop_at);
  // Slurm counts in whole seconds.
  if (now + 1s < stop_at) return;
  ticks_.reset();
  agent_.stop(SIGALRM);
}

}  // namespace supervise::supervisor
