#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "supervisor/output/relay.h"
#include "supervisor/standby/hook.h"
#include "supervisor/standby/hook_link.h"
#include "supervisor/standby/import_list.h"
#include "supervisor/standby/python_command.h"

namespace supervise::supervisor {

/// One rank's command, started ahead of time and paused before the script. It has the rank's session, streams and
/// descriptors from the start, so only arguments and variables have to change later.
class StandbyProcess {
 public:
  struct Setup {
    EventLoop& events;
    Console& console;
    const Hook& hook;
    const PythonCommand& command;
    const ImportList& imports;  ///< It must outlive this.
    HookLink::Handler on_unfit;
  };

  /// `like` is how the present rank was started, in plain form. Throws CannotRun or std::system_error.
  StandbyProcess(Spawn like, const Setup& setup);
  StandbyProcess(const StandbyProcess&) = delete;
  StandbyProcess& operator=(const StandbyProcess&) = delete;
  /// Kills it and what it has started, unless it was released.
  ~StandbyProcess();

  [[nodiscard]] pid_t pid() const { return pid_; }
  /// In bytes.
  [[nodiscard]] std::uint64_t memory();
  /// Gives it the next import, if it is waiting for one.
  void feed();

  /// Lets the script run as `how` says, with its output going to `relay`. Returns why not, if it cannot.
  std::optional<std::string> release(const Spawn& how, const PythonCommand& command, Relay& relay);
  /// After release().
  std::unique_ptr<HookLink> take_link() { return std::move(link_); }

 private:
  const ImportList& imports_;
  Fields interpreter_;  ///< The command without the script's arguments.
  Environment environment_;
  Relay::RankStreams streams_;
  std::unique_ptr<HookLink> link_;
  pid_t pid_ = 0;
  std::size_t position_ = 0;
  std::optional<Time> busy_since_ = Clock::now();
  bool shows_ready_ = false;
  bool released_ = false;
  std::uint64_t memory_ = 0;
  Time measured_;
};

}  // namespace supervise::supervisor
