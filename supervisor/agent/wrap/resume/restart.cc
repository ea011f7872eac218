#include "supervisor/agent/wrap/resume/restart.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <re2/re2.h>

#include <algorithm>

#include "policies/knobs/spelling.h"
#include "supervise/error.h"
#include "supervisor/agent/wrap/resume/keep_copies.h"
#include "supervisor/agent/wrap/resume/ownership.h"
#include "supervisor/agent/wrap/resume/set_aside.h"

namespace supervise::supervisor {
namespace {

namespace fs = std::filesystem;
using From = ResumePoint::From;
using Way = Resume::Way;

Error ambiguity(const Choice& choice, const Resume& resume) {
  const Candidate& one = *choice.checkpoint;
  const Candidate& other = *choice.ambiguous_with;
  return Error(fmt::format("stopping: cannot tell whether {} or {} is this run's checkpoint, since both were written "
                           "while it ran",
                           one.path.string(), other.path.string()),
               fmt::format("run the command again with {} or with {}", resume.knob_for(place_of(one, other)),
                           resume.knob_for(place_of(other, one))));
}

/// A file's time does not show who wrote it. If we only guess where the trainer saves, and nothing else ties the
/// checkpoint to this run, it may as well be that of another run in the same folder.
void refuse_neighbours_checkpoint(const Candidate& chosen, const Resume& resume, const LaunchRequest& request) {
  const auto is_named = [&](const std::string& name) { return chosen.is_under(name); };
  const bool was_seen_saved = chosen.saved->step.has_value();
  if (!resume.places_are_guessed() || was_seen_saved || std::ranges::any_of(resume.run_names(), is_named)) return;
  if (const auto other = other_run_alive_at(chosen.modified, request.run_dir)) {
    throw Error(fmt::format("stopping: cannot tell whether {} is this run's checkpoint, since the run in {} was "
                            "training here too",
                            chosen.path.string(), fs::proximate(*other).string()),
                fmt::format("run the command again with {}, where FOLDER is the one that this run saves in",
                            resume.knob_for("FOLDER")));
  }
}

/// Such an option lets the first start empty the output folder. On a resume it would delete the checkpoint.
void drop_overwrite_options(Preparation& attempt) {
  static const RE2 overwrite("(force_)?overwrite(_(out|output|save|run|exp|work))?(_?(dir|folder))?");
  std::vector<std::string> names{"--overwrite_output_dir"};
  for (const auto& option : attempt.trainer.line().options()) {
    if (!option.of_launcher && RE2::FullMatch(policies::plain_name(option.name), overwrite))
      names.push_back(option.name);
  }
  for (const std::string& name : names) {
    if (attempt.trainer.is_on(name)) attempt.rewrite.drop(name);
  }
}

/// Whether to pass the resume switch although no checkpoint was found. That can be fatal if there really is none, as
/// with nanoGPT's `--init_from=resume`. But a trainer that has run for long may have saved where we did not look, and
/// an error costs less than overwriting that checkpoint.
bool may_have_saved_unseen(const Inventory& inventory, const LaunchRequest& request) {
  const Resume& resume = inventory.criteria().resume;
  return resume.way() == Way::by_word && resume.spec().from.empty() && request.has_run_long && inventory.own().empty();
}

std::string fidelity_of(const Preparation& attempt) {
  const std::string known(attempt.fidelity.text);
  if (!attempt.changes_results)
    return known.empty() ? "its own checkpoint; how faithfully is up to the trainer" : known;
  // Once the recipe may have changed, a preset's warning still holds but its promise does not.
  const std::string text = "with settings that can change results";
  if (!known.empty() && !attempt.fidelity.is_promise) return text + "; " + known;
  return attempt.batch_changed ? text + "; data may be replayed" : text;
}

/// The checkpoint to reject if this attempt fails to load one. A trainer that picks its own has probably tried a newer,
/// damaged one that it can see, rather than the complete one that we chose.
std::optional<fs::path> suspect_of(const Inventory& inventory, bool trainer_picks) {
  const Choice& choice = inventory.choice();
  for (const Choice::Flaw& flaw : choice.passed_over) {
    if (trainer_picks && flaw.checkpoint.is_ours() && inspect(flaw.checkpoint.path)) return flaw.checkpoint.saved->path;
  }
  return choice.checkpoint && !choice.ambiguous_with ? std::optional(choice.checkpoint->saved->path) : std::nullopt;
}

std::string describe(const ResumePoint& point, const Inventory& inventory, const LaunchRequest& request) {
  const Resume& resume = inventory.criteria().resume;
  if (point.from == From::checkpoint) return fmt::format("from {} ({})", point.path->string(), point.fidelity);
  if (point.from == From::given) return fmt::format("from {} again: it has saved nothing newer", point.path->string());
  if (point.from == From::trainer)
    return "from the checkpoint that the trainer finds itself, or from the start if there is none";
  if (resume.way() == Way::unknown || request.attempt == 1) return "";
  if (inventory.choice().checkpoint) return "FROM THE START: the trainer cannot be told to resume";
  return fmt::format("FROM THE START: no complete checkpoint of this run is in {}", fmt::join(resume.places(), " or "));
}

}  // namespace

void choose_checkpoint(const Inventory& inventory, Preparation& attempt) {
  const Resume& resume = inventory.criteria().resume;
  const Choice& choice = inventory.choice();
  const LaunchRequest& request = attempt.request;
  attempt.found_earlier = std::ranges::any_of(inventory.found().candidates, [&](const Candidate& each) {
    return !each.is_ours() || inventory.is_rejected(each);
  });
  if (resume.way() == Way::unknown) return;

  const bool by_path = resume.way() == Way::by_path;
  if (by_path && choice.ambiguous_with && !request.linked) throw ambiguity(choice, resume);
  if (by_path && choice.checkpoint && !request.linked)
    refuse_neighbours_checkpoint(*choice.checkpoint, resume, request);
  if (inventory.found().timed_out && request.attempt > 1) {
    attempt.warnings.push_back(
        fmt::format("{} holds too many files to search in full, so a checkpoint may be missed; name its folder with "
                    "--knob resume=FLAG,from=FOLDER",
                    fmt::join(resume.places(), " or ")));
  }
  for (const auto& flaw : choice.passed_over) {
    attempt.warnings.push_back(fmt::format("{} {}: {}", by_path ? "passing over" : "the trainer must not resume from",
                                           flaw.checkpoint.path.string(), flaw.what));
  }
  if (!choice.ambiguous_with) attempt.checkpoint = inventory.newest();
  // A trainer may change its working directory, as Hydra does, so the path is absolute.
  if (attempt.checkpoint) attempt.checkpoint_argument = fs::absolute(attempt.checkpoint->path).lexically_normal();
  if (!attempt.checkpoint && resume.given() && request.attempt > 1 && inspect(*resume.given()))
    attempt.from_given = resume.given()->lexically_normal();
}

void arrange_resume(const Inventory& inventory, Preparation& attempt, AttemptPlan& launch) {
  const Resume& resume = inventory.criteria().resume;
  const LaunchRequest& request = attempt.request;
  const bool by_path = resume.way() == Way::by_path;
  const bool finds_one_of_several = inventory.choice().ambiguous_with && !by_path && resume.way() != Way::unknown;
  const bool is_told = attempt.checkpoint || finds_one_of_several || may_have_saved_unseen(inventory, request);
  if (is_told) {
    resume.pass_checkpoint(attempt.checkpoint_argument, attempt.rewrite);
    drop_overwrite_options(attempt);
  }

  ResumePoint point;
  if (attempt.checkpoint) {
    point = {.from = From::checkpoint, .path = attempt.checkpoint->path, .fidelity = fidelity_of(attempt)};
  } else if (attempt.from_given) {
    point = {.from = From::given, .path = attempt.from_given};
  } else if (is_told || resume.way() == Way::by_itself || (resume.resumes_by_default() && attempt.found_earlier)) {
    point.from = From::trainer;
  }

  launch.kept = inventory.record().kept;
  const bool trainer_picks = !by_path || (resume.resumes_by_default() && !attempt.checkpoint);
  if (request.attempt > 1 && !request.linked && !attempt.rewrite.dry()) {
    if (!is_told) launch.kept = keep_copies(inventory, request.run_dir, launch.notes);
    // Nothing needs hiding from Megatron, which is told the step to load, nor from a trainer that is not given its
    // resume switch.
    const bool looks = trainer_picks && (is_told || resume.way() != Way::by_word) && !attempt.trainer.uses("megatron");
    if (looks) hide_for_attempt(inventory, request, attempt.warnings);
  }
  point.suspect = suspect_of(inventory, trainer_picks);

  launch.resumes_from = attempt.checkpoint;
  launch.resume = describe(point, inventory, request);
  launch.point = std::move(point);
  launch.newest = inventory.newest();
  launch.unrecorded = inventory.unrecorded();
  launch.baseline = inventory.baseline();
}

}  // namespace supervise::supervisor
