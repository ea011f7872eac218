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

Duration cpu_time() {
  timespec time{};
  ::clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

/// Returns the container's CPU quota in cores, from cgroup v2 or v1.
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

int local_ranks(int ranks) {
  return std::clamp(parse_integer<int>(environment("LOCAL_WORLD_SIZE").value_or("")).value_or(ranks), 1, ranks);
}

void CoreUse::restart() {
  start_ = Clock::now();
  cpu_time_at_start_ = cpu_time();
}

double CoreUse::busy() const {
  const Seconds used = cpu_time() - cpu_time_at_start_;
  const double cores_used = local_ranks_ * used / std::max(Clock::now() - start_, Duration(1));
  return std::clamp(cores_used / usable_cores(), 0.0, 1.0);
}

}  // namespace supervise::supervisor
