#pragma once

#include <functional>
#include <optional>
#include <string>

#include "supervisor/agent/agent.h"
#include "supervisor/launch/mirror/notices.h"
#include "supervisor/run_dir/run_directory.h"

namespace supervise::supervisor::mirror {

/// The mirror's process, for as long as this lives.
class Process {
 public:
  /// It forks, so no thread may be running. Throws Error if --mirror is malformed.
  Process(const Agent::Program& program, const RunDirectory& directory);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process() { kill(); }

  /// Ends it and its rclone processes. Whatever they were uploading is in no index, and so does no harm.
  void kill();

  [[nodiscard]] int socket() const { return socket_.get(); }
  /// The mirror's location, without credentials.
  [[nodiscard]] const std::string& name() const { return name_; }

 private:
  std::string name_;
  std::string marker_;
  Descriptor socket_;
  pid_t pid_ = 0;
};

/// The head node's end of the mirror. It runs on the event loop, and never waits for the mirror's process.
///
///     unopened --open()--> opening --> mirroring --finish()--> finishing --> over
class Client {
 public:
  struct Opened {
    bool fresh = false;     ///< Whether the run should start over, now that the mirror has had its say.
    bool restored = false;  ///< The run in the run directory has just come from the mirror.
  };
  struct Handlers {
    std::function<void(Opened)> on_opened;
    std::function<void(const Error&)> on_refused;
  };

  Client(const Process& process, Agent& agent, Duration stop_timeout);

  /// Has the run directory and the mirror agree on the run. One of the handlers is called when that is settled.
  void open(bool fresh, Handlers handlers);
  /// Says that the journal has grown. The background thread may call it.
  void on_journalled() const { request(Request::journalled); }
  /// A stop was asked for, so the time that is left for uploads has begun to run.
  void on_stopping();
  /// A signal to this supervisor. A second Ctrl-C ends the wait, and so does the first if the run has ended by itself.
  void on_signal(int signal);
  /// Once all of the run is journalled: waits for the last upload, tells the user what is safe, and calls `then`.
  void finish(std::function<void()> then);

  /// What finish() has warned of. Empty if the mirror is up to date.
  [[nodiscard]] const std::string& shortfall() const { return shortfall_; }
  /// Leaves its cause for `supervise status`, once the event loop and the mirror's process have ended.
  void record_shortfall(const std::filesystem::path& run_dir, const History& history) const;

 private:
  enum class State { unopened, opening, mirroring, finishing, over };

  void request(Request request) const;
  void on_notice(const Notice& notice);
  void on_process_gone();
  void check_deadlines();
  void refuse(const std::string& message);
  void conclude(const std::string& problem);

  const Process& process_;
  Agent& agent_;
  const Duration stop_timeout_;
  State state_ = State::unopened;
  Handlers handlers_;
  std::function<void()> then_;
  EventLoop::Subscription notices_;
  EventLoop::Subscription ticks_;

  std::string safe_;     ///< The newest checkpoint in the mirror, in words.
  std::string problem_;  ///< Why the last round failed. Empty if it did not.
  int failures_ = 0;     ///< In a row, since finish().
  Time last_success_;
  std::optional<Time> last_progress_;  ///< Empty while the process is not at work.
  Time last_tick_;
  bool has_warned_of_silence_ = false;
  std::optional<Time> stop_deadline_;
  std::optional<Time> first_interrupt_;
  bool is_impatient_ = false;
  std::optional<Time> announce_wait_at_;
  std::string shortfall_;
};

}  // namespace supervise::supervisor::mirror
