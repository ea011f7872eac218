#include "supervisor/agent/probes/memory_guard.h"

#include <fmt/format.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "policies/diagnosis/wording.h"
#include "supervisor/agent/probes/climb.h"

namespace supervise::supervisor {
namespace {

/// Since Linux 6.12, a thread that asks for short time slices gets a busy core sooner. That needs no privilege.
void ask_for_prompt_wakeups() {
  // The first version of the kernel's struct sched_attr, which older headers lack.
  struct {
    std::uint32_t size = 48;
    std::uint32_t policy = SCHED_OTHER;
    std::uint64_t flags = 0;
    std::int32_t nice = ::getpriority(PRIO_PROCESS, 0);
    std::uint32_t priority = 0;
    std::uint64_t slice_ns = 100'000;
    std::array<std::uint64_t, 2> deadline{};
  } attributes;
  if (::sched_getscheduler(0) == SCHED_OTHER) ::syscall(SYS_sched_setattr, 0, &attributes, 0);
}

}  // namespace

MemoryGuard::MemoryGuard(const KernelMemory& kernel, Targets targets, Listener listener, bool may_kill)
    : kernel_(kernel),
      listener_(std::move(listener)),
      may_kill_(may_kill),
      targets_(std::move(targets)),
      thread_(start_thread([this] { run(); })) {}

void MemoryGuard::aim_at(Targets targets) {
  const std::scoped_lock lock(mutex_);
  std::swap(targets_, targets);
}

void MemoryGuard::stand_down() {
  const std::scoped_lock lock(mutex_);
  on_duty_ = false;
  woken_.notify_one();
}

void MemoryGuard::stop() {
  stand_down();
  if (thread_.joinable()) thread_.join();
}

std::optional<std::string> MemoryGuard::verdict() const {
  const std::scoped_lock lock(mutex_);
  if (!killed_at_) return std::nullopt;
  if (killed_at_->throttles) {
    return fmt::format(
        "supervise ended the pool before the kernel would have stalled it: memory was still climbing, "
        "with {} left under the cgroup's memory.high",
        policies::size_in_words(killed_at_->left));
  }
  return fmt::format("supervise ended the pool before the kernel could: memory was still climbing, with {} left {}",
                     policies::size_in_words(killed_at_->left),
                     killed_at_->of_machine ? "on the machine" : "under the cgroup's limit");
}

bool MemoryGuard::kill_if_to_blame(const Room& room) {
  const std::scoped_lock lock(mutex_);
  // Where others hold most of the memory, the kernel may well choose one of them, and we would live to see it.
  if (!on_duty_ || (!room.kills_all && targets_.memory < room.limit / 2)) return false;
  for (const pid_t pid : targets_.pids) ::kill(pid, SIGKILL);
  killed_at_ = room;
  return true;
}

void MemoryGuard::run() {
  ask_for_prompt_wakeups();
  // Near the limit the kernel evicts code, so what the kill needs is bound now.
  ::kill(::getpid(), 0);
  Climb climb;
  std::uint64_t left_when_told = 0;
  for (;;) {
    Duration pause = std::chrono::seconds(1);
    if (const auto room = kernel_.read().nearest) {
      if (listener_.on_look) listener_.on_look(*room);
      climb.add(Clock::now(), room->left);
      if (may_kill_ && climb.doomed(room->limit) && kill_if_to_blame(*room)) return listener_.on_kill();
      const bool halved = room->left < left_when_told / 2;
      if (halved || room->left > left_when_told) left_when_told = room->left;
      if (halved) listener_.on_shrinking();
      pause = climb.pause();
    }
    std::unique_lock lock(mutex_);
    if (woken_.wait_for(lock, pause, [this] { return !on_duty_; })) return;
  }
}

}  // namespace supervise::supervisor
