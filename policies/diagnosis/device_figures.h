#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace supervise::policies {

/// Where a device's memory had gone, by the figures in PyTorch's out-of-memory message. All are in bytes.
struct DeviceFigures {
  std::uint64_t requested = 0;
  std::uint64_t capacity = 0;
  std::uint64_t free = 0;
  std::uint64_t unused = 0;          ///< Reserved by PyTorch's allocator, but in no tensor.
  std::uint64_t held_by_others = 0;  ///< Neither free nor this process's. 0 if the message does not show it.

  /// Nothing unless the message gives at least the request, the capacity and what was free.
  static std::optional<DeviceFigures> read(std::string_view message);

  /// Other processes hold a good part of the device, and the request would have fitted without them.
  [[nodiscard]] bool is_crowded() const { return held_by_others >= capacity / 5 && free + held_by_others >= requested; }
  [[nodiscard]] bool is_mostly_taken() const { return is_crowded() && held_by_others > capacity / 2; }
  /// The request would have fitted, had the unused memory been in one piece. A little is always unused.
  [[nodiscard]] bool is_fragmented() const { return unused >= capacity / 20 && free + unused >= requested; }
};

}  // namespace supervise::policies
