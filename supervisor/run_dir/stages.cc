#include "supervisor/run_dir/stages.h"

namespace supervise::supervisor {
namespace {

StageChoice resume(event::Stage stage, const std::string& name) {
  if (!name.empty()) stage.name = name;
  stage.last.reset();
  return {std::move(stage)};
}

}  // namespace

StageChoice choose_stage(const History& history, const std::string& name, const std::set<int>& passed,
                         const checkpoint::SnapshotInfo& latest) {
  if (history.stages.empty()) return {{.name = name}};
  const event::Stage& newest = history.stages.rbegin()->second;
  if (name.empty()) return resume(newest, name);
  for (const auto& [index, stage] : history.stages) {
    if (stage.name != name || passed.contains(index)) continue;
    if (index == newest.index) return resume(stage, name);
    if (stage.last) return {stage, true};
  }
  // An unfinished stage may have been renamed, as a name that holds a date is. A finished one is found only by its
  // name: the program may have skipped it, and its result must never stand in for the next training.
  const int next = passed.empty() ? 0 : *passed.rbegin() + 1;
  if (next == newest.index && !newest.last) return resume(newest, name);
  return {{.index = newest.index + 1, .name = name, .first_step = latest.step, .after = latest.id}};
}

}  // namespace supervise::supervisor
