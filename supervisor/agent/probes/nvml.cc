#include "supervisor/agent/probes/nvml.h"

#include <array>
#include <span>

#include "checkpoint/io/shared_library.h"

namespace supervise::supervisor {

/// nvmlProcessInfo_v2_t.
struct Nvml::Process {
  unsigned pid = 0;
  std::uint64_t memory = 0;
  std::array<unsigned, 2> instance{};
};

/// nvmlMemory_t.
struct Nvml::Memory {
  std::uint64_t total = 0;
  std::uint64_t free = 0;
  std::uint64_t used = 0;
};

Nvml::Nvml() {
  SharedLibrary library("libnvidia-ml.so.1");
  int (*initialise)() = nullptr;
  library.bind("nvmlInit_v2", initialise);
  library.bind("nvmlShutdown", shut_down_);
  library.bind("nvmlDeviceGetCount_v2", count_devices_);
  library.bind("nvmlDeviceGetHandleByIndex_v2", get_device_);
  library.bind("nvmlDeviceGetComputeRunningProcesses_v2", list_processes_);
  ready_ = library.complete() && initialise() == 0;
  library.bind("nvmlDeviceGetMemoryInfo", get_memory_);
}

Nvml::~Nvml() {
  if (ready_) shut_down_();
}

std::vector<Nvml::Device> Nvml::devices() const {
  std::vector<Device> all;
  unsigned devices = 0;
  if (!ready_ || count_devices_(&devices) != 0) return all;
  for (unsigned index = 0; index < devices; ++index) {
    void* handle = nullptr;
    std::array<Process, 256> processes;
    unsigned count = processes.size();
    if (get_device_(index, &handle) != 0 || list_processes_(handle, &count, processes.data()) != 0) continue;
    Device& device = all.emplace_back();
    for (const Process& process : std::span(processes).first(count))
      device.processes[static_cast<pid_t>(process.pid)] += process.memory;
    if (Memory memory; get_memory_ != nullptr && get_memory_(handle, &memory) == 0)
      device.usage = {memory.used, memory.total};
  }
  return all;
}

}  // namespace supervise::supervisor
