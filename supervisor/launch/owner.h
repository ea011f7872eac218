#pragma once

#include <mutex>
#include <optional>

#include "supervisor/launch/network/leader.h"
#include "supervisor/coordinator/run_loop.h"
#include "supervisor/agent/node.h"
#include "supervisor/launch/monitoring/observers.h"
#include "supervisor/run_dir/run_directory.h"
#include "supervisor/launch/scheduler/scheduler.h"

namespace supervise::supervisor {

/// The supervisor that owns the run directory and runs the loop: the only one, or node 0 of several.
class Owner final : public Commands {
 public:
  /// Takes the run directory. With several nodes, `listener` is where the others call. Throws Error.
  explicit Owner(const Node::Program& program, std::optional<Descriptor> listener = {});
  Owner(const Owner&) = delete;
  Owner& operator=(const Owner&) = delete;
  ~Owner() override { node_.background().finish(); }

  /// Returns the exit code.
  int run();

 private:
  [[nodiscard]] Time now() const override { return Clock::now(); }
  void say(Tone tone, const std::string& text) override;
  void record(const Event& event) override;
  void publish(const Live& live) override;
  void exit(int code) override { node_.quit(code); }

  void gather_nodes();
  void on_gathered(const NodeMap& node_map);
  void begin(const NodeMap& node_map, PoolCommands& pool);
  void abandon(const Error& error, int code);
  std::optional<Live> exchange_unwritten(std::optional<Live> live);

  // These run on the background thread.
  void append(const Event& event);
  /// Makes the run directory again if it has been gone for `patience`.
  void write_unwritten(Duration patience);
  void recreate_directory_if_gone();

  const Node::Program program_;
  std::mutex unwritten_mutex_;
  std::optional<Live> unwritten_;
  RunDirectory directory_;
  Descriptor event_runner_;  // It forks, so it comes before all that starts a thread.
  Node node_;
  Scheduler scheduler_;
  std::optional<Descriptor> listener_;
  std::optional<Roster> roster_;
  std::optional<Leader> leader_;
  std::optional<Observers> observers_;
  std::optional<RunLoop> loop_;
  Outcome outcome_;
  // The background thread's own.
  bool journal_behind_ = false;
  std::optional<Time> gone_since_;
};

}  // namespace supervise::supervisor
