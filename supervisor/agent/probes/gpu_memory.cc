#include "supervisor/agent/probes/gpu_memory.h"

#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <map>
#include <span>
#include <utility>

#include "checkpoint/io/shared_library.h"
#include "supervisor/base/system.h"

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;

/// NVML's nvmlProcessInfo_v2_t.
struct GpuProcess {
  unsigned pid = 0;
  std::uint64_t memory = 0;
  std::array<unsigned, 2> instance{};
};

class Nvml {
 public:
  Nvml() {
    SharedLibrary library("libnvidia-ml.so.1");
    int (*initialise)() = nullptr;
    library.bind("nvmlInit_v2", initialise);
    library.bind("nvmlShutdown", shut_down_);
    library.bind("nvmlDeviceGetCount_v2", count_devices_);
    library.bind("nvmlDeviceGetHandleByIndex_v2", get_device_);
    library.bind("nvmlDeviceGetComputeRunningProcesses_v2", list_processes_);
    ready_ = library.complete() && initialise() == 0;
  }
  Nvml(const Nvml&) = delete;
  Nvml& operator=(const Nvml&) = delete;
  ~Nvml() {
    if (ready_) shut_down_();
  }

  /// The GPU memory of each process that does not exist, by pid.
  [[nodiscard]] std::map<pid_t, std::uint64_t> held_by_the_dead() const {
    std::map<pid_t, std::uint64_t> held;
    unsigned devices = 0;
    if (!ready_ || count_devices_(&devices) != 0) return held;
    for (unsigned index = 0; index < devices; ++index) {
      void* device = nullptr;
      std::array<GpuProcess, 256> processes;
      unsigned count = processes.size();
      if (get_device_(index, &device) != 0 || list_processes_(device, &count, processes.data()) != 0) continue;
      for (const GpuProcess& process : std::span(processes).first(count)) {
        if (process.pid > 0 && ::kill(static_cast<pid_t>(process.pid), 0) != 0 && errno == ESRCH)
          held[static_cast<pid_t>(process.pid)] += process.memory;
      }
    }
    return held;
  }

 private:
  int (*shut_down_)() = nullptr;
  int (*count_devices_)(unsigned*) = nullptr;
  int (*get_device_)(unsigned, void**) = nullptr;
  int (*list_processes_)(void*, unsigned*, GpuProcess*) = nullptr;
  bool ready_ = false;
};

bool sees_every_process() {
  constexpr ino_t first_pid_namespace = 0xEFFFFFFC;
  struct stat status{};
  return ::stat("/proc/self/ns/pid", &status) == 0 && status.st_ino == first_pid_namespace;
}

}  // namespace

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
    for (const auto& [pid, memory] : nvml.held_by_the_dead()) {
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
