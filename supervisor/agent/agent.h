#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "supervisor/agent/hook/hook.h"
#include "supervisor/agent/hook/observer_server.h"
#include "supervisor/agent/output/log.h"
#include "supervisor/agent/output/routing.h"
#include "supervisor/agent/probes/gpu_memory.h"
#include "supervisor/agent/processes/pool.h"
#include "supervisor/agent/processes/process_setup.h"
#include "supervisor/agent/rank_server.h"
#include "supervisor/agent/slot_store.h"
#include "supervisor/agent/standby/standby.h"
#include "supervisor/agent/standby/suggestion.h"
#include "supervisor/agent/wrap/wrapped_command.h"
#include "supervisor/agent/writer_process.h"
#include "supervisor/base/async/background.h"

namespace supervise::supervisor {

/// What to run.
struct Job {
  std::vector<std::string> command;
  std::filesystem::path program;              ///< What the ranks execute. If empty, the command says.
  std::vector<std::string> writer_arguments;  ///< With which this very program finds its way to run_writer().
};

/// Acts for the coordinator on one node: orders come in through obey(), and reports go out. It owns the node's event
/// loop, and the rule that this loop never blocks: whatever may wait for a disk runs on a background thread.
///
/// Its pool goes through these states for each attempt:
///
///     none --Start--> starting --all are spawned--> running --End--> ending --all are gone--> collecting --> none
///                                   reports Started                                           reports Ended
class Agent {
 public:
  /// What is the same whichever part this node plays.
  struct Program {
    const Job& job;
    const Options& options;
    const WrappedCommand& wrapped;
    const ProcessSetup& process;
  };
  struct Setup {
    std::filesystem::path run_dir;
    std::string marker;                  ///< Given to every process that it starts. See processes/orphan_killer.h.
    std::string owner_folder = {};       ///< Empty on a follower. See run_dir/owner_folder.h.
    Duration heartbeat_interval = {};    ///< The least time between heartbeats.
    std::function<void(Report)> report;  ///< It is called on the event loop, and may call obey().
  };

  /// It forks, so no thread may be running.
  Agent(const Program& program, Setup setup);

  /// Runs the event loop until quit(), and returns the exit code.
  int run();
  void obey(const Order& order);
  /// Takes effect once the background has done what it was given.
  void quit(int code);
  /// Reports that this supervisor was told to stop.
  void stop(int signal);

  [[nodiscard]] const std::vector<std::string>& command() const { return program_.job.command; }
  /// Whether a pool has started, and may still have live processes.
  [[nodiscard]] bool pool_lives() const { return state_ == State::running || state_ == State::ending; }
  [[nodiscard]] bool has_workers() const { return server_ && !server_->pulses().empty(); }

  // The rest of the supervisor shares the agent's log, event loop and background thread.
  void say(Tone tone, const std::string& text) const { log_.say(tone, text); }
  /// Runs `work` in the background, and then what it returns on the event loop. An exception in either is reported.
  void off_loop(std::function<EventLoop::Handler()> work);
  /// Reports the exception that is being handled. Any thread may call it.
  void report_current_exception();
  [[nodiscard]] EventLoop& events() { return events_; }
  [[nodiscard]] Reaper& reaper() { return reaper_; }
  [[nodiscard]] Background& background() { return background_; }

 private:
  enum class State { none, starting, running, ending, collecting };

  void on(const order::Prepare& order);
  void on(const order::Recover& order);
  void on(const order::Start& order);
  void on(const order::Signal& order);
  void on(const order::DumpStacks& order);
  void on(const order::Sample& order);
  void on(const order::End& order);
  void on(const order::Answer& order);
  void on(const order::Tell& order);
  void on(const order::Release& order);
  void on(const order::HoldSlots& order);
  void on(const order::Validate& order);
  void on(const order::Write& order);
  void on(const order::KillWriter& /*order*/) { writer_.kill(); }
  /// The other orders are for the run directory's owner.
  void on(const auto& /*order*/) {}

  /// Returns the pool's variables, with those that put the hook into its Python processes.
  [[nodiscard]] Environment with_hook(Environment variables, const Command& edited, bool attach);
  void create_pool(Pool::Setup setup, const PythonCommand& python);
  void on_spawned(const PythonCommand& python);
  void on_worker_left(int rank);
  void on_worker_message(int rank, FromRank message, const Files& files);
  void on_observed(const report::Observed& observed);
  void on_described(std::int64_t process, const from_observer::Described& described);
  void on_reading(PoolReading reading);
  void on_relief(Relief relief);
  void on_reaped(pid_t pid, policies::Ending ending);
  void check_pool_gone();
  void on_collected(AttemptResult result);

  void on_signal(int signal);
  void on_out_of_descriptors();
  void tick();
  void send_heartbeat();
  void wait_for_gpu_memory();
  [[nodiscard]] Environment marked_environment() const;
  [[nodiscard]] Spawn writer_command() const;

  const Program program_;
  const Setup setup_;
  const OrphanKiller orphan_killer_;  // It forks, so it comes before all that starts a thread.
  Routing routing_;                   // Its plans are made on the background thread.
  Console console_;
  const Log log_;
  EventLoop events_;
  Reaper reaper_;
  EventLoop::Subscription signals_;
  SlotStore slots_;
  WriterProcess writer_;
  Hook hook_;
  RankStarter cold_start_;
  std::optional<Standby> standby_;
  Suggestion suggestion_{log_};

  // Of the current attempt.
  State state_ = State::none;
  order::Start start_;
  std::optional<RankServer> server_;
  std::optional<ObserverServer> observers_;
  std::shared_ptr<Pool> pool_;
  std::vector<EventLoop::Handler> deferred_;  ///< Orders and deaths that came while the pool was starting.
  std::set<int> failed_ranks_;
  std::int64_t training_step_ = 0;
  order::End end_;  ///< While ending, with these three.
  Time kill_at_;
  EventLoop::Subscription polling_;
  bool check_due_ = false;

  EventLoop::Subscription ticks_;
  Duration tick_period_{};
  Time last_tick_ = Clock::now();
  Time last_heartbeat_;
  Time last_start_or_exit_;
  std::optional<int> exit_code_;

  GpuMemory gpu_memory_;   // The background thread's own.
  Background background_;  // Last, since its tasks use the rest.
};

}  // namespace supervise::supervisor
