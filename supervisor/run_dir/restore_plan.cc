#include "supervisor/run_dir/restore_plan.h"

#include <ranges>

namespace supervise::supervisor {

Error nothing_loads(const std::string& run_dir, const std::string& why) {
  return Error("no checkpoint in " + run_dir + " can be loaded: " + why,
               std::string("`supervise verify` lists the damage; ") + fresh_hint);
}

Error RestorePlan::failure(const std::string& run_dir, const std::optional<std::string>& damage) const {
  const char* otherwise = newest ? "all have been rolled back" : "the journal records checkpoints, but none is left";
  return nothing_loads(run_dir, damage.value_or(otherwise));
}

RestorePlan plan_restore(const History& history, const StageChoice& stage,
                         const std::vector<checkpoint::SnapshotId>& on_disk) {
  RestorePlan plan;
  for (const checkpoint::SnapshotId id : std::views::reverse(on_disk)) {
    if (!stage.owns(id)) continue;
    if (!plan.newest) plan.newest = id;
    if (!history.rejected.contains(id)) plan.candidates.push_back(id);
  }
  plan.from_zero = !plan.newest && !(history.newest && stage.owns(history.newest->id));
  return plan;
}

}  // namespace supervise::supervisor
