#include "supervisor/agent/processes/orphan_killer.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/wait.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <set>
#include <tuple>

#include "supervise/error.h"
#include "supervisor/agent/probes/process_table.h"
#include "supervisor/agent/processes/helper.h"
#include "supervisor/base/system.h"

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;

constexpr Duration time_to_die = 60s;
constexpr pid_t orderly_exit = -1;

/// Adds to `found`, which remembers processes across scans: a dying one no longer shows its environment.
std::vector<pid_t> find_alive(const std::string& prefix, const std::set<pid_t>& sessions,
                              std::set<std::pair<pid_t, std::uint64_t>>& found) {
  std::vector<ProcessInfo> others;
  for (const pid_t pid : list_processes()) {
    if (auto info = inspect(pid); info && !info->dead() && pid != ::getpid()) others.push_back(std::move(*info));
  }
  std::ranges::stable_sort(others, {}, &ProcessInfo::started);
  std::vector<pid_t> alive;
  for (const ProcessInfo& info : others) {
    if (found.contains({info.pid, info.started}) || sessions.contains(info.session) ||
        std::ranges::count(alive, info.parent) > 0 ||
        variable_of(info.pid, marker_variable).value_or("").starts_with(prefix)) {
      found.emplace(info.pid, info.started);
      alive.push_back(info.pid);
    }
  }
  return alive;
}

/// Also kills those in `sessions`, and all descendants. Returns one that would not die.
std::optional<pid_t> kill_marked(const std::string& prefix, const std::set<pid_t>& sessions) {
  const Time deadline = Clock::now() + time_to_die;
  std::set<std::pair<pid_t, std::uint64_t>> found;
  for (Duration pause = 1ms;; pause = std::min<Duration>(2 * pause, 200ms)) {
    const std::vector<pid_t> alive = find_alive(prefix, sessions, found);
    if (alive.empty()) return std::nullopt;
    if (Clock::now() > deadline) return alive.front();
    for (const pid_t pid : alive) ::kill(pid, SIGKILL);
    std::this_thread::sleep_for(pause);
  }
}

void kill_orphans_after_supervisor(const Descriptor& pipe, const std::string& marker) {
  std::set<pid_t> sessions;
  for (pid_t word = 0; ::read(pipe.get(), &word, sizeof word) == sizeof word;) {
    if (word == orderly_exit && sessions.empty()) return;
    if (word > 0) sessions.insert(word);
    if (word == 0) sessions.clear();
  }
  kill_marked(marker, sessions);
}

}  // namespace

void clear_leftovers(const std::string& prefix) {
  if (const auto survivor = kill_marked(prefix, {})) {
    throw Error(fmt::format("process {} of the last attempt survives SIGKILL", *survivor),
                "it is stuck in a driver or a file system: run the same command on another node");
  }
}

OrphanKiller::OrphanKiller(const std::string& marker) {
  Descriptor far_end;
  std::tie(far_end, pipe_) = make_pipe();
  ::fcntl(pipe_.get(), F_SETFL, O_NONBLOCK);
  pid_ = fork_helper("supervise-keeper", {far_end.get()}, [&] { kill_orphans_after_supervisor(far_end, marker); });
}

OrphanKiller::~OrphanKiller() {
  guard_session(orderly_exit);
  pipe_.reset();
  // If someone has killed it, it has been reaped already.
  if (::waitpid(pid_, nullptr, WNOHANG) != 0) return;
  ::kill(pid_, SIGCONT);
  TEMP_FAILURE_RETRY(::waitpid(pid_, nullptr, 0));
}

void OrphanKiller::guard_session(pid_t session) const {
  [[maybe_unused]] const ssize_t written = ::write(pipe_.get(), &session, sizeof session);
}

}  // namespace supervise::supervisor
