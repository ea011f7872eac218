#include "supervisor/worker/core_use.h"

#include <sched.h>

#include <algorithm>
#include <ctime>
#include <sstream>

#include "checkpoint/io/cores.h"
#include "supervisor/base/numbers.h"
#include "supervisor/base/units.h"

namespace supervise::supervisor {
namespace {

Duration work_by(clockid_t clock) {
  timespec time{};
  ::clock_gettime(clock, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

/// A container's quota, in cores.
std::optional<double> read_quota() {
  const auto text = [](const char* path) { return read_tail(path, 64).value_or(""); };
  std::istringstream limit(text("/sys/fs/cgroup/cpu.max") + text("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") +
                           text("/sys/fs/cgroup/cpu/cpu.cfs_period_us"));
  double allowed = 0;
  double period = 0;
  return limit >> allowed >> period && allowed > 0 && period > 0 ? std::optional(allowed / period) : std::nullopt;
}

double usable_cores() {
  static const std::optional<double> quota = read_quota();
  const double cores = allowed_cores().value_or(CPU_SETSIZE);
  return std::min(cores, quota.value_or(cores));
}

}  // namespace

CoreUse::CoreUse(int ranks)
    : peers_(std::clamp(parse_integer(environment("LOCAL_WORLD_SIZE").value_or("")).value_or(ranks), 1, ranks)) {
  restart();
}

void CoreUse::restart() {
  start_ = Clock::now();
  work_at_start_ = work_by(CLOCK_PROCESS_CPUTIME_ID);
}

CoreUse::Reading CoreUse::read() const {
  const Seconds work = work_by(CLOCK_PROCESS_CPUTIME_ID) - work_at_start_;
  const double cores = usable_cores();
  const double used = std::clamp(peers_ * work / std::max(Clock::now() - start_, Duration(1)), 0.0, cores);
  return {used / cores, cores - used};
}

Duration work_of_this_thread() { return work_by(CLOCK_THREAD_CPUTIME_ID); }

}  // namespace supervise::supervisor
