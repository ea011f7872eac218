#include "checkpoint/cuda/driver.h"

#include <cstdio>
#include <string>

#include "checkpoint/io/shared_library.h"

namespace supervise::checkpoint::cuda {

Driver& Driver::get() {
  // Never destroyed: a slot may be released while the process exits.
  static auto* const driver = new Driver;
  return *driver;
}

Driver::Driver() {
  SharedLibrary library("libcuda.so.1");
  Result (*initialise)(unsigned) = nullptr;
  library.bind("cuInit", initialise);
  library.bind("cuGetErrorString", error_string_);
  library.bind("cuDeviceGet", get_device_);
  library.bind("cuDevicePrimaryCtxRetain", retain_context_);
  library.bind("cuCtxPushCurrent_v2", push_context);
  library.bind("cuCtxPopCurrent_v2", pop_context);
  library.bind("cuMemcpyDtoHAsync_v2", copy_to_host);
  library.bind("cuMemcpyHtoDAsync_v2", copy_to_device);
  library.bind("cuStreamSynchronize", synchronize);
  library.bind("cuLaunchHostFunc", launch_on_host);
  library.bind("cuMemHostRegister_v2", register_host);
  library.bind("cuMemHostUnregister", unregister_host);
  library.bind("cuStreamCreate", create_stream);
  library.bind("cuThreadExchangeStreamCaptureMode", exchange_capture_mode);
  library.bind("cuMemAlloc_v2", allocate);
  library.bind("cuMemsetD8Async", set_bytes);
  library.bind("cuModuleLoadData", load_module);
  library.bind("cuModuleGetFunction", find_kernel);
  library.bind("cuLaunchKernel", launch);
  if (!library.complete()) throw std::runtime_error("a tensor is in GPU memory, but libcuda.so.1 cannot be loaded");
  check(initialise(0));
}

void Driver::check(Result result) const {
  if (result == 0) return;
  const char* text = nullptr;
  error_string_(result, &text);
  throw std::runtime_error("CUDA error: " + (text != nullptr ? std::string(text) : std::to_string(result)));
}

void warn_of_slowdown(const char* consequence, const std::exception& cause) {
  std::fprintf(stderr, "supervise: warning: %s (%s)\n", consequence, cause.what());
}

Handle Driver::primary_context(int ordinal) {
  const std::scoped_lock lock(mutex_);
  Handle& context = contexts_[ordinal];
  if (int device = 0; context == nullptr) {
    check(get_device_(&device, ordinal));
    check(retain_context_(&context, device));
  }
  return context;
}

}  // namespace supervise::checkpoint::cuda
