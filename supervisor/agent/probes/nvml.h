#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "supervisor/protocol/measurements.h"

namespace supervise::supervisor {

/// NVIDIA's management library, loaded at run time. Without it there are no devices.
class Nvml {
 public:
  struct Device {
    std::optional<GpuUsage> usage;
    std::map<pid_t, std::uint64_t> processes;  ///< With the memory that each holds.
  };

  Nvml();
  Nvml(const Nvml&) = delete;
  Nvml& operator=(const Nvml&) = delete;
  ~Nvml();

  [[nodiscard]] bool is_ready() const { return ready_; }
  [[nodiscard]] std::vector<Device> devices() const;

 private:
  struct Process;
  struct Memory;

  int (*shut_down_)() = nullptr;
  int (*count_devices_)(unsigned*) = nullptr;
  int (*get_device_)(unsigned, void**) = nullptr;
  int (*list_processes_)(void*, unsigned*, Process*) = nullptr;
  int (*get_memory_)(void*, Memory*) = nullptr;
  bool ready_ = false;
};

}  // namespace supervise::supervisor
