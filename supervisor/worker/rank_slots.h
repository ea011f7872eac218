#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>

#include "checkpoint/slot/slot.h"
#include "supervisor/worker/serial_work.h"

namespace supervise::supervisor {

/// A rank's two slots. The link's thread prepares and releases them while the training thread fills them.
class RankSlots {
 public:
  /// Both work on a thread of their own, in the order of the calls, and return at once.
  void prepare(int index, std::uint64_t bytes, std::optional<int> cuda_device);
  void release();

  /// A slot of at least this size. It waits for one that is being prepared. Throws std::system_error.
  std::shared_ptr<checkpoint::Slot> get(int index, std::uint64_t bytes, std::optional<int> cuda_device);
  /// The same, but a new one if an overlapped snapshot is still writing to it.
  std::shared_ptr<checkpoint::Slot> get_unshared(int index, std::uint64_t bytes);

 private:
  struct Entry {
    std::mutex mutex;
    std::shared_ptr<checkpoint::Slot> slot;
  };

  std::array<Entry, 2> entries_;
  SerialWork background_;
};

}  // namespace supervise::supervisor
