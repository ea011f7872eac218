#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "supervisor/base/system.h"

namespace supervise::supervisor {

/// The supervisor's one wait point, on Asio. Handlers run on the thread that calls run(), and must not block.
class EventLoop {
 public:
  using Handler = std::function<void()>;
  /// Its handler is not called again once it is destroyed, which the handler itself may do.
  using Subscription = std::shared_ptr<void>;

  EventLoop();
  EventLoop(const EventLoop&) = delete;
  EventLoop& operator=(const EventLoop&) = delete;
  ~EventLoop();

  void run();
  void stop();

  /// The only method that other threads may call.
  void post(Handler handler);
  /// The descriptor must stay open as long as the subscription.
  [[nodiscard]] Subscription when_readable(int fd, const Handler& handler);
  /// A descriptor can have one subscription, so watch a duplicate to wait for both.
  [[nodiscard]] Subscription when_writable(int fd, const Handler& handler);
  [[nodiscard]] Subscription every(Duration period, const Handler& handler);
  [[nodiscard]] Subscription on_signals(const std::vector<int>& signals, const std::function<void(int)>& handler);

 private:
  struct Context;
  std::unique_ptr<Context> context_;
};

}  // namespace supervise::supervisor
