#include "supervisor/launch/mirror/run_checkpoints.h"

#include <algorithm>
#include <ranges>

#include "checkpoint/store/manifest.h"
#include "supervisor/launch/mirror/checksum.h"
#include "supervisor/launch/mirror/transfer.h"

namespace supervise::supervisor::mirror {
namespace {

using checkpoint::SnapshotId;
namespace names = checkpoint::names;

SnapshotId id_of(const Checkpoint& one) { return one.info.id; }

bool share_no_file(const Checkpoint& one, const Checkpoint& other) {
  return std::ranges::find_first_of(one.files, other.files, {}, &File::path, &File::path) == one.files.end();
}

bool is_independent_of_any(const Checkpoint& one, const std::vector<Checkpoint>& others) {
  return std::ranges::any_of(others, [&](const Checkpoint& other) { return share_no_file(one, other); });
}

}  // namespace

const Checkpoint& RunCheckpoints::describe(SnapshotId id, const IsUploaded& is_uploaded) {
  if (!known_.contains(id)) {
    const checkpoint::Folder folder(run_dir_, checkpoint::real_file_system());
    const std::string manifest = folder.read(names::manifest(id));
    const checkpoint::Summary summary = checkpoint::read_summary(folder, id);
    Checkpoint described{summary.info, {}};
    for (const checkpoint::DataFile& file : summary.files)
      described.files.push_back({.path = names::shown(file.name), .size = file.size, .hash = to_hex(file.hash)});
    described.files.push_back(
        {.path = names::shown(names::manifest(id)), .size = manifest.size(), .hash = Checksum::of(manifest)});
    known_.emplace(id, std::move(described));
  }
  for (const File& file : known_.at(id).files) {
    if (is_uploaded(file)) continue;
    std::error_code error;
    const std::uint64_t size = std::filesystem::file_size(run_dir_ / file.path, error);
    if (error && error != std::errc::no_such_file_or_directory) throw std::system_error(error, file.path.string());
    if (size != file.size || damaged_.contains(file.path))
      throw checkpoint::Damaged(file.path.string() + " is damaged on this disk");
  }
  return known_.at(id);
}

bool RunCheckpoints::is_pinned(const Checkpoint& one, std::int64_t step_before, const History& history) const {
  const checkpoint::Retention retention = history.retention(keep_);
  return retention.ids.contains(one.info.id) || retention.steps.contains(one.info.step) ||
         checkpoint::crosses_multiple(step_before, one.info.step, retention.every);
}

std::vector<Offer<Checkpoint>> RunCheckpoints::offer(const JournalFollower& journal, const IsUploaded& is_uploaded) {
  const History& history = journal.history();
  const checkpoint::Store store(run_dir_);
  const std::vector<SnapshotId> ids = store.ids();
  const auto is_among = [](const std::vector<SnapshotId>& all, SnapshotId id) {
    return std::ranges::count(all, id) > 0;
  };
  std::erase_if(known_, [&](const auto& entry) { return !is_among(ids, entry.first); });
  if (history.newest && !ids.empty() && !journal.has_reached(ids.back()) && !is_among(ids, history.newest->id))
    throw Changed("checkpoints are deleted before the journal has them");

  problem_.clear();
  std::vector<Offer<Checkpoint>> offers;
  const std::set<SnapshotId> stage_results = history.retention(keep_).ids;
  for (const SnapshotId id : ids) {
    if (!journal.has_reached(id) || journal.is_abandoned(id)) continue;
    try {
      const Checkpoint& one = describe(id, is_uploaded);
      const std::int64_t step_before = offers.empty() ? 0 : offers.back().item.info.step;
      offers.push_back({one, stage_results.contains(id)             ? Urgency::required
                             : is_pinned(one, step_before, history) ? Urgency::pinned
                                                                    : Urgency::fallback});
      problem_.clear();
    } catch (const checkpoint::Damaged& damage) {
      if (!is_among(store.ids(), id)) throw Changed("checkpoints are deleted faster than they can be read");
      problem_ = damage.what();
    }
  }
  std::ranges::reverse(offers);
  if (!offers.empty()) offers.front().urgency = Urgency::required;
  return offers;
}

void RunCheckpoints::retain(std::vector<Checkpoint>& chosen, const std::vector<Checkpoint>& mirrored,
                            const JournalFollower& journal) const {
  for (std::size_t i = mirrored.size(); i-- > 0;) {
    const Checkpoint& old = mirrored[i];
    const auto supersedes_it = [&](const Checkpoint& one) {
      return one.info.step == old.info.step && one.info.id >= old.info.id;
    };
    if (journal.is_abandoned(old.info.id) || std::ranges::any_of(chosen, supersedes_it)) continue;
    const bool has_pair =
        std::ranges::any_of(chosen, [&](const auto& one) { return is_independent_of_any(one, chosen); });
    const auto newer = std::ranges::count_if(chosen, [&](const Checkpoint& one) { return one.info.id > old.info.id; });
    if (newer < keep_.last || (!has_pair && is_independent_of_any(old, chosen)) ||
        is_pinned(old, i > 0 ? mirrored[i - 1].info.step : 0, journal.history())) {
      chosen.push_back(old);
    }
  }
  std::ranges::sort(chosen, {}, id_of);
}

}  // namespace supervise::supervisor::mirror
