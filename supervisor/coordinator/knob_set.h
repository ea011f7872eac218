#pragma once

#include <optional>
#include <string>
#include <vector>

#include "supervise/policy.h"
#include "supervisor/run_dir/history.h"

namespace supervise::supervisor {

constexpr const char* follows_ranks_caveat =
    "the trainer derives its batch or its learning rate from the number of ranks";

/// What it does to a run to train on some number of nodes, which may not be the one that it began with.
struct Move {
  /// From the best to the worst.
  enum class Effect { keeps_recipe, may_change_results, changes_batch, cannot_resume };
  enum class GlobalBatch {
    follows_ranks,   ///< The trainer derives it from the number of ranks.
    kept_by_worker,  ///< The trainer keeps it on any number of ranks.
    kept_by_knobs,   ///< The knobs in `after` keep it.
    not_yet_known,   ///< The command has changed, so its Worker has yet to say what it offers.
    changes,
  };

  Effect effect = Effect::keeps_recipe;
  std::string why = {};
  GlobalBatch global_batch = GlobalBatch::changes;
  std::optional<std::string> caveat = {};  ///< Why other ranks can change results even with the same global batch.
  /// The command's knobs on the nodes that the run began with, and on these.
  std::vector<Knob> before = {};
  std::vector<Knob> after = {};
};

/// Every knob of a run: those of the command, those that a Worker declares, and the supervisor's own.
class KnobSet {
 public:
  struct Sources {
    std::vector<Knob> command;
    std::optional<int> ranks;
    bool allows_fewer_ranks = true;
    bool vouches_for_batch = false;    ///< The user has given the batch knob `changes-results=false`.
    bool may_expand_segments = false;  ///< The user's own settings of the allocator leave that open.
    std::int64_t open_files = 0;
    std::int64_t max_open_files = 0;
  };

  explicit KnobSet(Sources sources) : sources_(std::move(sources)) {}

  /// The knobs that the user set on our command line or the trainer's.
  [[nodiscard]] std::vector<Knob> given() const;
  /// What a policy may change, with the adapted values.
  [[nodiscard]] std::vector<Knob> offered(const History& history) const;
  /// The same knobs, with the user's own values.
  [[nodiscard]] std::vector<Knob> own(const History& history) const;
  /// The command's knobs and the number of ranks, with the adapted values, and fitted to the number of nodes.
  [[nodiscard]] std::vector<Knob> for_launch(const History& history) const;
  /// What differs from the user's own values once the changes are made.
  [[nodiscard]] Adapted after(const History& history, const std::vector<Change>& changes) const;

  [[nodiscard]] std::optional<int> ranks(const History& history) const;
  [[nodiscard]] bool has_other_ranks(const History& history) const;
  [[nodiscard]] Move judge_move(const History& history, int nodes) const;
  /// If it is not the number of ranks on all nodes: how many the batch settings of the launched command are meant for.
  [[nodiscard]] std::optional<std::int64_t> planned_ranks(const History& history) const;
  /// Whether a checkpoint of this run may have been saved under another accumulation than the next attempt's.
  [[nodiscard]] bool has_changed_accumulation(const History& history) const;
  [[nodiscard]] static int max_slots(const History& history);
  [[nodiscard]] static std::optional<std::int64_t> open_files(const History& history);
  [[nodiscard]] static bool expandable_segments(const History& history);

 private:
  /// The same as given(), but with what the hook has seen of them.
  [[nodiscard]] std::vector<Knob> seen(const History& history) const;
  [[nodiscard]] std::vector<Knob> for_planned_nodes(const History& history) const;
  /// Empty if no values keep the global batch on so many nodes.
  [[nodiscard]] std::optional<std::vector<Knob>> for_nodes(const History& history, int nodes) const;
  /// As far as the command shows.
  [[nodiscard]] bool can_resume_on_other_ranks(const History& history) const;

  Sources sources_;
};

}  // namespace supervise::supervisor
