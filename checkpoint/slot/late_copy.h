#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "checkpoint/state/capture.h"

namespace supervise::checkpoint {

/// The part of a snapshot that is copied while the trainer runs on. It trusts no promise that the memory stays as it
/// is: it takes on only memory of which it can tell afterwards whether it did.
///
/// Slot::begin_fill() calls adopt() and begin(). Then another thread calls read(), and then changed().
class LateCopy {
 public:
  /// Of a value's bytes.
  struct Range {
    std::uint64_t begin = 0;
    std::uint64_t end = 0;
  };

  /// For the GPU's tensors if the capture has any, and otherwise for the host's. Null if neither can be done here.
  /// It leaves out the values whose labels are in `restless`.
  static std::unique_ptr<LateCopy> create(const Capture& capture, const std::set<std::string>& restless);

  LateCopy(const LateCopy&) = delete;
  LateCopy& operator=(const LateCopy&) = delete;
  virtual ~LateCopy() = default;

  /// Returns the range that it will copy. `to` is the place of the whole value.
  Range adopt(const Catalog& catalog, const Value& value, const Strided& memory, std::byte* to);
  [[nodiscard]] bool empty() const { return items_.empty(); }
  virtual void begin() {}

  /// Returns when the trainer's memory is no longer needed. Throws std::runtime_error if a GPU fails.
  virtual void read() = 0;
  /// Takes work off read(), if there is any to share. Any thread may call it, at any time after begin().
  virtual void help() {}
  /// The labels of the values whose copies cannot be trusted to be as they were at begin().
  [[nodiscard]] std::vector<std::string> changed() const;

 protected:
  struct Item {
    std::string label;
    Bytes from;
    std::byte* to = nullptr;
  };

  explicit LateCopy(std::set<std::string> restless) : restless_(std::move(restless)) {}
  [[nodiscard]] const std::vector<Item>& items() const { return items_; }

 private:
  /// The part of `bytes` whose changes it can notice, from now on.
  virtual Bytes guard(const Strided& memory, Bytes bytes) = 0;
  [[nodiscard]] virtual bool is_intact(std::size_t item) const = 0;

  std::set<std::string> restless_;
  std::vector<Item> items_;
};

}  // namespace supervise::checkpoint
