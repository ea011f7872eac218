#include "supervisor/worker/remote_slots.h"

#include <fmt/format.h>

#include <array>
#include <atomic>
#include <map>
#include <mutex>
#include <system_error>

#include "checkpoint/slot/slot.h"
#include "supervisor/protocol/transport/slot_connection.h"
#include "supervisor/protocol/transport/sockets.h"

namespace supervise::supervisor {
namespace {

/// The connections to one node. The threads of a load take turns at them, and each is made when it is first needed.
class RemoteNode {
 public:
  explicit RemoteNode(RemoteSlots where) : where_(std::move(where)) {}

  /// Returns the slot's size.
  std::uint64_t read(int rank, std::uint64_t offset, std::span<std::byte> into) {
    for (Lane& lane : lanes_) {
      if (const std::unique_lock lock(lane.mutex, std::try_to_lock); lock) return read(lane, rank, offset, into);
    }
    Lane& lane = lanes_.at(next_lane_++ % lanes_.size());
    const std::scoped_lock lock(lane.mutex);
    return read(lane, rank, offset, into);
  }

 private:
  struct Lane {
    std::mutex mutex;
    std::optional<SlotConnection> connection;
    std::exception_ptr error;  ///< After one, the next bytes could be the answer to another request.
  };
  // Each costs the other node a thread.
  static constexpr std::size_t max_connections = 4;

  std::uint64_t read(Lane& lane, int rank, std::uint64_t offset, std::span<std::byte> into) const {
    if (lane.error) std::rethrow_exception(lane.error);
    try {
      if (!lane.connection) lane.connection.emplace(connect(), Cipher(Cipher::Side::caller, where_.key), name());
      return lane.connection->read(rank, offset, into);
    } catch (const std::system_error&) {
      lane.error = std::current_exception();
      throw;
    }
  }

  [[nodiscard]] Descriptor connect() const try {
    return connect_to(where_.host, where_.port);
  } catch (const std::runtime_error& error) {
    throw std::system_error(std::make_error_code(std::errc::not_connected),
                            fmt::format("cannot reach {} ({})", name(), error.what()));
  }

  [[nodiscard]] std::string name() const { return fmt::format("port {} of {}", where_.port, where_.host); }

  const RemoteSlots where_;
  std::array<Lane, max_connections> lanes_;
  std::atomic<std::size_t> next_lane_ = 0;
};

class RemoteSlot final : public checkpoint::SlotBytes {
 public:
  RemoteSlot(std::shared_ptr<RemoteNode> node, int rank) : node_(std::move(node)), rank_(rank) {}

  [[nodiscard]] std::uint64_t size() const override { return node_->read(rank_, 0, {}); }
  [[nodiscard]] std::size_t read(std::uint64_t offset, std::span<std::byte> into) const override {
    return SlotConnection::Request{rank_, offset, into.size()}.bytes_in(node_->read(rank_, offset, into));
  }

 private:
  std::shared_ptr<RemoteNode> node_;
  int rank_;
};

}  // namespace

std::unique_ptr<checkpoint::Snapshot> open_snapshot_in_memory(const to_rank::Load& order, const Files& own_slots) {
  std::map<int, std::unique_ptr<checkpoint::SlotBytes>> by_rank;
  for (const RemoteSlots& where : order.remote) {
    const auto node = std::make_shared<RemoteNode>(where);
    for (const int rank : where.ranks) by_rank[rank] = std::make_unique<RemoteSlot>(node, rank);
  }
  // This node holds the slots of all other ranks. Each slot names its rank, so one that is missing is noticed.
  int rank = 0;
  for (Descriptor& slot : duplicate(own_slots)) {
    while (by_rank.contains(rank)) ++rank;
    by_rank[rank] = checkpoint::local_slot(std::move(slot));
  }
  std::vector<std::unique_ptr<checkpoint::SlotBytes>> slots;
  slots.reserve(by_rank.size());
  for (auto& [number, slot] : by_rank) slots.push_back(std::move(slot));
  return checkpoint::open_slots(std::move(slots), order.snapshot);
}

}  // namespace supervise::supervisor
