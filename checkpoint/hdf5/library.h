// The C interface of HDF5, made safe to call. Only this folder includes it.
#pragma once

#include <mutex>
#include <utility>

#include "checkpoint/hdf5/symbols.h"
#include "supervise/state.h"

namespace supervise::checkpoint::hdf5 {

/// Held around every call. It loads the library, keeps other threads out, error stacks off stderr and plugins unloaded,
/// and then puts the settings back, since the trainer may use HDF5 too.
class Guard {
 public:
  Guard();
  Guard(const Guard&) = delete;
  Guard& operator=(const Guard&) = delete;
  ~Guard();

 private:
  std::lock_guard<std::mutex> lock_;
  H5E_auto2_t printer_ = nullptr;
  void* printer_data_ = nullptr;
  unsigned plugins_ = 0;
};

/// Throws the innermost message of the error stack.
[[noreturn]] void fail();

template <typename Result>
Result check(Result result) {
  if (result < 0) fail();
  return result;
}

/// Owns an identifier of any kind.
class Handle {
 public:
  Handle() = default;
  explicit Handle(hid_t id) : id_(check(id)) {}
  Handle(Handle&& other) noexcept : id_(other.release()) {}
  Handle& operator=(Handle&& other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }
  ~Handle() {
    if (id_ >= 0) H5Idec_ref(id_);
  }

  operator hid_t() const { return id_; }
  hid_t release() { return std::exchange(id_, H5I_INVALID_HID); }

 private:
  hid_t id_ = H5I_INVALID_HID;
};

/// The type that h5py reads as `dtype`. bfloat16 reads as float32, and the 8-bit floats as their bits.
Handle make_type(DType dtype);

}  // namespace supervise::checkpoint::hdf5
