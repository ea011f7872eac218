#include "supervisor/launch/monitoring/event_runner.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <deque>
#include <tuple>

#include "supervisor/agent/probes/process_table.h"
#include "supervisor/agent/processes/ending.h"
#include "supervisor/agent/processes/helper.h"
#include "supervisor/agent/processes/spawn.h"
#include "supervisor/base/system.h"

namespace supervise::supervisor::event_runner {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::seconds time_for_each = 60s;
/// Commands run in the order of their events, but one that is slow does not hold up the next for longer.
constexpr Duration time_for_turn = 2s;
constexpr std::size_t max_waiting = 32;

class Runner {
 public:
  Runner(const std::string& command, int socket) : command_(command), socket_(socket) {}

  void serve() {
    while (receive()) {
      const bool childless = reap();
      if (deadline_ && childless && waiting_.empty()) return;
      if (deadline_ && Clock::now() > *deadline_) {
        warn(fmt::format("the command was killed {} s after the run's end", time_at_exit.count()));
        break;
      }
      end_overdue();
      if (!waiting_.empty() && is_next_due()) start_next();
    }
    kill_descendants();
  }

 private:
  struct Running {
    pid_t pid = 0;  ///< Also of its process group.
    Time since;
    bool exited = false;
  };

  /// Returns false once the supervisor is gone.
  bool receive() {
    pollfd readable{socket_, POLLIN, 0};
    if (::poll(&readable, 1, deadline_ || !running_.empty() || !waiting_.empty() ? 10 : 1000) <= 0) return true;
    std::string message(max_message, '\0');
    const ssize_t size = ::recv(socket_, message.data(), message.size(), 0);
    if (size <= 0) return false;
    message.resize(static_cast<std::size_t>(size));
    if (message == last_message) {
      deadline_ = Clock::now() + time_at_exit;
      turn_ = std::min<Duration>(turn_, Duration(time_at_exit) / 2 / (std::ssize(waiting_) + 1));
      return true;
    }
    if (waiting_.size() == max_waiting) {
      waiting_.pop_front();
      warn("an event was dropped, since the command is too slow");
    }
    waiting_.push_back(std::move(message));
    return true;
  }

  [[nodiscard]] bool is_next_due() const {
    return running_.empty() || running_.back().exited || Clock::now() > running_.back().since + turn_;
  }

  void start_next() try {
    const std::string event = std::move(waiting_.front());
    waiting_.pop_front();
    // A file and not a pipe, so that a command which never reads holds nothing up.
    const Descriptor input(checked(::memfd_create("event", MFD_CLOEXEC), "store the event"));
    write_all(input.get(), event);
    ::lseek(input.get(), 0, SEEK_SET);
    Spawn how{.program = "/bin/sh", .arguments = {"sh", "-c", command_}};
    how.environment = own_environment();
    how.streams = {input.get(), STDERR_FILENO, STDERR_FILENO};
    running_.push_back({spawn(how), Clock::now()});
  } catch (const std::exception& error) {
    warn(error.what());
  }

  /// Returns whether no descendant is left.
  bool reap() {
    int status = 0;
    pid_t pid = 0;
    while ((pid = ::waitpid(-1, &status, WNOHANG)) > 0) {
      const auto running = std::ranges::find(running_, pid, &Running::pid);
      if (running == running_.end()) continue;
      running->exited = true;
      const policies::Ending ending = decode_wait_status(status);
      if (!ending.ok()) warn("the command " + ending_in_words(ending));
    }
    return pid < 0;
  }

  void end_overdue() {
    std::erase_if(running_, [this](const Running& running) {
      if (running.exited && ::kill(-running.pid, 0) != 0) return true;
      if (Clock::now() < running.since + time_for_each) return false;
      ::kill(-running.pid, SIGKILL);
      warn(fmt::format("the command was killed after {} s", time_for_each.count()));
      return true;
    });
  }

  /// Each generation comes to us as its parents die.
  void kill_descendants() {
    running_.clear();
    for (const Time deadline = Clock::now() + 2s; !reap() && Clock::now() < deadline;) {
      for (const pid_t pid : list_processes()) {
        if (const auto process = inspect(pid); process && process->parent == ::getpid()) ::kill(pid, SIGKILL);
      }
      std::this_thread::sleep_for(1ms);
    }
  }

  void warn(const std::string& text) const { ::send(socket_, text.data(), text.size(), MSG_DONTWAIT | MSG_NOSIGNAL); }

  const std::string& command_;
  int socket_;
  std::deque<std::string> waiting_;
  std::vector<Running> running_;
  Duration turn_ = time_for_turn;
  std::optional<Time> deadline_;
};

}  // namespace

Descriptor start(const std::string& command) {
  if (command.empty()) return {};
  Descriptor ours;
  Descriptor theirs;
  std::tie(ours, theirs) = make_socket_pair();
  fork_helper("supervise-event", {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO, theirs.get()}, [&] {
    ::prctl(PR_SET_CHILD_SUBREAPER, 1);
    Runner(command, theirs.get()).serve();
  });
  return ours;
}

}  // namespace supervise::supervisor::event_runner
