#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "supervise/error.h"
#include "supervisor/coordinator/commands.h"
#include "supervisor/coordinator/hang_watch.h"
#include "supervisor/coordinator/restorer.h"
#include "supervisor/coordinator/snapshots.h"

namespace supervise::supervisor {

/// The Workers of one attempt. They need not be the processes that we started: a shell or a launcher may stand between.
/// A program with several stages has one set of Workers after another, and this follows the latest.
class Workers {
 public:
  /// Both end the attempt.
  struct Listener {
    std::function<void(const Error&)> on_error;
    std::function<void(policies::Finding)> on_finding;
  };

  /// A Worker that went away in mid-run, with its last step unsaved.
  struct Loss {
    int rank = 0;
    Time time;
  };

  Workers(Run& run, Committer& committer, WriterQueue& writer, int ranks, Listener listener);

  /// Throws Error for a Worker that does not fit the pool.
  void join(const from_rank::Hello& hello);
  /// The answer to a Worker that has joined.
  [[nodiscard]] to_rank::Welcome welcome(const std::filesystem::path& run_dir) const;
  void on_message(int rank, const FromRank& message, const Files& files);
  void on_left(int rank);
  void on_vitals(const Vitals& vitals);
  void on_commit_ended(const checkpoint::SnapshotInfo& info, const std::optional<Problem>& problem);
  /// Journals the knobs of a trainer that died before it had declared them all.
  void record_early_knobs();

  [[nodiscard]] const Restorer& restorer() const { return *restorer_; }
  [[nodiscard]] Snapshots& snapshots() { return *snapshots_; }
  [[nodiscard]] const Snapshots& snapshots() const { return *snapshots_; }

  /// Whether a Worker that is still there has a step to save.
  [[nodiscard]] bool any_at_work() const { return !present_.empty() && unsaved(); }
  [[nodiscard]] bool all_joined() const { return std::ssize(joined_) == ranks_; }
  [[nodiscard]] bool is_present(int rank) const { return present_.contains(rank); }
  /// Whether restore() was called, and finish() has not returned.
  [[nodiscard]] bool unsaved() const { return restoring_ && !snapshots_->finished() && !snapshots_->stopped(); }
  /// Whether the program may have more to train once these Workers have finished.
  [[nodiscard]] bool has_stages() const { return !choice_.stage.name.empty(); }
  [[nodiscard]] const std::optional<Loss>& first_loss() const { return first_loss_; }
  /// Whether killing them now would lose no step.
  [[nodiscard]] bool have_nothing_to_save(const Vitals& vitals) const;

 private:
  void reset_for_stage();
  void enter_stage(const std::string& name);
  void on_alarm(const Problem& problem, std::optional<int> rank) const;
  void on_declared(int rank, const Knob& knob);
  void record_link(bool resizable);

  Run& run_;
  Committer& committer_;
  WriterQueue& writer_;
  int ranks_;
  Listener listener_;
  std::set<int> passed_stages_;
  std::multiset<int> leaving_;  ///< Ranks whose Worker of an earlier stage has yet to go.

  // Of the current stage.
  StageChoice choice_;
  std::optional<Restorer> restorer_;
  std::optional<Snapshots> snapshots_;
  std::set<int> joined_;
  std::set<int> present_;
  std::vector<Knob> declared_;
  std::map<std::string, std::set<int>> ranks_with_caveat_;  ///< By knob.
  std::set<std::string> inexact_reasons_;
  bool restoring_ = false;
  bool stepped_ = false;
  std::optional<Loss> first_loss_;
};

}  // namespace supervise::supervisor
