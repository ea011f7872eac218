#include "checkpoint/cuda/cuda.h"

#include <algorithm>
#include <memory>

#include "checkpoint/cuda/driver.h"

namespace supervise::checkpoint::cuda {

Copies::~Copies() {
  for (const CudaMemory where : streams_)
    try_on_device(where.device, [&](Driver& driver) { return driver.synchronize(where.stream); });
}

void Copies::note(CudaMemory where) {
  const auto same = [&](CudaMemory other) { return other.device == where.device && other.stream == where.stream; };
  if (std::none_of(streams_.begin(), streams_.end(), same)) streams_.push_back(where);
}

void Copies::to_host(CudaMemory where, const std::byte* from, std::span<std::byte> to) {
  note(where);
  on_device(where.device,
            [&](Driver& driver) { return driver.copy_to_host(to.data(), address_of(from), to.size(), where.stream); });
}

void Copies::to_device(CudaMemory where, Bytes from, std::byte* to) {
  note(where);
  on_device(where.device, [&](Driver& driver) {
    return driver.copy_to_device(address_of(to), from.data(), from.size(), where.stream);
  });
}

void Copies::wait() {
  for (; !streams_.empty(); streams_.pop_back()) {
    on_device(streams_.back().device, [&](Driver& driver) { return driver.synchronize(streams_.back().stream); });
  }
}

void when_reached(CudaMemory where, std::function<void()> action) {
  using Action = std::function<void()>;
  const auto run = [](void* given) { (*std::unique_ptr<Action>(static_cast<Action*>(given)))(); };
  auto held = std::make_unique<Action>(std::move(action));
  on_device(where.device, [&](Driver& driver) { return driver.launch_on_host(where.stream, run, held.get()); });
  [[maybe_unused]] const Action* now_the_drivers = held.release();
}

Pinned::Pinned(int device, std::span<std::byte> memory) : device_(device) {
  constexpr unsigned for_every_device = 1;
  const auto pin = [&](Driver& driver) { return driver.register_host(memory.data(), memory.size(), for_every_device); };
  try {
    on_device(device, pin);
    memory_ = memory.data();
  } catch (const std::runtime_error& error) {
    warn_of_slowdown("memory for snapshots cannot be pinned, so copies to and from the GPU are slower", error);
  }
}

Pinned::~Pinned() {
  if (memory_ != nullptr) try_on_device(device_, [&](Driver& driver) { return driver.unregister_host(memory_); });
}

}  // namespace supervise::checkpoint::cuda
