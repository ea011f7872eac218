// Where a trainer resumes from. The coordinator and a Worker with no supervisor make the same plan, and word its
// failure alike. Planning reads nothing: the caller lists the checkpoints and loads them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "supervise/error.h"
#include "supervisor/run_dir/history.h"
#include "supervisor/run_dir/stages.h"

namespace supervise::supervisor {

constexpr const char* fresh_hint = "--fresh starts over and keeps the old run; or choose another --run-dir";

Error nothing_loads(const std::string& run_dir, const std::string& why);

struct RestorePlan {
  /// The checkpoints to try, newest first. Only damage to one allows the next to be tried.
  std::vector<checkpoint::SnapshotId> candidates;
  /// The stage's newest, even if it was rolled back. Resuming from any other abandons those after it.
  std::optional<checkpoint::SnapshotId> newest;
  /// Nothing was ever saved. In any other case, a run that can load no checkpoint stops rather than starting over.
  bool from_zero = false;

  /// The error for when no candidate loads. `damage` is what was wrong with the first.
  [[nodiscard]] Error failure(const std::string& run_dir, const std::optional<std::string>& damage) const;
};

/// `on_disk` lists the committed checkpoints, oldest first.
RestorePlan plan_restore(const History& history, const StageChoice& stage,
                         const std::vector<checkpoint::SnapshotId>& on_disk);

}  // namespace supervise::supervisor
