#include <algorithm>
#include <functional>

#include "checkpoint/store/file_check.h"
#include "checkpoint/store/store.h"

namespace supervise::checkpoint {
namespace {

/// The committed checkpoints, as far as their manifests can be read.
struct Survey {
  std::vector<Summary> known;  ///< Oldest first.
  /// The newest checkpoint whose manifest is of a later version or gave an I/O error. It may be sound and may refer to
  /// any older file, so nothing up to it is deleted.
  std::optional<SnapshotId> newest_unreadable;

  [[nodiscard]] bool may_be_needed(SnapshotId id) const { return newest_unreadable && id <= *newest_unreadable; }
};

Survey survey(const Folder& folder, const Listing& listing) {
  Survey result;
  for (const auto& [id, entry] : listing) {
    try {
      if (entry.manifest) result.known.push_back(read_summary(folder, id));
    } catch (const Damaged&) {
      continue;  // It stays, with its own files, for the user to look at.
    } catch (const std::runtime_error&) {
      result.newest_unreadable = id;
    }
  }
  return result;
}

/// Decides which of the known checkpoints stay.
class Selection {
 public:
  Selection(const Survey& survey, const Retention& retention, std::function<Health(const Summary&)> health)
      : all_(survey.known), health_(std::move(health)), keep_(all_.size()) {
    for (std::size_t i = 0; i < all_.size(); ++i) {
      keep_[i] = survey.may_be_needed(all_[i].info.id) || retention.ids.contains(all_[i].info.id);
    }
    keep_asked_for(retention);
    keep_independent_pair();
    note_needed();
    keep_bases();
    note_needed();
  }

  [[nodiscard]] bool keeps(std::size_t i) const { return keep_[i]; }
  [[nodiscard]] bool keeps_all() const { return std::count(keep_.begin(), keep_.end(), false) == 0; }
  [[nodiscard]] const std::set<std::string>& needed() const { return needed_; }

 private:
  bool sound(std::size_t i) {
    const Health health = health_(all_[i]);
    if (health == Health::unreadable) keep_[i] = true;  // An I/O error says nothing about the bytes.
    return health == Health::sound;
  }

  void keep_asked_for(const Retention& retention) {
    const auto step_of = [&](std::size_t i) { return all_[i].info.step; };
    int newer_steps = 0;
    for (std::size_t end = all_.size(); end > 0; ++newer_steps) {
      const std::int64_t step = step_of(end - 1);
      std::size_t begin = end - 1;
      while (begin > 0 && step_of(begin - 1) == step) --begin;
      const std::int64_t before = begin > 0 ? step_of(begin - 1) : 0;
      if (newer_steps < retention.last || retention.steps.contains(step) ||
          crosses_multiple(before, step, retention.every)) {
        // Of several with one step, the newest that is sound supersedes the others.
        std::size_t i = end - 1;
        while (i > begin && !sound(i)) --i;
        keep_[i] = true;
      }
      end = begin;
    }
  }

  /// Keeps the newest two sound checkpoints that have no file in common, so that one damaged file never costs the run.
  void keep_independent_pair() {
    bool any_sound = false;
    for (std::size_t newer = all_.size(); newer-- > 0;) {
      if (!sound(newer)) continue;
      if (!std::exchange(any_sound, true)) keep_[newer] = true;
      for (std::size_t older = newer; older-- > 0;) {
        if (all_[older].shares_file_with(all_[newer]) || !sound(older)) continue;
        keep_[newer] = keep_[older] = true;
        return;
      }
    }
    // If none is sound, keep them all: the user may still recover something from them.
    if (!any_sound) keep_.assign(keep_.size(), true);
  }

  void note_needed() {
    for (std::size_t i = 0; i < all_.size(); ++i) {
      if (!keep_[i]) continue;
      for (const DataFile& file : all_[i].files) needed_.insert(file.name);
    }
  }

  /// A checkpoint whose data is needed anyway costs only its manifest, so it is kept. That does not apply if it needs
  /// further files itself, since each checkpoint could then keep the one before it for ever.
  void keep_bases() {
    for (std::size_t i = 0; i < all_.size(); ++i) {
      bool is_base = false;
      bool needs_more = false;
      for (const DataFile& file : all_[i].files) {
        const bool own = all_[i].owns(file);
        is_base |= own && needed_.contains(file.name);
        needs_more |= !own && !needed_.contains(file.name);
      }
      const bool superseded = i + 1 < all_.size() && all_[i + 1].info.step == all_[i].info.step;
      if (is_base && !needs_more && !superseded) keep_[i] = true;
    }
  }

  const std::vector<Summary>& all_;
  std::function<Health(const Summary&)> health_;
  std::vector<bool> keep_;
  std::set<std::string> needed_;
};

void retire(Folder& folder, SnapshotId id, Entry& entry) {
  const std::string marker = names::retired(id);
  entry.manifest ? folder.rename(names::manifest(id), marker) : folder.create_marker(marker);
  entry.manifest = false;
  entry.retired = true;
  entry.markers.push_back(marker);
}

}  // namespace

void Store::abandon_after(SnapshotId id) {
  Listing listing = folder_.list();
  // Newest first, so that a crash leaves no checkpoint whose base has gone.
  for (auto item = listing.rbegin(); item != listing.rend() && item->first > id; ++item) {
    if (item->second.committed()) retire(folder_, item->first, item->second);
  }
  if (!listing.empty()) folder_.sync();
}

void Store::prune(const Retention& retention, const Progress& progress, const std::set<SnapshotId>& just_read) {
  Listing listing = folder_.list();
  const Survey found = survey(folder_, listing);
  if (found.known.empty()) return;
  Meter meter(progress, 0);
  FileCheck check(folder_, meter);
  // Checking the files is slow, so first assume that all are sound, and check only if something would then be deleted.
  const Selection if_all_sound(found, retention, [](const Summary&) { return Health::sound; });
  const auto health = [&](const Summary& each) {
    return just_read.contains(each.info.id) ? Health::sound : check.health(each);
  };
  const Selection chosen = if_all_sound.keeps_all() ? if_all_sound : Selection(found, retention, health);

  // The newest checkpoint must be durable before we delete an older one, and its writer may have died before its sync.
  if (!chosen.keeps_all()) folder_.sync();
  for (std::size_t i = 0; i < found.known.size(); ++i) {
    const SnapshotId id = found.known[i].info.id;
    if (!chosen.keeps(i)) retire(folder_, id, listing[id]);
  }
  std::vector<Entry> garbage;
  for (const auto& [id, entry] : listing) {
    if (entry.committed()) {
      garbage.push_back({.markers = entry.markers});
    } else if (id <= found.known.back().info.id && !(entry.retired && found.may_be_needed(id))) {
      garbage.push_back(entry);
    }
  }
  folder_.discard(garbage, chosen.needed());
}

void Store::discard_unfinished(std::optional<SnapshotId> last) {
  std::vector<Entry> unfinished;
  for (const auto& [id, entry] : folder_.list()) {
    if (!entry.committed() && !entry.retired && id <= last.value_or(id)) unfinished.push_back(entry);
  }
  folder_.discard(unfinished);
}

void Store::discard(SnapshotId id) {
  const Entry entry = folder_.list()[id];
  if (!entry.committed() && !entry.retired) folder_.discard({entry});
}

}  // namespace supervise::checkpoint
