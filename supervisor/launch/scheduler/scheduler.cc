#include "supervisor/launch/scheduler/scheduler.h"

#include <fmt/format.h>

#include <thread>

#include "policies/diagnosis/wording.h"
#include "policies/knobs/shell.h"
#include "supervisor/base/exit_codes.h"
#include "supervisor/coordinator/narration.h"
#include "supervisor/launch/scheduler/bounded.h"
#include "supervisor/launch/scheduler/kubernetes.h"
#include "supervisor/launch/scheduler/requeue.h"
#include "supervisor/run_dir/journal.h"

namespace supervise::supervisor {
namespace {

std::string termination_message(const Outcome& outcome, const std::filesystem::path& run_dir) {
  const History history = bounded([run_dir] { return read_journal(run_dir).history; }).value_or(History{});
  if (!outcome.message.empty()) {
    return (history.ended && history.gave_up ? describe(history.failures.back().diagnosis) + '\n' : "") +
           outcome.message;
  }
  if (outcome.exit_code == exit_code::finished) {
    const std::string line = describe_finish(history);
    return line.empty() ? "finished" : line;
  }
  return fmt::format("stopped{}{}", outcome.signal ? " by " + policies::signal_name(*outcome.signal) : "",
                     history.newest ? fmt::format(" with step {} saved", history.newest->step) : "");
}

/// Of the supervisors of one step, the first watches the time limit for all, if they belong to one run.
bool another_watches_time_limit(const SlurmStep& step, const Cluster& cluster) {
  const bool spans_step = cluster.min_nodes ? step.nodes >= cluster.min_nodes : cluster.nodes == step.nodes;
  return cluster.task ? step.task > 0 : step.node > 0 && spans_step;
}

/// When a function's command ends, submitit records a result, and its client takes that for the end of the job. A
/// requeued job has no result yet, so we stay until Slurm kills the whole task.
void wait_to_be_killed() {
  constexpr auto longer_than_kill_wait = std::chrono::minutes(10);
  const SignalsBlocked blocked;
  std::this_thread::sleep_for(longer_than_kill_wait);
}

}  // namespace

std::string scheduler_job(const Options& options) {
  if (const auto slurm = slurm_job()) return fmt::format("slurm-{}", slurm->id);
  const std::string& id = options.cluster.id;
  return !id.empty() && (completion_index() || is_kubeflow_pod()) ? "kubernetes-" + id : "";
}

Scheduler::Scheduler(const Options& options, std::filesystem::path run_dir, Agent& agent)
    : options_(options), run_dir_(std::move(run_dir)), agent_(agent), slurm_(slurm_job()) {
  if (!slurm_) return;
  const auto& step = slurm_->step;
  if (slurm_->under_script && (!step || step->task == 0)) {
    agent.say(Tone::warning,
              fmt::format("Slurm may signal only the script that runs supervise, so scancel or a requeue "
                          "would kill the run with no last save\n  hint: write {} in that script",
                          step ? "`exec supervise`" : "`srun supervise` or `exec supervise`"));
  }
  if (options.cluster.task && step->task == 0) {
    agent.say(Tone::note, fmt::format("srun's {} tasks train together, with one rank in each", step->tasks));
  }
  submitit_ = SubmititJob::find(*slurm_, agent.command());
  if (step && another_watches_time_limit(*step, options.cluster)) return;
  const bool under_submitit = submitit_ && submitit_->is_our_parent();
  time_limit_.emplace(*slurm_, options.stop_timeout, agent,
                      under_submitit ? std::optional(submitit_->earliest_signal()) : std::nullopt);
}

bool Scheduler::starts_fresh() const {
  const std::string job = scheduler_job(options_);
  if (!options_.fresh || job.empty()) return options_.fresh;
  const JobNotes notes(run_dir_, job);
  if ((!slurm_ || slurm_->restarts > 0) && notes.has_started_fresh()) {
    agent_.say(Tone::note, "ignoring --fresh, since this job has already started its run");
    return false;
  }
  notes.note_fresh();
  return true;
}

void Scheduler::report_to_submitit(const Outcome& outcome) const {
  if (!submitit_ || submitit_->is_our_parent()) return;
  if (outcome.exit_code != exit_code::finished)
    return submitit_->report_failure(termination_message(outcome, run_dir_));
  if (const auto problem = submitit_->publish_result()) agent_.say(Tone::warning, *problem);
}

void Scheduler::conclude(const Outcome& outcome) {
  time_limit_.reset();
  if (has_termination_log()) write_termination_message(termination_message(outcome, run_dir_));
  const bool stopped = outcome.exit_code == exit_code::stopped;
  if (!slurm_) return;
  if (!stopped && outcome.exit_code != exit_code::interrupted) return report_to_submitit(outcome);
  if (stopped && requeue(*slurm_, JobNotes(run_dir_, scheduler_job(options_)), options_, agent_)) {
    if (submitit_ && submitit_->is_our_parent() && has_been_requeued(*slurm_, agent_)) wait_to_be_killed();
    return;
  }
  // Each job has a default run directory of its own.
  agent_.say(Tone::note,
             fmt::format("to go on, run the same command again{}; in a new job, give it --run-dir {}",
                         options_.fresh ? " without --fresh" : "", policies::shell_quote(run_dir_.string())));
}

}  // namespace supervise::supervisor
