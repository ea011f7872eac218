#include "supervisor/launch/mirror/trainer_checkpoints.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "supervisor/agent/wrap/files/paths.h"
#include "supervisor/agent/wrap/resume/saved_files.h"

namespace supervise::supervisor::mirror {
namespace {

constexpr FileTime time_to_settle = 1'000'000'000;
/// A trainer that saves all the time is never at rest. After this long, looking complete has to be enough, as it is for
/// a restart after a kill.
constexpr Duration max_time_unsettled = std::chrono::seconds(5);

TrainerCheckpoint entry_for(const SavedFiles& found) {
  TrainerCheckpoint entry{found.saved, found.entries, found.counter, found.step, found.is_part, {}};
  for (const FileInfo& file : found.files)
    entry.files.push_back({.path = file.path, .size = file.size, .modified = file.modified});
  return entry;
}

/// Whether it is changing, or something that may belong with it is, as `optimizer.pt` does with `model.pt`.
bool is_unsettled(const SavedFiles& one, const std::vector<SavedFiles>& all, FileTime now) {
  return std::ranges::any_of(all, [&](const SavedFiles& other) {
    return now - other.saved.modified < time_to_settle && (!one.counter || one.counter == other.counter);
  });
}

const TrainerCheckpoint* at_path(const std::vector<TrainerCheckpoint>& all, const std::filesystem::path& path) {
  const auto found = std::ranges::find(all, path, [](const TrainerCheckpoint& each) { return each.saved.path; });
  return found == all.end() ? nullptr : &*found;
}

/// Whether it is one of several files that are loaded together. The mirror must never have some of them from one save
/// and the rest from another, which would load without an error.
bool has_companions(const SavedFiles& one, const std::vector<SavedFiles>& all) {
  return std::ranges::any_of(all,
                             [&](const SavedFiles& other) { return other.is_part && other.counter == one.counter; });
}

bool has_torn_companion(const SavedFiles& one, const std::vector<SavedFiles>& all,
                        const std::vector<TrainerCheckpoint>& mirrored) {
  return std::ranges::any_of(all, [&](const SavedFiles& other) {
    return other.counter == one.counter && !other.is_complete && at_path(mirrored, other.saved.path) != nullptr;
  });
}

/// Adds the mirrored checkpoints that the search did not find. One that the trainer has deleted stays only while the
/// mirror would otherwise have nothing to fall back to, and only if a resume would not prefer it to the best.
void retain_unlisted(std::vector<Offer<TrainerCheckpoint>>& offers, const std::vector<TrainerCheckpoint>& unlisted) {
  std::vector<std::optional<std::int64_t>> counters;
  for (const auto& [one, urgency] : offers) {
    if (!one.is_part) counters.push_back(one.counter);
  }
  std::set<std::optional<std::int64_t>> kept;
  for (const TrainerCheckpoint& old : unlisted) {
    const bool is_older = counters.empty() || (old.counter && old.counter < counters.front());
    if (!old.is_part && is_older && counters.size() < 2) {
      counters.push_back(old.counter);
      kept.insert(old.counter);
    }
  }
  for (const TrainerCheckpoint& old : unlisted) {
    if (kept.contains(old.counter) || path_exists(old.saved.path)) offers.push_back({old});
  }
}

}  // namespace

LaunchRequest request_for(const History& history, const std::filesystem::path& run_dir) {
  const int nodes = std::max(history.started->nodes, 1);
  return {.attempt = history.attempt,
          .ranks = history.ranks ? std::optional(std::max(*history.ranks / nodes, 1)) : std::nullopt,
          .knobs = with_adapted(history.command_knobs(), history.adapted),
          .saves = history.saves,
          .run_dir = run_dir,
          .run_id = history.started->run_id,
          .nodes = nodes,
          .linked = history.linked.has_value(),
          .invocation = history.described ? history.described->invocation : std::nullopt};
}

Placement placement_of(const std::filesystem::path& entry, const TrainerCheckpoint& one,
                       const WrappedCommand& wrapped) {
  std::vector<std::filesystem::path> paths(one.files.size());
  std::ranges::transform(one.files, paths.begin(), &File::path);
  return wrapped.placement_of(entry, paths, one.saved);
}

std::vector<Offer<TrainerCheckpoint>> TrainerCheckpoints::offer(const History& history,
                                                                const std::vector<TrainerCheckpoint>& mirrored) {
  std::vector<TrainerCheckpoint> unlisted = mirrored;
  std::erase_if(unlisted, [&](const auto& old) { return std::ranges::count(history.saves.rejected, old.saved.path); });
  const std::vector<SavedFiles> all =
      history.attempt == 0 ? std::vector<SavedFiles>{} : wrapped_.saved_files(request_for(history, run_dir_));
  const FileTime now = file_time_now();
  const bool may_be_saving = history.saves.open && !history.ended;
  const bool is_patient = !waiting_since_ || Clock::now() - *waiting_since_ < max_time_unsettled;

  problem_.clear();
  std::vector<Offer<TrainerCheckpoint>> offers;
  std::set<std::string> series;
  bool any_unsettled = false;
  for (const SavedFiles& found : all) {
    const bool unsettled = may_be_saving && is_unsettled(found, all, now);
    const bool waits =
        has_companions(found, all) ? unsettled || has_torn_companion(found, all, mirrored) : unsettled && is_patient;
    any_unsettled |= unsettled;
    if (found.files.size() >= max_checked_files)
      problem_ = fmt::format("{} has {} files or more", found.saved.path.string(), max_checked_files);
    if (found.is_complete && found.files.size() < max_checked_files && !waits) {
      const bool is_needed = series.insert(found.series).second || found.counter == offers.front().item.counter;
      offers.push_back({entry_for(found), is_needed ? Urgency::required : Urgency::fallback});
    } else if (const TrainerCheckpoint* const old = at_path(unlisted, found.saved.path)) {
      offers.push_back({*old});
    }
    std::erase_if(unlisted, [&](const TrainerCheckpoint& old) { return old.saved.path == found.saved.path; });
  }
  retain_unlisted(offers, unlisted);
  waiting_since_ = any_unsettled ? std::optional(waiting_since_.value_or(Clock::now())) : std::nullopt;
  return offers;
}

}  // namespace supervise::supervisor::mirror
