// A program may run several trainings in turn, each with a Worker of its own: these are the run's stages. A restart
// runs the program from its top, so each Worker must find its own stage again. Only the newest stage can train. An
// earlier one is superseded: its Worker loads the stage's final checkpoint, and the program moves on.
//
// The run's steps go on from one stage to the next, so that progress and retention need not know of stages.
#pragma once

#include <cstdint>
#include <set>
#include <string>

#include "supervisor/run_dir/history.h"

namespace supervise::supervisor {

struct StageChoice {
  event::Stage stage;
  bool superseded = false;

  /// A run with one nameless Worker has no stages in its journal.
  [[nodiscard]] bool is_journalled() const { return !stage.name.empty() && !superseded; }
  [[nodiscard]] bool owns(checkpoint::SnapshotId id) const { return stage.index == 0 || id > stage.after; }
};

/// Picks the stage of a Worker that gives `name`. `passed` holds the stages that the program has been through since it
/// started. A new stage begins after `latest`, the newest snapshot that the run may have.
StageChoice choose_stage(const History& history, const std::string& name, const std::set<int>& passed,
                         const checkpoint::SnapshotInfo& latest);

}  // namespace supervise::supervisor
