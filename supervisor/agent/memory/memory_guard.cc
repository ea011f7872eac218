#include "supervisor/agent/memory/memory_guard.h"

#include <fmt/format.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "policies/diagnosis/wording.h"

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

std::string describe_kill(const Room& room) {
  const char* limit = room.throttles    ? "under the cgroup's memory.high"
                      : room.of_machine ? "on the machine"
                                        : "under the cgroup's limit";
  return fmt::format("supervise ended the trainer before the kernel {}: memory was still climbing, with {} left {}",
                     room.throttles ? "would have stalled it" : "could", policies::size_in_words(room.left), limit);
}

}  // namespace

MemoryGuard::MemoryGuard(const KernelMemory& kernel, MemoryPressure::Limits limits, std::vector<pid_t> pids,
                         Listener listener)
    : kernel_(kernel),
      listener_(std::move(listener)),
      pressure_(limits),
      pids_(std::move(pids)),
      thread_(start_thread([this] { run(); })) {}

MemoryGuard::~MemoryGuard() {
  stand_down();
  thread_.join();
}

void MemoryGuard::stand_down() {
  const std::scoped_lock lock(mutex_);
  on_duty_ = false;
  woken_.notify_one();
}

void MemoryGuard::on_reading(PoolReading& reading, const PoolLoad& load) {
  reading.sample.headroom = pressure_.headroom(reading, load.standbys);
  const std::vector<Relief> reliefs = pressure_.on_reading(reading, load, Clock::now());
  const std::scoped_lock lock(mutex_);
  pids_.swap(reading.pids);
  pool_memory_ = reading.sample.memory;
  standby_memory_ = load.standbys;
  if (!on_duty_) return;
  for (const Relief relief : reliefs) {
    if (relief == Relief::kill_pool) killed_over_limit_ = reading.largest_rank;
    carry_out(relief);
  }
}

void MemoryGuard::carry_out(Relief relief) {
  if (relief == Relief::drop_standbys) standby_memory_ = 0;
  if (relief == Relief::kill_pool) {
    on_duty_ = false;
    for (const pid_t pid : pids_) ::kill(pid, SIGKILL);
  }
  listener_.on_relief(relief);
}

bool MemoryGuard::has_killed() const {
  const std::scoped_lock lock(mutex_);
  return killed_at_ || killed_over_limit_;
}

void MemoryGuard::explain(policies::Evidence& evidence, const SlotUsage& slots) const {
  const std::scoped_lock lock(mutex_);
  if (killed_at_) evidence.finding = {Cause::host_memory, std::nullopt, describe_kill(*killed_at_)};
  if (killed_over_limit_)
    evidence.finding = {Cause::host_memory, killed_over_limit_, "the job went over --memory-limit"};
  // The kernel counts slots against the pool, but --memory-limit does not.
  if (!killed_over_limit_) evidence.memory.slots = slots.total();
}

void MemoryGuard::run() {
  ask_for_prompt_wakeups();
  // Near the limit the kernel evicts code, so what the kill needs is bound now.
  ::kill(::getpid(), 0);
  std::uint64_t left_when_told = 0;
  for (;;) {
    const auto room = kernel_.read().nearest;
    std::unique_lock lock(mutex_);
    if (!on_duty_) return;
    if (room) {
      if (const auto relief = pressure_.on_room(*room, pool_memory_, standby_memory_, Clock::now())) {
        if (relief == Relief::kill_pool) killed_at_ = room;
        carry_out(*relief);
      }
      const bool halved = room->left < left_when_told / 2;
      if (halved || room->left > left_when_told) left_when_told = room->left;
      if (halved) listener_.on_shrinking();
    }
    woken_.wait_for(lock, room ? pressure_.pause() : std::chrono::seconds(1), [this] { return !on_duty_; });
  }
}

}  // namespace supervise::supervisor
