#include "supervisor/cli/drill/trial_result.h"

#include <fmt/format.h>

#include "checkpoint/state/whole_tensors.h"
#include "checkpoint/store/store.h"
#include "supervisor/base/exit_codes.h"
#include "supervisor/coordinator/narration.h"
#include "supervisor/launch/monitoring/log_tail.h"
#include "supervisor/run_dir/run_directory.h"

namespace supervise::drill {

using namespace supervisor;

TrialResult::TrialResult(Trial& trial) : run_dir(trial.run_dir()), trace(trial.trace()), exit_code(trial.wait()) {
  const auto note_restore = [&](const Event& event, auto /*time*/) {
    if (const auto* restored = std::get_if<event::Restored>(&event)) restores.push_back(*restored);
  };
  history = read_journal(run_dir, checkpoint::real_file_system(), note_restore).history;
}

Lines TrialResult::why_unfinished() const {
  Lines lines;
  const std::string reason = history.ended ? history.ended->reason : "";
  if (history.failures.empty() || exit_code == exit_code::own_error) {
    lines.push_back(reason.empty() ? fmt::format("it exited with code {}", exit_code) : reason);
  } else {
    lines.push_back(headline(history.failures.back().diagnosis));
  }
  lines.push_back(fmt::format("its output is in {}.log", run_dir.string()));
  return lines;
}

std::unique_ptr<checkpoint::Snapshot> TrialResult::final_state() const {
  return std::make_unique<checkpoint::WholeTensors>(checkpoint::Store(run_dir).open(history.newest.value().id));
}

std::optional<double> TrialResult::final_loss() const {
  const auto live = read_live(run_dir);
  return live && live->step == history.durable_step() ? live->loss : std::nullopt;
}

std::string TrialResult::last_line() const {
  const auto tail = read_log_tail(attempt_folder(run_dir, history.attempt));
  return tail && !tail->lines.empty() ? tail->lines.back() : "";
}

}  // namespace supervise::drill
