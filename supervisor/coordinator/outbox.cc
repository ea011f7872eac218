#include "supervisor/coordinator/outbox.h"

#include <utility>

namespace supervise::supervisor {
namespace {

template <typename... Kinds>
bool is_one_of(const Order& order) {
  return (std::holds_alternative<Kinds>(order) || ...);
}

}  // namespace

void Outbox::push(int node, Order order) {
  if (is_one_of<order::Record>(order)) ++recorded_;
  if (is_one_of<order::Record, order::Say, order::Publish>(order)) return ready_.push_back({node, std::move(order)});
  const bool acts_on_a_decision = is_one_of<order::Prepare, order::Start, order::Exit>(order);
  waiting_.push_back({{node, std::move(order)}, acts_on_a_decision ? recorded_ : 0});
}

void Outbox::push_first(int node, Order order) {
  waiting_.insert(waiting_.begin() + static_cast<std::ptrdiff_t>(left_by_last_take_), {{node, std::move(order)}});
}

void Outbox::withdraw_attempts() {
  std::erase_if(waiting_,
                [](const Waiting& one) { return is_one_of<order::Prepare, order::Start>(one.addressed.order); });
  left_by_last_take_ = 0;
}

std::vector<AddressedOrder> Outbox::take() {
  for (; !waiting_.empty() && waiting_.front().needs_journalled <= journalled_; waiting_.pop_front()) {
    ready_.push_back(std::move(waiting_.front().addressed));
  }
  left_by_last_take_ = waiting_.size();
  return std::exchange(ready_, {});
}

}  // namespace supervise::supervisor
