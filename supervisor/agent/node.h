#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "supervisor/base/async/background.h"
#include "supervisor/base/async/event_loop.h"
#include "supervisor/agent/processes/reaper.h"
#include "supervisor/coordinator/commands.h"
#include "supervisor/agent/rank_server.h"
#include "supervisor/agent/writer_process.h"
#include "supervisor/agent/output/log.h"
#include "supervisor/agent/processes/pool.h"
#include "supervisor/agent/processes/process_setup.h"
#include "supervisor/agent/probes/gpu_memory.h"
#include "supervisor/agent/standby/standby.h"
#include "supervisor/agent/standby/suggestion.h"

namespace supervise::supervisor {

/// What to run.
struct Job {
  std::vector<std::string> command;
  std::filesystem::path program;              ///< What the ranks execute. If empty, the command says.
  std::vector<std::string> writer_arguments;  ///< With which this very program finds its way to run_writer().
};

/// This machine's part of a run: its pool, its writer and the event loop. It carries out commands and reports events,
/// and decides nothing.
class Node final : public PoolCommands {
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
    std::string marker;  ///< Given to every process that it starts. See keeper.h.
    std::string fence;   ///< The owner's, on node 0. See run_dir/fence.h.
  };

  /// It forks, so no thread may have been started.
  Node(const Program& program, Setup setup);

  /// Until this is called, a signal to stop simply ends run().
  void report_to(PoolEvents& listener) { listener_ = &listener; }
  /// Runs the event loop until quit(), and returns the exit code.
  int run();
  /// Takes effect once the background has done what it was given.
  void quit(int code);
  void stop(int signal);

  void say(Tone tone, const std::string& text) const { log_.say(tone, text); }
  /// Runs `work` in the background, and then what it returns on the event loop. An exception ends the run.
  void off_loop(std::function<EventLoop::Handler()> work);
  /// Ends the run with the exception that is being handled. Any thread may call it.
  void report_current_exception();

  [[nodiscard]] EventLoop& events() { return events_; }
  [[nodiscard]] Reaper& reaper() { return reaper_; }
  [[nodiscard]] Background& background() { return background_; }

  void prepare(const LaunchRequest& request) override;
  void start_pool(const PoolPlan& plan) override;
  void signal_pool(int signal) override;
  void dump_stacks() override;
  void end_pool(Duration grace, const std::optional<LaunchRequest>& request) override;
  void recover_pool(std::int64_t attempt, int processes, const LaunchRequest& request) override;
  void sample_now() override;
  void send(int rank, const ToRank& message, const Files& files) override;
  void vet(std::vector<Staged> candidates) override;
  void submit(const WriterJob& job, const Files& files) override;
  void kill_writer() override;

 private:
  void spawn_pool(const PoolPlan& plan, const PythonCommand& python);
  void check_pool_gone();
  void on_signal(int signal);
  void on_out_of_descriptors();
  void wait_for_gpu_memory();
  void on_reaped(pid_t pid, policies::Ending ending);
  void on_dying(pid_t pid);
  void report_exit(const std::optional<Pool::Exit>& exit);
  void tick_every(Duration period);
  void tick();
  void refresh_vitals();
  [[nodiscard]] bool pool_lives() const { return pool_ && !pool_ended_; }
  [[nodiscard]] Environment marked_environment() const;

  struct Ending {
    Time kill_at;
    std::optional<LaunchRequest> request;
    EventLoop::Subscription polling;
    bool check_due = false;
  };

  const Program program_;
  const Setup setup_;
  const Keeper keeper_;  // It forks, so it comes before all that starts a thread.
  Console console_;
  const Log log_;
  EventLoop events_;
  Reaper reaper_;
  EventLoop::Subscription signals_;
  PoolEvents* listener_ = nullptr;
  RankStarter cold_start_;
  std::optional<Standby> standby_;
  Suggestion suggestion_{log_};
  std::optional<RankServer> server_;
  std::shared_ptr<Pool> pool_;
  Seat seat_;
  std::optional<Ending> ending_;
  bool pool_ended_ = false;  ///< Its processes are gone, and its remains are being collected.
  std::optional<WriterProcess> writer_;
  EventLoop::Subscription writer_exit_;
  EventLoop::Subscription ticks_;
  Duration tick_period_{};
  Time last_tick_;
  Time last_start_or_exit_;
  std::optional<int> exit_code_;
  GpuMemory gpu_memory_;   // The background thread's own.
  Background background_;  // Last, since its tasks use the rest.
};

}  // namespace supervise::supervisor
