#include "supervisor/agent/standby/standby.h"

#include <fmt/format.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "supervisor/agent/processes/ending.h"

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;

// Standbys start once the ranks are past their own start-up, which they would slow down.
constexpr Duration delay_after_restart = 2s;
constexpr Duration delay_after_import = 1s;
constexpr Duration first_retry_delay = 1min;
constexpr Duration max_retry_delay = 1h;
constexpr std::size_t max_left_out = 32;
constexpr int max_unread = 4096;
constexpr const char* no_memory = "memory was too short for a standby";

/// A new successor leads no process group yet, so this checks the process as well.
bool is_gone(pid_t group) { return ::kill(-group, 0) != 0 && ::kill(group, 0) != 0; }

}  // namespace

Standby::Standby(EventLoop& events, Console& console, const Log& log) : events_(events), console_(console), log_(log) {}

Standby::~Standby() {
  ranks_.clear();
  const Time deadline = Clock::now() + 5s;
  for (const pid_t group : sessions_) {
    while (!is_gone(group) && Clock::now() < deadline) {
      if (::waitpid(-group, nullptr, WNOHANG) <= 0) std::this_thread::sleep_for(1ms);
    }
  }
}

void Standby::say_once(const std::string& text) {
  if (said_.insert(text).second) log_.say(Tone::note, text);
}

void Standby::begin_attempt(PythonCommand command, int processes) {
  for (const Rank& rank : ranks_) {
    for (int count = 0; rank.link && count < max_unread && rank.link->receive();) ++count;
  }
  if (killed_for_memory_.exchange(false)) yield_memory();
  command_ = std::move(command);
  if (!command_.obstacle.empty()) {
    say_once("--standby does nothing here: " + command_.obstacle);
    return ranks_.clear();
  }
  restarting_ = !ranks_.empty();
  ranks_.resize(static_cast<std::size_t>(processes));
  not_before_ = Clock::now() + (restarting_ ? delay_after_restart : delay_after_import);
  retry_delay_ = first_retry_delay;
  memory_budget_.reset();
}

std::optional<pid_t> Standby::start_warm(int number, Spawn& how, Relay& relay) {
  if (ranks_.empty()) return std::nullopt;
  Rank& rank = ranks_.at(static_cast<std::size_t>(number));
  rank.how = command_.plain(how);
  HookLink::Handler handler = [this, &rank](const Fields& message) { on_message(rank, message); };

  const auto standby = std::move(rank.standby);
  const auto refusal = standby               ? standby->release(rank.how, command_, relay)
                       : !rank.hooked        ? "the interpreter did not load our start-up hook, which needs Python 3.8"
                       : why_absent_.empty() ? "the last attempt ended before its standby had started"
                                             : why_absent_;
  if (!refusal) {
    rank.link = standby->take_link();
    rank.link->report_to(std::move(handler));
    rank.standby = standby->take_successor();
    const std::scoped_lock lock(mutex_);
    sessions_.erase(standby->pid());
    return standby->pid();
  }
  if (restarting_) say_once("this restart cannot use the standby: " + *refusal);
  rank.link = std::make_unique<HookLink>(events_, std::move(handler));
  rank.hooked = false;
  how = rank.link->added_to(rank.how, HookLink::Role::rank, command_.own_package);
  return std::nullopt;
}

void Standby::on_ranks_started() {
  for (const Rank& rank : ranks_) rank.link->close_child_end();
}

bool Standby::sets_aside(pid_t session) const {
  const std::scoped_lock lock(mutex_);
  return sessions_.contains(session);
}

void Standby::on_message(Rank& rank, const Fields& message) {
  const std::string& verb = message.front();
  if (verb == "hello") rank.hooked = message.back() == std::to_string(command_.arguments);
  if (verb == "cold") say_once("this restart cannot use the standby: " + message.back());
  if (verb == "cold") rank.standby.reset();  // The successor has the same stale imports.
  if (verb == "unfit") leave_out(rank, message);
  if (verb == "import") rank.imports.add(message);
  if (verb == "import" && rank.standby) rank.standby->send_next_import();
  if (verb == "import" || verb == "busy") not_before_ = std::max(not_before_, Clock::now() + delay_after_import);
}

void Standby::leave_out(Rank& rank, const Fields& unfit) {
  if (unfit.size() < 3) return;
  say_once(fmt::format("--standby leaves out {}: {}", unfit[1], unfit[2]));
  rank.imports.leave_out(unfit[1], {unfit.begin() + 3, unfit.end()});
}

void Standby::on_tick() try {
  if (Clock::now() < not_before_ || !memory_budget_) return;
  for (Rank& rank : ranks_) {
    if (rank.standby) rank.standby->refresh_successor();
    if (rank.standby || !rank.hooked) continue;
    if (rank.imports.left_out() > max_left_out) {
      why_absent_ = "too many libraries cannot be imported ahead of time";
    } else if (std::cmp_less_equal(*memory_budget_, max_standby_memory_ * ranks_.size())) {
      why_absent_ = no_memory;
    } else {
      start_standby(rank);
    }
  }
} catch (const std::exception& error) {
  give_up(fmt::format("the standby could not start ({})", error.what()));
}

void Standby::start_standby(Rank& rank) {
  if (!dev_null_) dev_null_ = open_null();
  Spawn like = rank.how;
  if (like.streams[0] != STDIN_FILENO) like.streams[0] = dev_null_.get();
  const auto on_unfit = [this, &rank](const Fields& message) {
    leave_out(rank, message);
    rank.standby.reset();
  };
  const auto on_successor = [this](pid_t pid) {
    const std::scoped_lock lock(mutex_);
    sessions_.insert(pid);
  };
  // The lock is held across the fork, so that no scan of the pool's processes takes the standby for a rank.
  const std::scoped_lock lock(mutex_);
  std::erase_if(sessions_, is_gone);
  rank.standby = std::make_unique<StandbyProcess>(
      std::move(like), StandbyProcess::Setup{events_, console_, command_, rank.imports, on_unfit, on_successor});
  sessions_.insert(rank.standby->pid());
  why_absent_.clear();
}

void Standby::give_up(const std::string& why) {
  for (Rank& rank : ranks_) rank.standby.reset();
  why_absent_ = why;
  not_before_ = Clock::now() + std::exchange(retry_delay_, std::min(2 * retry_delay_, max_retry_delay));
}

std::uint64_t Standby::memory() {
  std::uint64_t held = 0;
  for (Rank& rank : ranks_) {
    const std::uint64_t memory = rank.standby ? rank.standby->memory() : 0;
    held += memory;
    max_standby_memory_ = std::max(max_standby_memory_, memory);
  }
  return held;
}

void Standby::kill_for_memory() {
  const std::scoped_lock lock(mutex_);
  killed_for_memory_ = true;
  for (const pid_t group : sessions_) ::kill(-group, SIGKILL);
}

void Standby::yield_memory() {
  say_once("giving up the standby, since memory is short");
  give_up(no_memory);
}

void Standby::on_reaped(pid_t pid, policies::Ending ending) {
  const auto had_it = [&](const Rank& rank) { return rank.standby && rank.standby->has(pid); };
  if (killed_for_memory_.exchange(false)) yield_memory();
  if (std::ranges::any_of(ranks_, had_it)) {
    if (ending.signal == SIGKILL) external_kills_.push_back(Clock::now());
    give_up("the standby " + ending_in_words(ending));
  }
  const std::scoped_lock lock(mutex_);
  std::erase_if(sessions_, is_gone);
}

void Standby::discount(policies::Evidence& evidence) const {
  const auto take_out = [this](auto& count, Duration window) {
    for (const Time killed : external_kills_) count -= count > 0 && Clock::now() - killed < window ? 1 : 0;
  };
  take_out(evidence.memory.cgroup_oom_kills, PoolWatch::cgroup_window);
  take_out(evidence.memory.system_oom_kills, PoolWatch::system_window);
}

}  // namespace supervise::supervisor
