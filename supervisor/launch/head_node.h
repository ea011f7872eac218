#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "supervisor/agent/agent.h"
#include "supervisor/coordinator/coordinator.h"
#include "supervisor/launch/mirror/client.h"
#include "supervisor/launch/monitoring/observers.h"
#include "supervisor/launch/network/roster.h"
#include "supervisor/launch/scheduler/scheduler.h"
#include "supervisor/run_dir/run_directory.h"

namespace supervise::supervisor {

/// The supervisor of node 0, which on a single machine is the only one. It owns the run directory and hosts the
/// Coordinator, to which it passes every node's reports. It carries out the orders that concern the run directory, and
/// routes the rest to its own Agent or over the network.
///
///     gathering the other nodes, if any --> consulting the mirror, if any --> opening the run --> coordinating
///
/// An error before the last of these abandons the start.
class HeadNode {
 public:
  /// Takes the run directory. With several nodes, `listener` is where the others call. Throws Error.
  explicit HeadNode(const Agent::Program& program, std::optional<Descriptor> listener = {});
  HeadNode(const HeadNode&) = delete;
  HeadNode& operator=(const HeadNode&) = delete;
  ~HeadNode() { agent_.background().finish(); }

  /// Returns the exit code.
  int run();

 private:
  enum class State { gathering, consulting_mirror, opening, coordinating, abandoned };

  void on_gathered(const Membership& nodes);
  /// `mirrored` is what the mirror, if there is one, has made of the run directory.
  void open_run(const Membership& nodes, std::optional<mirror::Client::Opened> mirrored = {});
  void on_opened(const Membership& nodes, const KnobSet& knobs);
  void on_report(int node, Report report);
  void deliver_reports();
  void carry_out(const std::vector<AddressedOrder>& orders);
  void say(Tone tone, const std::string& text);
  void abandon(const Error& error, int code);
  void exit(int code);
  void record(const Event& event);
  void publish(const Live& live);
  std::optional<Live> exchange_unwritten(std::optional<Live> live);

  // These run on the background thread.
  void append(const Event& event);
  /// Makes the run directory again if it has been gone for `patience`.
  void write_unwritten(Duration patience);
  void recreate_directory_if_gone();

  const Agent::Program program_;
  RunDirectory directory_;
  // These two fork, so they come before all that starts a thread.
  Descriptor event_runner_;
  std::unique_ptr<mirror::Process> mirror_process_;
  Agent agent_;
  Scheduler scheduler_;
  std::optional<Descriptor> listener_;
  std::optional<Roster> roster_;
  std::optional<mirror::Client> mirror_;
  std::optional<Observers> observers_;
  std::optional<Coordinator> coordinator_;

  State state_ = State::gathering;
  std::deque<std::pair<int, Report>> reports_;  ///< An order may cause a report, which must wait for its turn.
  bool delivering_ = false;
  History history_;  ///< As of the last Record that was carried out. The coordinator's may be further on.
  Outcome outcome_;
  std::mutex unwritten_mutex_;
  std::optional<Live> unwritten_;

  // The background thread's own.
  bool journal_behind_ = false;
  std::optional<Time> gone_since_;
};

}  // namespace supervise::supervisor
