#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "checkpoint/slot/slot.h"

namespace supervise::supervisor {

/// A rank's two slots. The link's thread prepares and releases them while the training thread fills them.
class RankSlots {
 public:
  RankSlots() = default;
  RankSlots(const RankSlots&) = delete;
  RankSlots& operator=(const RankSlots&) = delete;
  ~RankSlots();

  /// Both work on a thread of their own, in the order of the calls, and return at once.
  void prepare(int index, std::uint64_t bytes, std::optional<int> cuda_device);
  void release();

  /// A slot of at least this size. It waits for one that is being prepared. Throws std::system_error.
  std::shared_ptr<checkpoint::Slot> get(int index, std::uint64_t bytes, std::optional<int> cuda_device);

 private:
  struct Entry {
    std::mutex mutex;
    std::shared_ptr<checkpoint::Slot> slot;
  };

  void in_background(std::function<void()> work);

  std::array<Entry, 2> entries_;
  std::thread latest_;
};

}  // namespace supervise::supervisor
