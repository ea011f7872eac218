#include "tests/cuda/fake_cuda.h"

#include <algorithm>
#include <condition_variable>
#include <cstdint>
#include <cstring>
#include <list>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace {

constexpr std::uint64_t device_bit = std::uint64_t{1} << 62;
constexpr int invalid_value = 1;
constexpr int invalid_context = 201;
constexpr int relaxed_capture = 2;

std::mutex mutex;
std::map<void*, std::vector<std::function<void()>>> queued;
std::map<const char*, std::size_t> pinned;
std::vector<char> contexts(2);
thread_local std::vector<void*> current;
thread_local int capture_mode = 0;
std::list<char> side_streams;
std::list<std::vector<char>> allocations;
bool side_streams_paused = false;
std::condition_variable side_streams_resumed;
int pinning_result = 0;
int waiting_result = 0;

bool in_context() { return !current.empty() && current.back() == &contexts[1]; }

// NOLINTNEXTLINE(performance-no-int-to-ptr)
void* host_address(std::uint64_t address) { return reinterpret_cast<void*>(address ^ device_bit); }

void drain(void* stream) {
  for (const auto& work : std::exchange(queued[stream], {})) work();
}

bool is_side_stream(const void* stream) {
  return std::ranges::any_of(side_streams, [&](const char& one) { return &one == stream; });
}

bool is_pinned(const void* memory, std::size_t size) {
  const auto* begin = static_cast<const char*>(memory);
  return std::ranges::any_of(
      pinned, [&](const auto& range) { return range.first <= begin && begin + size <= range.first + range.second; });
}

}  // namespace

namespace fake_cuda {

void* device_address(float* values) { return host_address(reinterpret_cast<std::uintptr_t>(values)); }
void launch(void* stream, std::function<void()> kernel) { queued[stream].push_back(std::move(kernel)); }

void run(void* stream) { drain(stream); }

void pause_side_streams(bool paused) {
  const std::scoped_lock lock(mutex);
  side_streams_paused = paused;
  side_streams_resumed.notify_all();
}

bool has_default_capture_mode() { return capture_mode == 0; }

Counts& counts() {
  static Counts all;
  return all;
}

void fail_with(int pinning, int waiting) {
  pinning_result = pinning;
  waiting_result = waiting;
}

}  // namespace fake_cuda

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

int cuInit(unsigned /*flags*/) { return 0; }

int cuDeviceGetCount(int* count) {
  *count = 3;
  return 0;
}

int cuGetErrorString(int error, const char** text) {
  *text = error == invalid_context ? "invalid device context" : "an illegal memory access was encountered";
  return 0;
}

int cuDeviceGet(int* device, int ordinal) {
  *device = ordinal;
  return 0;
}

int cuDevicePrimaryCtxRetain(void** context, int device) {
  *context = &contexts.at(static_cast<std::size_t>(device));
  return 0;
}

int cuCtxPushCurrent_v2(void* context) {
  current.push_back(context);
  return 0;
}

int cuCtxPopCurrent_v2(void** context) {
  *context = current.back();
  current.pop_back();
  return 0;
}

int cuMemcpyDtoHAsync_v2(void* to, std::uint64_t from, std::size_t size, void* stream) {
  const std::scoped_lock lock(mutex);
  if (!in_context()) return invalid_context;
  (is_pinned(to, size) ? fake_cuda::counts().bytes_to_pinned : fake_cuda::counts().bytes_to_pageable) += size;
  if (is_side_stream(stream)) fake_cuda::counts().bytes_on_side_streams += size;
  fake_cuda::launch(stream, [=] { std::memcpy(to, host_address(from), size); });
  return 0;
}

int cuMemcpyHtoDAsync_v2(std::uint64_t to, const void* from, std::size_t size, void* stream) {
  const std::scoped_lock lock(mutex);
  if (!in_context()) return invalid_context;
  if (is_pinned(from, size)) fake_cuda::counts().bytes_from_pinned += size;
  fake_cuda::launch(stream, [=] { std::memcpy(host_address(to), from, size); });
  return 0;
}

int cuStreamSynchronize(void* stream) {
  std::unique_lock lock(mutex);
  if (!in_context()) return invalid_context;
  // The trainer could be capturing a graph.
  if (is_side_stream(stream) && capture_mode != relaxed_capture) return invalid_value;
  side_streams_resumed.wait(lock, [&] { return !side_streams_paused || !is_side_stream(stream); });
  ++fake_cuda::counts().waits;
  drain(stream);
  return waiting_result;
}

int cuLaunchHostFunc(void* stream, void (*action)(void*), void* context) {
  const std::scoped_lock lock(mutex);
  if (!in_context()) return invalid_context;
  fake_cuda::launch(stream, [=] { action(context); });
  return 0;
}

int cuStreamCreate(void** stream, unsigned flags) {
  if (!in_context()) return invalid_context;
  *stream = &side_streams.emplace_back();
  // Any other kind would take turns with the default stream.
  return flags == 1 ? 0 : invalid_value;
}

int cuThreadExchangeStreamCaptureMode(int* mode) {
  std::swap(*mode, capture_mode);
  return 0;
}

int cuMemAlloc_v2(std::uint64_t* address, std::size_t size) {
  if (!in_context()) return invalid_context;
  *address = reinterpret_cast<std::uintptr_t>(allocations.emplace_back(size, 'x').data()) ^ device_bit;
  return 0;
}

int cuMemsetD8Async(std::uint64_t address, unsigned char value, std::size_t size, void* stream) {
  const std::scoped_lock lock(mutex);
  if (!in_context()) return invalid_context;
  fake_cuda::launch(stream, [=] { std::memset(host_address(address), value, size); });
  return 0;
}

int cuModuleLoadData(void** module, const void* source) {
  *module = const_cast<void*>(source);
  return in_context() ? 0 : invalid_context;
}

int cuModuleGetFunction(void** kernel, void* module, const char* name) {
  *kernel = module;
  const std::string_view source = static_cast<const char*>(module);
  return source.find(std::string(".entry ") + name + '(') == source.npos ? invalid_value : 0;
}

/// The product's only kernel is the checksum. This is what its PTX says.
int cuLaunchKernel(void* /*kernel*/, unsigned blocks, unsigned /*y*/, unsigned /*z*/, unsigned threads, unsigned /*y*/,
                   unsigned /*z*/, unsigned /*shared*/, void* stream, void** arguments, void** /*extra*/) {
  const std::scoped_lock lock(mutex);
  if (!in_context()) return invalid_context;
  if (blocks == 0 || threads == 0 || threads % 32 != 0) return invalid_value;
  ++fake_cuda::counts().checksums;
  const auto argument = [&](int index) { return *static_cast<std::uint64_t*>(arguments[index]); };
  fake_cuda::launch(stream, [words = argument(0), count = argument(1), sum = argument(2)] {
    for (std::uint64_t index = 0; index < count; ++index) {
      std::uint32_t word = 0;
      std::memcpy(&word, host_address(words + 4 * index), 4);
      auto weight = static_cast<std::uint32_t>(index * 0x9E3779B1);
      weight = (weight ^ weight >> 15) | 1;
      *static_cast<std::uint64_t*>(host_address(sum)) += std::uint64_t{word} * weight;
    }
  });
  return 0;
}

int cuMemHostRegister_v2(void* memory, std::size_t size, unsigned /*flags*/) {
  const std::scoped_lock lock(mutex);
  if (!in_context()) return invalid_context;
  if (capture_mode != relaxed_capture) return invalid_value;
  if (pinning_result == 0) pinned[static_cast<const char*>(memory)] = size;
  fake_cuda::counts().pinned_now = pinned.size();
  return pinning_result;
}

int cuMemHostUnregister(void* memory) {
  const std::scoped_lock lock(mutex);
  if (capture_mode != relaxed_capture) return invalid_value;
  pinned.erase(static_cast<const char*>(memory));
  fake_cuda::counts().pinned_now = pinned.size();
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)
