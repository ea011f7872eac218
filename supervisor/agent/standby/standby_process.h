#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "supervisor/agent/output/relay.h"
#include "supervisor/agent/standby/hook_link.h"
#include "supervisor/agent/standby/import_list.h"
#include "supervisor/agent/standby/python_command.h"

namespace supervise::supervisor {

/// One rank's command, started ahead of time and paused before the script. It has the rank's session, streams and
/// descriptors from the start, so only arguments and variables have to change later.
///
/// It may have a successor: a fork of itself that shares its memory, and becomes the standby once this is a rank.
class StandbyProcess {
 public:
  struct Setup {
    EventLoop& events;
    Console& console;
    const PythonCommand& command;
    const ImportList& imports;  ///< It must outlive this.
    HookLink::Handler on_unfit;
    std::function<void(pid_t)> on_successor;  ///< Called before a successor begins its session.
  };

  /// `like` is how the present rank was started, in plain form. Throws CannotRun or std::system_error.
  StandbyProcess(Spawn like, Setup setup);
  StandbyProcess(const StandbyProcess&) = delete;
  StandbyProcess& operator=(const StandbyProcess&) = delete;
  /// Kills it and what it has started, unless it was released.
  ~StandbyProcess();

  [[nodiscard]] pid_t pid() const { return pid_; }
  /// Whether `pid` is this process or its successor.
  [[nodiscard]] bool has(pid_t pid) const { return pid == pid_ || (successor_ && successor_->has(pid)); }
  /// Returns the bytes that the process holds, from a recent measurement.
  [[nodiscard]] std::uint64_t memory();
  /// Does nothing while the process is busy. Tells it that it is ready if no import is left.
  void send_next_import();
  /// Has an idle process fork a new successor, if it has imported anything since the last fork. If this throws, the
  /// caller must destroy the standby.
  void refresh_successor();

  /// Lets the script run as `how` says, with its output going to `relay`. Returns why not, if it cannot.
  std::optional<std::string> release(const Spawn& how, const PythonCommand& command, Relay& relay);
  /// Hands the connection over to the new rank, after release().
  std::unique_ptr<HookLink> take_link() { return std::move(link_); }
  /// Returns the next standby after release(), or null if no successor suits the new rank.
  std::unique_ptr<StandbyProcess> take_successor();

 private:
  /// Prepares a successor of `original`. Its process exists only once on_forked() has been called.
  explicit StandbyProcess(const StandbyProcess* original);
  void on_message(const Fields& message);
  void on_forked(pid_t pid);

  Setup setup_;
  Fields interpreter_;  ///< The command without the script's arguments.
  Environment environment_;
  Relay::RankStreams streams_;
  std::unique_ptr<HookLink> link_;
  pid_t pid_ = 0;
  std::size_t position_ = 0;  ///< Of the next import in the list.
  std::unique_ptr<StandbyProcess> successor_;
  std::optional<std::size_t> forked_at_;  ///< The value of position_ at the last fork.
  bool is_successor_ = false;
  std::optional<Time> busy_since_ = Clock::now();
  bool shows_ready_ = false;
  bool released_ = false;
  std::uint64_t memory_ = 0;
  Time measured_;
};

}  // namespace supervise::supervisor
