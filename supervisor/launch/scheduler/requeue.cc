#include "supervisor/launch/scheduler/requeue.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>

#include "policies/knobs/spelling.h"
#include "supervisor/launch/scheduler/bounded.h"
#include "supervisor/launch/scheduler/scontrol.h"

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;

constexpr int max_tries = 3;
/// Even --max-restarts 0 allows these: a stop is no failure, and a wrapped trainer's progress shows one start late.
constexpr int min_stalls_allowed = 3;

/// A batch script that can requeue the job, as examples/cluster/train.sbatch can, names a file in this variable. It
/// reads our answer there once srun has ended: "yes" if it should requeue the job, and "no" if that is settled.
constexpr const char* note_variable = "SUPERVISE_REQUEUE_NOTE";

void tell_batch_script(bool should_requeue) {
  const auto path = environment(note_variable);
  if (!path) return;
  bounded([path, should_requeue] {
    const Descriptor note(::open(path->c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW, 0600));
    return note && write_all(note.get(), should_requeue ? "yes\n" : "no\n");
  });
}

class Requeue {
 public:
  Requeue(const SlurmJob& job, const Agent& agent) : job_(job), name_(job.name), agent_(agent) {}

  /// Returns whether the job will run again.
  bool run(const std::optional<std::string>& objection) {
    for (int tries = 1; !attempt(objection); ++tries) {
      if (tries == max_tries || !has_scontrol_) return give_up();
      std::this_thread::sleep_for(1s);
    }
    return requeued_;
  }

  [[nodiscard]] bool is_left_to_script() const { return left_to_script_; }

  /// Whether Slurm has requeued the job already.
  bool has_happened() {
    // The SIGTERM of a requeue may kill the very scontrol that asks about it.
    Answer shown = show();
    for (int tries = 1; !shown.ok && shown.ran && tries < max_tries; ++tries) shown = show();
    return shows_requeue(shown);
  }

 private:
  bool give_up() {
    left_to_script_ = environment(note_variable).has_value();
    if (left_to_script_) {
      agent_.say(Tone::note, fmt::format("leaving the requeue of job {} to the batch script: {}", name_, problem_));
    } else {
      decline(problem_ + (has_scontrol_ ? "" : "\n  hint: requeue it from the batch script, as train.sbatch does"));
    }
    return left_to_script_;
  }

  /// Requeueing sends SIGTERM too, and a node that was cut off may outlive the job's next start.
  [[nodiscard]] bool shows_requeue(const Answer& shown) const {
    const std::string state = shown.field("JobState");
    return policies::parse_integer(shown.field("Restarts")) > job_.restarts || state == "PENDING" ||
           state == "REQUEUED";
  }

  /// Returns whether the matter is settled.
  bool attempt(const std::optional<std::string>& objection) {
    const Answer shown = show();
    requeued_ = shows_requeue(shown);
    if (requeued_) return true;
    const std::string state = shown.field("JobState");
    // While its processes are being ended, a job shows as COMPLETING whatever the cause.
    const bool timed_out = state == "TIMEOUT" || (state == "COMPLETING" && shown.field("Reason") == "TimeLimit");
    if (!state.empty() && state != "RUNNING" && state != "SUSPENDED" && !timed_out) {
      agent_.say(Tone::note, fmt::format("job {} was cancelled, so it is not requeued", name_));
    } else if (shown.field("BatchFlag") == "0") {
      agent_.say(Tone::note, fmt::format("job {} is interactive, so it is not requeued", name_));
    } else if (shown.field("Requeue") == "0") {
      decline("Slurm does not allow it\n  hint: submit it with `sbatch --requeue`");
    } else if (objection) {
      decline(*objection);
    } else {
      return ask(timed_out);
    }
    return true;
  }

  Answer show() {
    Answer shown = ask_slurm({"show", "job", name_});
    has_scontrol_ = shown.ran;
    const std::string id = std::to_string(job_.id);
    if (name_ == id || !shown.misses_job(job_.id)) return shown;
    name_ = id;
    return ask_slurm({"show", "job", name_});
  }

  bool ask(bool timed_out) {
    if (problem_.empty() && has_scontrol_) agent_.say(Tone::note, "requeueing job " + name_);
    // With Incomplete, the controller itself passes over a job that has been cancelled since we looked.
    const Answer answer = timed_out ? ask_slurm({"requeue", name_}) : ask_slurm({"requeue", "Incomplete", name_});
    problem_ = answer.text.empty() ? "scontrol failed" : answer.text.substr(0, answer.text.find('\n'));
    requeued_ = answer.ok;
    return requeued_;
  }

  void decline(const std::string& why) const {
    agent_.say(Tone::warning, fmt::format("job {} is not requeued: {}", name_, why));
  }

  const SlurmJob& job_;
  std::string name_;
  const Agent& agent_;
  bool has_scontrol_ = true;
  std::string problem_;
  bool requeued_ = false;
  bool left_to_script_ = false;
};

/// If we left first, `srun --kill-on-bad-exit` would kill the node whose turn it is.
bool another_node_has_asked(const JobNotes& notes, std::int64_t restart) {
  for (const Time deadline = Clock::now() + 2 * Scontrol::patience; Clock::now() < deadline;) {
    if (bounded([=] { return notes.turn_has_ended(restart); }).value_or(false)) return true;
    std::this_thread::sleep_for(200ms);
  }
  return false;
}

}  // namespace

bool requeue(const SlurmJob& job, const JobNotes& notes, const Options& options, const Agent& agent) {
  const std::int64_t restart = job.restarts;
  const bool shared = options.cluster.nodes > 1;
  const auto turn = bounded([=] { return notes.take_turn(restart, shared); }).value_or(JobNotes::Turn{});
  if (!turn.ours && another_node_has_asked(notes, restart)) return true;

  std::optional<std::string> objection;
  if (const auto stalls = turn.stalls.value_or(restart); stalls >= std::max(options.max_restarts, min_stalls_allowed)) {
    objection = fmt::format("it has been requeued {} times {}", stalls,
                            turn.stalls ? "with no new checkpoint\n  hint: give it more time, name the trainer's "
                                          "checkpoints with --knob resume, or raise --max-restarts"
                                        : "and the run directory cannot be written");
  }
  Requeue request(job, agent);
  const bool requeued = options.cluster.requeue ? request.run(objection) : request.has_happened();
  tell_batch_script(request.is_left_to_script());
  if (!shared || !turn.stalls) return requeued;
  bounded([=] {
    notes.end_turn(restart);
    return true;
  });
  return requeued;
}

bool has_been_requeued(const SlurmJob& job, const Agent& agent) { return Requeue(job, agent).has_happened(); }

}  // namespace supervise::supervisor
