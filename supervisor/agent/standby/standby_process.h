#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "supervisor/agent/output/relay.h"
#include "supervisor/agent/standby/hook.h"
#include "supervisor/agent/standby/hook_link.h"
#include "supervisor/agent/standby/import_list.h"
#include "supervisor/agent/standby/python_command.h"

namespace supervise::supervisor {

/// One rank's command, started ahead of time and paused before the script. It has the rank's session, streams and
/// descriptors from the start, so only arguments and variables have to change later.
///
/// It may keep a spare: a fork of itself, which shares its memory, and which is the next standby once this is a rank.
class StandbyProcess {
 public:
  struct Setup {
    EventLoop& events;
    Console& console;
    const Hook& hook;
    const PythonCommand& command;
    const ImportList& imports;  ///< It must outlive this.
    HookLink::Handler on_unfit;
    std::function<void(pid_t)> on_spare;  ///< Called before a spare begins its session.
  };

  /// `like` is how the present rank was started, in plain form. Throws CannotRun or std::system_error.
  StandbyProcess(Spawn like, Setup setup);
  StandbyProcess(const StandbyProcess&) = delete;
  StandbyProcess& operator=(const StandbyProcess&) = delete;
  /// Kills it and what it has started, unless it was released.
  ~StandbyProcess();

  [[nodiscard]] pid_t pid() const { return pid_; }
  /// Whether that is this process or its spare.
  [[nodiscard]] bool has(pid_t pid) const { return pid == pid_ || (spare_ && spare_->has(pid)); }
  /// In bytes.
  [[nodiscard]] std::uint64_t memory();
  /// Gives it the next import, if it is waiting for one.
  void feed();
  /// If it is idle and has imported anything since it was last asked, has it fork. If this throws, give it up.
  void keep_spare();

  /// Lets the script run as `how` says, with its output going to `relay`. Returns why not, if it cannot.
  std::optional<std::string> release(const Spawn& how, const PythonCommand& command, Relay& relay);
  /// After release().
  std::unique_ptr<HookLink> take_link() { return std::move(link_); }
  /// After release(). Null unless there is one that suits the rank.
  std::unique_ptr<StandbyProcess> take_spare();

 private:
  /// A spare of that standby, with no process yet.
  explicit StandbyProcess(const StandbyProcess* original);
  void on_message(const Fields& message);
  void on_forked(pid_t pid);

  Setup setup_;
  Fields interpreter_;  ///< The command without the script's arguments.
  Environment environment_;
  Relay::RankStreams streams_;
  std::unique_ptr<HookLink> link_;
  pid_t pid_ = 0;
  std::size_t position_ = 0;
  std::unique_ptr<StandbyProcess> spare_;
  std::optional<std::size_t> forked_at_;  ///< A position.
  bool is_spare_ = false;
  std::optional<Time> busy_since_ = Clock::now();
  bool shows_ready_ = false;
  bool released_ = false;
  std::uint64_t memory_ = 0;
  Time measured_;
};

}  // namespace supervise::supervisor
