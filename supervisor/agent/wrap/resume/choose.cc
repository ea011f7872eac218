#include "supervisor/agent/wrap/resume/choose.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <fstream>

#include "supervisor/agent/wrap/files/paths.h"
#include "supervisor/agent/wrap/frameworks/framework.h"
#include "supervisor/agent/wrap/resume/integrity.h"

namespace supervise::supervisor {
namespace {

namespace fs = std::filesystem;

/// Whether one of the folders above it has a sibling with the run's name, as `runs/B` has with `--name A`.
bool is_under_sibling_run(const Candidate& candidate, const std::string& name, bool was_taken, bool place_is_guessed) {
  fs::path folder = candidate.folder();
  // In the working directory itself, any two folders may be siblings.
  const auto levels = std::ranges::distance(candidate.subfolder) - (place_is_guessed ? 1 : 0);
  for (std::ptrdiff_t level = 0; level < levels; ++level, folder = folder.parent_path()) {
    // Some trainers add a number or a date to a name that an earlier run has taken.
    if (was_taken && folder.filename().string().starts_with(name)) return false;
    const bool is_for_checkpoints = RE2::PartialMatch(folder.filename().string(), "(?i)checkpoint|ckpt|weights");
    if (!is_for_checkpoints && is_folder(folder.parent_path() / name)) return true;
  }
  return false;
}

/// Megatron and DeepSpeed end a save by writing its name into a tracker file. So a checkpoint that is newer than the
/// one named there was never completed.
bool is_newer_than_tracker(const Candidate& candidate, std::string_view tracker) {
  std::string newest;
  if (tracker.empty() || !candidate.is_folder || !candidate.counter) return false;
  // HF Trainer keeps DeepSpeed's tracker inside each checkpoint, and Megatron has none until its first save ends.
  if (!(std::ifstream(candidate.folder() / tracker) >> newest))
    return candidate.path.filename().string().starts_with("iter_");
  const auto named = counter_in(newest);
  return !named || candidate.counter->value > named->value;
}

std::optional<std::string> find_flaw_in_shards(const Candidate& candidate, const Candidate* before,
                                               const Criteria& criteria) {
  for (const fs::path& shard : candidate.shards) {
    if (const auto damage = find_damage(shard, criteria.resume.spec().needs, criteria.ranks, std::nullopt))
      return fmt::format("of {}, {}", shard.filename().string(), *damage);
  }
  if (before == nullptr || candidate.shards.size() >= before->shards.size()) return std::nullopt;
  const auto files = std::ssize(candidate.shards) + 1;
  const bool ranks_were_cut = candidate.saved->attempt != before->saved->attempt && files == criteria.ranks;
  if (ranks_were_cut) return std::nullopt;
  return fmt::format("only {} of {} ranks saved it", files, before->shards.size() + 1);
}

bool can_be_resumed_from(const Candidate& candidate, const Criteria& criteria) {
  const Resume& resume = criteria.resume;
  if (candidate.likeness == Likeness::part) return false;
  // With no resume knob, checkpoints only measure progress. A trainer that starts from zero writes last.pt again, so
  // only a name with a counter, or an observed step, can show any.
  if (resume.way() == Resume::Way::unknown) return candidate.counter || candidate.saved->step;
  if (candidate.is_folder || !resume.spec().from.empty()) return true;
  return resume.folder_needs().empty() &&
         (!resume.given() || candidate.path.extension() == resume.given()->extension());
}

std::optional<std::string> find_drawback(const Candidate& candidate, const Criteria& criteria) {
  for (const auto* preset : criteria.trainer.presets()) {
    const auto find = framework(*preset).find_drawback;
    if (find == nullptr || !criteria.to_resume) continue;
    if (auto drawback = find(criteria.trainer, candidate.path)) return drawback;
  }
  return std::nullopt;
}

/// Whether both checkpoints plausibly come from one training, rather than from two runs that share an output folder.
bool are_of_one_training(const Candidate& one, const Candidate& other, const Resume& resume) {
  const fs::path name = one.path.filename();
  const fs::path other_name = other.path.filename();
  if (one.folder() == other.folder()) {
    // Lightning's callbacks name their files freely, and each file holds the whole state.
    if (name.extension() == ".ckpt" || one.series == other.series) return true;
    const std::string model = model_name_in(name);
    const std::string other_model = model_name_in(other_name);
    return model == other_model || model.empty() || other_model.empty();
  }
  if (differ_by_stage(one.folder(), other.folder())) return true;
  // Hydra and Lightning make a new folder at each start.
  if (one.saved->attempt != other.saved->attempt && name_template(one.folder()) == name_template(other.folder()))
    return true;
  // The runs of a sweep name their checkpoints alike.
  const bool nested = is_within(other.folder(), one.folder()) || is_within(one.folder(), other.folder());
  return name_template(name) != name_template(other_name) && (nested || !resume.places_are_guessed());
}

}  // namespace

std::vector<Candidate> own_checkpoints(const std::vector<Candidate>& candidates, const Resume& resume) {
  std::vector<Candidate> own;
  std::ranges::copy_if(candidates, std::back_inserter(own), [](const auto& each) { return each.saved.has_value(); });
  for (const std::string& name : resume.run_names()) {
    const bool has_own_folder = std::ranges::any_of(
        own, [&](const Candidate& each) { return each.likeness > Likeness::doubtful && each.is_under(name); });
    const bool was_taken =
        std::ranges::any_of(candidates, [&](const Candidate& each) { return !each.saved && each.is_under(name); });
    std::erase_if(own, [&](const Candidate& each) {
      return !each.is_under(name) &&
             (has_own_folder || is_under_sibling_run(each, name, was_taken, resume.places_are_guessed()));
    });
  }
  sort_best_first(own);
  return own;
}

std::optional<std::string> find_flaw(const Candidate& candidate, const std::vector<Candidate>& own,
                                     const Criteria& criteria) {
  const auto itself = std::ranges::find(own, candidate.path, &Candidate::path);
  const auto older = std::ranges::find(itself + 1, own.end(), candidate.series, &Candidate::series);
  const Candidate* const before = older == own.end() ? nullptr : &*older;
  const Resume& resume = criteria.resume;
  const auto& needs = resume.spec().needs.empty() && candidate.is_folder ? resume.folder_needs() : resume.spec().needs;
  const auto model = before == nullptr ? std::nullopt : std::optional(before->path);
  if (auto damage = find_damage(candidate.path, needs, criteria.ranks, model)) return damage;
  if (auto flaw = find_flaw_in_shards(candidate, before, criteria)) return flaw;
  for (const auto* preset : criteria.trainer.presets()) {
    if (is_newer_than_tracker(candidate, preset->tracker)) return fmt::format("{} does not name it", preset->tracker);
    if (auto flaw = framework(*preset).find_flaw(candidate.path)) return flaw;
  }
  return std::nullopt;
}

Choice choose(std::vector<Candidate> own, const Criteria& criteria) {
  std::erase_if(own, [&](const Candidate& each) { return !can_be_resumed_from(each, criteria); });
  if (own.empty()) return {};
  // Limit how far a damaged checkpoint may fall back. If `last.pt` is damaged, `model_2.pt` beside it is a fair
  // substitute. `best.pt`, a JSON file or a downloaded model in another folder is not.
  const Likeness min_likeness = std::min(own.front().likeness, Likeness::tensors);
  const Candidate best = own.front();
  std::erase_if(own, [&](const Candidate& each) {
    const bool is_lesser =
        each.likeness < min_likeness || (each.likeness < best.likeness && each.folder() != best.folder());
    return is_lesser || std::ranges::count(criteria.rejected, each.saved->path) > 0;
  });

  Choice choice;
  const auto flaw_of = [&](const Candidate& one) {
    return one.is_ours() ? find_flaw(one, own, criteria) : one.saved->doubt;
  };
  for (auto each = own.begin(); each != own.end() && !choice.checkpoint; ++each) {
    auto flaw = flaw_of(*each);
    if (auto drawback = flaw ? std::nullopt : find_drawback(*each, criteria))
      flaw = std::all_of(each + 1, own.end(), [&](const Candidate& older) { return flaw_of(older).has_value(); })
                 ? std::nullopt
                 : std::move(drawback);
    if (flaw) {
      choice.passed_over.push_back({*each, *flaw});
    } else {
      choice.checkpoint = *each;
    }
  }
  if (!choice.checkpoint) return choice;
  const auto ambiguous_with = std::ranges::find_if(own, [&](const Candidate& each) {
    return each.likeness >= choice.checkpoint->likeness && each.is_ours() &&
           !are_of_one_training(*choice.checkpoint, each, criteria.resume);
  });
  if (ambiguous_with != own.end()) choice.ambiguous_with = *ambiguous_with;
  return choice;
}

std::string place_of(const Candidate& one, const Candidate& other) {
  if (!is_within(other.folder(), one.folder())) return one.folder().string();
  std::string pattern = escape_for_glob(one.path.filename().string());
  RE2::GlobalReplace(&pattern, RE2(R"(\d+)", RE2::Latin1), "[0-9]*");
  return (one.folder() / pattern).string();
}

std::int64_t order_of(const Candidate& checkpoint, const std::vector<SavedCheckpoint>& progress, bool from_zero) {
  const std::string shape = name_template(checkpoint.path.filename());
  const auto as_far = std::ranges::find_if(progress, [&](const SavedCheckpoint& earlier) {
    if (earlier.step && checkpoint.saved->step && earlier.path == checkpoint.path)
      return from_zero ? earlier.step >= checkpoint.saved->step : earlier.digest == checkpoint.saved->digest;
    const auto counter = counter_in(earlier.path.filename().string());
    if (!counter || !checkpoint.counter || name_template(earlier.path.filename()) != shape)
      return earlier.digest == checkpoint.saved->digest;
    // A later stage of the training may count from zero again, in a folder of its own.
    const bool comparable = from_zero || earlier.path.parent_path() == checkpoint.folder();
    return comparable ? counter->value >= checkpoint.counter->value : counter->value == checkpoint.counter->value;
  });
  return as_far - progress.begin() + 1;
}

}  // namespace supervise::supervisor
