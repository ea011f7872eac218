#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <variant>

#include "supervise/error.h"
#include "supervise/options.h"
#include "supervisor/coordinator/outbox.h"
#include "supervisor/protocol/reports.h"
#include "supervisor/run_dir/history.h"

namespace supervise::supervisor {

/// What every part of the coordinator knows of the run, and how it gives orders.
struct Run {
  const Options& options;
  std::filesystem::path run_dir;
  std::string name;  ///< Of the run directory, as the user would type it.
  History history;
  Membership nodes;  ///< All that have joined and not been removed. Elasticity says which of them train.
  bool in_slurm = false;
  Time now = {};            ///< When the report that is being handled arrived.
  std::set<int> lost = {};  ///< Of `nodes`.
  Outbox outbox = {};

  /// An order to a lost node is dropped.
  void send(int node, Order order) {
    if (!lost.contains(node)) outbox.push(node, std::move(order));
  }
  void broadcast(const Order& order) {
    for (const Member& member : nodes.members()) send(member.node, order);
  }
  void tell_workers(ToRank message) { broadcast(order::Tell{std::nullopt, std::move(message)}); }
  void say(Tone tone, std::string text) { send(head_node, order::Say{tone, std::move(text)}); }
  void record(Event event) {
    history.apply(event);
    send(head_node, order::Record{std::move(event)});
  }
  /// Returns whether it was recorded.
  bool record_changed_results(const std::string& reason) {
    if (!history.accepts_change(reason)) return false;
    record(event::ChangedResults{reason});
    return true;
  }
};

/// A reason to do without the Workers that the hook has attached.
struct Dismissal {
  std::string reason;
  bool lasting = false;  ///< For the rest of the run, and not only of the attempt.
  bool restart = false;  ///< The trainer cannot go on without them.
};

/// A reason to go on with other knob values, although nothing has failed.
struct Reconfiguration {
  std::vector<Change> changes;
  std::string reason;
  // These two are as in event::Reconfigured.
  bool is_correction = false;
  KnobFindings findings = {};
};

/// A failure of the trainer, which may be remedied, an error, which ends the run, or a dismissal.
using Alarm = std::variant<policies::Finding, Error, Dismissal>;

/// What the parts that deal with the Workers of one stage share.
struct WorkerGroup {
  Run& run;
  int ranks = 1;
  bool attached = false;
  std::map<int, int> node_of_rank = {};  ///< Of those that have joined.
  bool read_remote_slots = true;         ///< All of those can.
  std::optional<Alarm> alarm = {};       ///< The first that was raised. The Attempt acts on it.

  void tell(int rank, ToRank message) { run.send(node_of_rank.at(rank), order::Tell{rank, std::move(message)}); }
  void raise(Alarm reason) {
    if (!alarm) alarm = std::move(reason);
  }
  /// For an error that would not have come up without the Workers. It ends the run only if the trainer asked for them.
  void raise_or_dismiss(const Error& error) { attached ? raise(Dismissal{error.what(), true}) : raise(error); }
};

}  // namespace supervise::supervisor
