#include "supervisor/agent/probes/gpu_memory.h"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <map>
#include <utility>

#include "supervisor/base/system.h"

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;

/// The GPU memory of each process that does not exist, by pid.
std::map<pid_t, std::uint64_t> held_by_the_dead(const Nvml& nvml) {
  std::map<pid_t, std::uint64_t> held;
  for (const Nvml::Device& device : nvml.devices()) {
    for (const auto& [pid, memory] : device.processes) {
      if (pid > 0 && ::kill(pid, 0) != 0 && errno == ESRCH) held[pid] += memory;
    }
  }
  return held;
}

bool sees_every_process() {
  constexpr ino_t first_pid_namespace = 0xEFFFFFFC;
  struct stat status{};
  return ::stat("/proc/self/ns/pid", &status) == 0 && status.st_ino == first_pid_namespace;
}

}  // namespace

std::optional<GpuUsage> fullest_gpu(const Nvml& nvml, const std::set<pid_t>& pool) {
  std::optional<GpuUsage> fullest;
  for (const auto& [usage, processes] : nvml.devices()) {
    // The driver gives the host's ids, which mean nothing in a container. But that sees only its own GPUs.
    const auto is_ours = [&](const auto& entry) { return pool.contains(entry.first) || !sees_every_process(); };
    if (usage && std::ranges::any_of(processes, is_ours) && (!fullest || usage->free() < fullest->free()))
      fullest = usage;
  }
  return fullest;
}

bool GpuMemory::wait_for_release() {
  const auto ours = std::exchange(ended_, std::nullopt);
  if (!ours) return true;
  const Nvml nvml;
  // Any other process may be ours all the same: one that lived too briefly to be seen or, since the driver gives the
  // host's ids, any process of a container. It is waited for only while its memory is on its way out.
  const Duration patience = sees_every_process() && !ours->empty() ? Duration(100ms) : Duration(2s);
  struct Holder {
    std::uint64_t memory;
    Time last_release;
  };
  std::map<pid_t, Holder> others;
  for (const Time deadline = Clock::now() + 60s;; std::this_thread::sleep_for(20ms)) {
    const Time now = Clock::now();
    bool ours_hold = false;
    bool others_release = false;
    for (const auto& [pid, memory] : held_by_the_dead(nvml)) {
      ours_hold |= ours->contains(pid);
      if (ours->contains(pid) || strangers_.contains(pid)) continue;
      Holder& holder = others.try_emplace(pid, Holder{memory, now}).first->second;
      if (memory < holder.memory) holder = {memory, now};
      // Only a live process takes more.
      if (memory > holder.memory || now - holder.last_release > patience) strangers_.insert(pid);
      others_release |= !strangers_.contains(pid);
    }
    if ((!ours_hold && !others_release) || now > deadline) return !ours_hold;
  }
}

}  // namespace supervise::supervisor
