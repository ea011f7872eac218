#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "supervisor/coordinator/attempt.h"
#include "supervisor/coordinator/knob_set.h"

namespace supervise::supervisor {

/// Decides which of the run's nodes train in each attempt. Those are its members.
///
///     joined --> spare <--renew()--> member --lost, or told to stop--> removed
///                                       +--a hardware fault, or a failed trial--> left out, until its supervisor ends
///
/// The members change only between attempts. A run that is not elastic needs all its nodes, so it cannot go on after it
/// has lost one.
class Elasticity {
 public:
  Elasticity(Run& run, const KnobSet& knobs, Committer& committer)
      : run_(run), knobs_(knobs), committer_(committer), members_(run.nodes) {}

  /// Of the latest attempt, or from renew() on, of the next.
  [[nodiscard]] Membership members() const { return members_.with_ranks(knobs_.ranks(run_.history)); }
  [[nodiscard]] bool is_member(int node) const { return members_.contains(node); }
  /// Why no attempt can follow, or could if those nodes were gone too. The text is empty if the run is not elastic.
  [[nodiscard]] std::optional<std::string> obstacle(const std::set<int>& without = {}) const;
  [[nodiscard]] bool can_do_without(int node) const { return node != head_node && !obstacle({node}); }
  [[nodiscard]] bool is_leaving(int node) const { return leaving_.contains(node); }
  [[nodiscard]] bool has_leaving_member() const;
  /// The members that have come since the ranks last trained. They are on trial: the run must not end over them.
  [[nodiscard]] std::set<int> newcomers() const;
  /// Whether there are fewer members than when the ranks last trained.
  [[nodiscard]] bool has_shrunk() const { return members_.size() < trained_size_; }

  void on_joined(const Member& member);
  /// The node is to exit with this code, as soon as the run needs it no more.
  void let_leave(int node, int exit_code) { leaving_.try_emplace(node, exit_code); }
  void leave_out(int node, const std::string& why);

  /// Chooses the members of the next attempt. There must be no obstacle.
  void renew();
  /// Call it after each report while the pool runs. If more nodes could train, it has the ranks leave for a restart
  /// that loses no step.
  void advance(Attempt& attempt);
  /// Removes the nodes that are lost or leaving, and are no members. No rank may be loading a snapshot.
  void remove_departed();
  /// Call it once the members have trained. It journals if their number can change the results.
  void on_trained();

 private:
  [[nodiscard]] bool is_elastic() const { return run_.options.cluster.min_nodes.has_value(); }
  /// The nodes that could train, with the members first.
  [[nodiscard]] std::vector<Member> available(const std::set<int>& without = {}) const;
  /// How many should train, if any number will do.
  [[nodiscard]] std::optional<int> best_size(int available) const;
  [[nodiscard]] std::string why_not(int size) const;
  [[nodiscard]] std::optional<std::string> why_no_restart(const LinkedMode* linked) const;
  void announce_spares(const std::string& why);

  Run& run_;
  const KnobSet& knobs_;
  Committer& committer_;
  Membership members_;
  std::map<int, int> leaving_;  ///< With their exit codes.
  std::set<int> left_out_;
  std::set<int> announced_spares_;
  Time next_look_;  ///< At whether to grow.
  std::set<int> newcomers_;
  int trained_size_ = 0;
  bool has_trained_ = false;  ///< In this attempt.
};

}  // namespace supervise::supervisor
