// An NVML with one device, on which a dead process holds memory that goes a little with each look. The file `gpu-free`
// appears when none is left. While a file `gpu-holder` exists, the process that it names holds memory instead, and each
// look adds a byte to `gpu-looks`.
#include <cstdint>
#include <fstream>
#include <initializer_list>
#include <limits>

namespace {

struct Process {
  unsigned pid;
  std::uint64_t memory;
};

std::uint64_t held = 20;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

int nvmlInit_v2() { return 0; }
int nvmlShutdown() { return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned /*index*/, void** /*device*/) { return 0; }

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = 1;
  return 0;
}

int nvmlDeviceGetMemoryInfo(void* /*device*/, std::uint64_t* total_free_and_used) {
  for (const std::uint64_t gib : {80, 20, 60}) *total_free_and_used++ = gib << 30;
  return 0;
}

int nvmlDeviceGetComputeRunningProcesses_v2(void* /*device*/, unsigned* count, Process* processes) {
  if (unsigned holder = 0; std::ifstream("gpu-holder") >> holder) {
    std::ofstream("gpu-looks", std::ios::app).put('.');
    *count = 1;
    *processes = {holder, 1};
    return 0;
  }
  *count = held > 0 ? 1 : 0;
  *processes = {std::numeric_limits<int>::max(), held};
  if (held > 0) {
    --held;
  } else {
    std::ofstream("gpu-free").put('\n');
  }
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)
