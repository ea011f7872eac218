#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "supervisor/protocol/orders.h"

namespace supervise::supervisor {

struct AddressedOrder {
  int node = 0;
  Order order;
};

/// The only way for an order to leave the coordinator, and the owner of the rule "journal before acting".
///
/// Prepare, Start and Exit act on decisions. Each waits here until the head node has acknowledged every event that was
/// recorded before it, and later orders to agents queue behind it. So the supervisor may be killed at any point, and
/// the next one knows of all that was done. Events, messages and status never wait.
class Outbox {
 public:
  void push(int node, Order order);
  /// Like push(), but ahead of all that has been pushed since the last take().
  void push_first(int node, Order order);
  void on_journalled() { ++journalled_; }
  /// Drops the Prepare and Start orders that are still waiting, since the run has ended.
  void withdraw_attempts();

  /// Returns the orders that may be carried out now, in order.
  [[nodiscard]] std::vector<AddressedOrder> take();

 private:
  struct Waiting {
    AddressedOrder addressed;
    std::int64_t needs_journalled = 0;
  };

  std::vector<AddressedOrder> ready_;
  std::deque<Waiting> waiting_;
  std::size_t left_by_last_take_ = 0;
  std::int64_t recorded_ = 0;
  std::int64_t journalled_ = 0;
};

}  // namespace supervise::supervisor
