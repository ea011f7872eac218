#include "supervisor/agent/probes/gpu_watch.h"

#include <mutex>
#include <utility>

#include "supervisor/agent/probes/gpu_memory.h"

namespace supervise::supervisor {

struct GpuWatch::Shared {
  std::mutex mutex;
  std::optional<GpuUsage> usage;
  bool reading = false;
  std::optional<Nvml> nvml;  ///< Only the thread uses it.
};

std::optional<GpuUsage> GpuWatch::read(std::set<pid_t> pool) {
  constexpr Duration period = std::chrono::seconds(2);
  if (!shared_) {
    shared_ = std::make_shared<Shared>();
    next_ = Clock::now() + period;  // No pool has reached its GPU sooner.
  }
  const std::scoped_lock lock(shared_->mutex);
  if (Clock::now() < next_ || std::exchange(shared_->reading, true)) return shared_->usage;
  next_ = Clock::now() + period;
  start_thread([shared = shared_, pool = std::move(pool)] {
    if (!shared->nvml) shared->nvml.emplace();
    const auto usage = fullest_gpu(*shared->nvml, pool);
    const std::scoped_lock again(shared->mutex);
    shared->usage = usage;
    // With no GPU in the machine, there is no need to look again.
    shared->reading = !shared->nvml->is_ready();
  }).detach();
  return shared_->usage;
}

}  // namespace supervise::supervisor
