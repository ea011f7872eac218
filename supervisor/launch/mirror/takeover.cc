#include "supervisor/launch/mirror/takeover.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "policies/knobs/shell.h"
#include "supervisor/agent/wrap/resume/saved_files.h"
#include "supervisor/launch/mirror/checksum.h"
#include "supervisor/launch/mirror/restore.h"
#include "supervisor/launch/mirror/trainer_checkpoints.h"
#include "supervisor/launch/scheduler/scheduler.h"
#include "supervisor/launch/scheduler/slurm_job.h"
#include "supervisor/run_dir/journal.h"
#include "supervisor/run_dir/own_files.h"
#include "supervisor/run_dir/run_directory.h"

namespace supervise::supervisor::mirror {
namespace {

enum class Action {
  go_on,          ///< The mirror holds nothing, or an earlier state of the run that is here.
  begin_new_run,  ///< The mirror's run is left as it is.
  overtake,       ///< Another machine has carried the run on, but less far than this one has.
  restore,
};

struct Decision {
  Action action = Action::go_on;
  bool fresh = false;
  std::string note = {};
  std::string warning = {};
};

/// The run in the run directory.
struct LocalRun {
  explicit LocalRun(const std::filesystem::path& run_dir) {
    if (is_partly_set_aside(run_dir)) return;
    journal = read_journal_text(run_dir).value_or("");
    history = replay(journal).history;
  }

  [[nodiscard]] bool is(const Index& index) const { return history.started && history.started->run_id == index.run_id; }

  /// Whether the mirrored journal is the beginning of this one.
  [[nodiscard]] bool continues(const Index& index) const {
    std::string_view rest = journal;
    for (const File& piece : index.journal) {
      if (rest.size() < piece.size || Checksum::of(rest.substr(0, piece.size)) != piece.hash) return false;
      rest.remove_prefix(piece.size);
    }
    return true;
  }

  std::string journal;
  History history;
};

bool is_further_than(const Index& index, const History& history, const Setup& setup) {
  if (history.linked) return history.newest && history.newest->step > index.step();
  const TrainerCheckpoint* const theirs = index.best_trainer_checkpoint();
  History orphaned = history;
  orphaned.saves.orphaned = orphaned.saves.open;
  for (const SavedFiles& ours : setup.wrapped.saved_files(request_for(orphaned, setup.run_dir))) {
    if (ours.is_part || !ours.is_complete) continue;
    if (theirs == nullptr) return !index.step();
    // A disk that loses is set aside, but a mirror that loses is overwritten. So only the numbers in the names count:
    // two machines' clocks may differ, and a count of steps may have begun anew at a resume.
    return ours.counter && theirs->counter && ours.counter > theirs->counter;
  }
  return false;
}

/// On an empty disk only the command and the run directory's name can tell whether the mirror's run is this job's. As
/// with a run directory alone, a changed command goes on with the run if the user names its directory. That may also be
/// a second job with the same habits, so it gets the warning that is returned.
std::string check_same_job(const Index& index, const Setup& setup) {
  if (index.command == Redactor(setup.command).command(setup.command)) return "";
  if (index.run_dir == setup.run_dir.filename()) {
    return fmt::format(
        "taking over the run in the mirror {}, which another command started: {}\n"
        "  both run directories are named '{}', so this job goes on from that run's checkpoint, and that run can no "
        "longer upload\n"
        "  if this is a different job, stop it now, and start it with --fresh and a --mirror of its own",
        setup.location.shown, fmt::join(index.command, " "), index.run_dir.string());
  }
  throw Conflict(
      fmt::format("it holds the run of another command: {}", fmt::join(index.command, " ")),
      fmt::format("give each job a mirror of its own; to carry that run on with this command, add --run-dir {}",
                  policies::shell_quote(index.run_dir.string())));
}

bool has_used_up_fresh(const Index& index, const Options& options) {
  const auto slurm = slurm_job();
  return !index.fresh_job.empty() && index.fresh_job == scheduler_job(options) && (!slurm || slurm->restarts > 0);
}

Decision decide(const Setup& setup, const Survey& survey, bool fresh, When when) {
  const LocalRun local(setup.run_dir);
  if (survey.is_unreadable()) {
    if (fresh || local.history.started) return {Action::begin_new_run, fresh};
    throw Error("it holds a run, but " + survey.damage, "--fresh starts over, and keeps what is there");
  }
  if (!survey.index) return {Action::go_on, fresh};
  const Index& index = *survey.index;
  if (fresh && !has_used_up_fresh(index, setup.options)) return {Action::begin_new_run, true};
  const std::string note = fresh ? "ignoring --fresh, since this job has already started its run" : "";

  const bool is_over = when == When::before_opening && starts_over(local.history, setup.options.run_dir.empty());
  if (local.is(index)) {
    if (is_over) return {Action::begin_new_run, false, note};
    if (local.continues(index)) return {Action::go_on, false, note};
    if (is_further_than(index, local.history, setup))
      return {Action::overtake, false, "another machine has carried this run on, but this disk has got further"};
    return {Action::restore, false, "another machine has carried this run on, so the mirror's copy counts"};
  }
  if (local.history.started && !is_over && !fresh) {
    throw Conflict(fmt::format("it holds another run than {} does", setup.run_dir.string()),
                   "give each run a mirror of its own; to go on with the mirror's run, choose an empty --run-dir");
  }
  return {Action::restore, false, note, check_same_job(index, setup)};
}

}  // namespace

Takeover take_over(const Setup& setup, const std::shared_ptr<ObjectStore>& store, const Survey& survey, bool fresh,
                   When when, const Say& say) {
  const auto decide_on = [&](const Survey& found) {
    Decision decision = decide(setup, found, fresh, when);
    if (decision.action == Action::restore && when == When::while_running)
      throw Conflict("another machine has carried this run further", "stop this run, and start it again");
    return decision;
  };
  // A start that is refused must not disturb the mirror's owner, so the first decision comes before the claim.
  Decision decision = decide_on(survey);
  const bool begins_new_run = decision.action == Action::begin_new_run;
  Takeover takeover{.repository = std::make_unique<Repository>(store, survey, begins_new_run)};
  try {
    // The last owner may have published more until it could see our claim.
    const Survey claimed = take_survey(*store);
    if (!begins_new_run) decision = decide_on(claimed);
    if (!begins_new_run && decision.action == Action::begin_new_run)
      throw Error("another supervisor is starting with it at the same moment", "give each job a mirror of its own");
    takeover.repository->adopt(claimed);

    if (!decision.note.empty()) say(Tone::note, decision.note);
    if (!decision.warning.empty()) say(Tone::warning, decision.warning);
    if (begins_new_run) {
      say(Tone::note, fmt::format("the mirror keeps its earlier run, in the files whose names begin with {:06}-",
                                  survey.owner->run));
    } else if (!claimed.damage.empty()) {
      say(Tone::warning, fmt::format("using the mirror's previous list of files, since {}", claimed.damage));
    }
    takeover.fresh = decision.fresh;
    takeover.restored = decision.action == Action::restore;
    if (claimed.index && !begins_new_run) takeover.fresh_job = claimed.index->fresh_job;
    if (setup.options.fresh) takeover.fresh_job = scheduler_job(setup.options);
    if (takeover.restored) takeover.mirrored = restore(setup, *store, claimed.listing, *claimed.index, say);
    if (decision.action == Action::go_on && claimed.index) takeover.mirrored = *claimed.index;
    return takeover;
  } catch (const std::exception&) {
    takeover.repository->withdraw();
    throw;
  }
}

}  // namespace supervise::supervisor::mirror
