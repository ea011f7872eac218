// The CUDA driver's functions, loaded when first needed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <stdexcept>

namespace supervise::checkpoint::cuda {

using Result = int;
using Handle = void*;
using DeviceAddress = std::uint64_t;

constexpr int relaxed_capture_mode = 2;

class Driver {
 public:
  /// Throws std::runtime_error if there is none.
  static Driver& get();

  /// Throws a failure as a std::runtime_error.
  void check(Result result) const;
  Handle primary_context(int ordinal);

  Result (*push_context)(Handle) = nullptr;
  Result (*pop_context)(Handle*) = nullptr;
  Result (*copy_to_host)(void*, DeviceAddress, std::size_t, Handle) = nullptr;
  Result (*copy_to_device)(DeviceAddress, const void*, std::size_t, Handle) = nullptr;
  Result (*synchronize)(Handle) = nullptr;
  Result (*launch_on_host)(Handle, void (*)(void*), void*) = nullptr;
  Result (*register_host)(void*, std::size_t, unsigned) = nullptr;
  Result (*unregister_host)(void*) = nullptr;
  Result (*create_stream)(Handle*, unsigned) = nullptr;
  Result (*exchange_capture_mode)(int*) = nullptr;
  Result (*allocate)(DeviceAddress*, std::size_t) = nullptr;
  Result (*set_bytes)(DeviceAddress, unsigned char, std::size_t, Handle) = nullptr;
  Result (*load_module)(Handle*, const void*) = nullptr;
  Result (*find_kernel)(Handle*, Handle, const char*) = nullptr;
  /// The kernel, the grid's and the block's three extents, shared memory, the stream, the arguments and the extras.
  Result (*launch)(Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle, void**,
                   void**) = nullptr;

 private:
  Driver();

  Result (*error_string_)(Result, const char**) = nullptr;
  Result (*get_device_)(int*, int) = nullptr;
  Result (*retain_context_)(Handle*, int) = nullptr;
  std::mutex mutex_;
  std::map<int, Handle> contexts_;
};

/// Calls the driver with the device current, and then leaves the thread as it was.
///
/// While the trainer captures a CUDA graph, a call such as pinning or waiting on any other thread ends the capture with
/// an error, unless that thread is in relaxed capture mode.
template <typename Call>
void on_device(int device, const Call& call) {
  Driver& driver = Driver::get();
  driver.check(driver.push_context(driver.primary_context(device)));
  int mode = relaxed_capture_mode;
  driver.exchange_capture_mode(&mode);
  const Result result = call(driver);
  driver.exchange_capture_mode(&mode);
  Handle popped = nullptr;
  driver.pop_context(&popped);
  driver.check(result);
}

/// Like on_device(), but returns false on failure. Destructors use it, since they cannot throw.
template <typename Call>
bool try_on_device(int device, const Call& call) {
  try {
    on_device(device, call);
    return true;
  } catch (const std::runtime_error&) {
    return false;
  }
}

/// Tells the user on stderr of a failure that only costs speed.
void warn_of_slowdown(const char* consequence, const std::exception& cause);

inline DeviceAddress address_of(const std::byte* memory) { return reinterpret_cast<std::uintptr_t>(memory); }

}  // namespace supervise::checkpoint::cuda
