#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "supervisor/coordinator/knob_set.h"
#include "supervisor/coordinator/recipe_check.h"
#include "supervisor/coordinator/trainer_mode.h"

namespace supervise::supervisor {

/// A trainer with no Worker, which saves in its own way. Where the hook has got into it, this follows its steps, learns
/// its real settings, and checks what a remedy does to its updates. Until then, or if that never happens, the trainer
/// is wrapped: it is known only by its output and its exit code.
class ObservedMode final : public TrainerMode {
 public:
  /// `edits_inside` says that the hook is to give the trainer other arguments.
  ObservedMode(Run& run, const KnobSet& knobs, bool edits_inside);

  // If these return a request, the process is left waiting, and the attempt must be started again with it.
  std::optional<Reconfiguration> on(int node, const report::Observed& observed);
  std::optional<Reconfiguration> on(int node, const report::Described& described);

  /// The first death in the latest training, for when whatever launched that exits with 0 all the same.
  [[nodiscard]] const std::optional<report::Exited>& death() const { return death_; }
  /// Whether a process of any training of this attempt has died.
  [[nodiscard]] bool has_lost_process() const { return has_lost_process_; }
  /// The last step that the hook has counted.
  [[nodiscard]] std::optional<std::int64_t> step() const;
  /// Journals the updates that a remedy will be compared with.
  void record_updates();

  bool on_vitals(const Vitals& vitals) override;
  void stop(int signal) override { run_.broadcast(order::Signal{signal}); }
  [[nodiscard]] Duration time_to_save_alone(Duration left) const override { return left; }
  void complete(policies::Evidence& evidence, policies::Elapsed silence) override;
  void describe(Live& live) const override;

 private:
  void on_another_training(const Invocation& invocation);

  Run& run_;
  const KnobSet& knobs_;
  const bool edits_inside_;
  RecipeCheck check_;
  std::vector<Update> updates_;
  std::vector<std::uint64_t> output_;
  std::map<int, RankPulse> pulses_;  ///< Each rank's last, also after it has left.
  std::optional<report::Exited> death_;
  bool has_lost_process_ = false;
  std::vector<std::string> last_command_;
  int trainings_ = 0;
  bool has_trained_ = false;
};

}  // namespace supervise::supervisor
