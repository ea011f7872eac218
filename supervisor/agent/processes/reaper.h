#pragma once

#include <sys/types.h>

#include <functional>
#include <map>

#include "policies/diagnosis/evidence.h"
#include "supervisor/base/async/event_loop.h"

namespace supervise::supervisor {

/// The one place where children are waited for, on the event loop. Nothing else in a supervisor may call waitpid():
/// orphans come to us too, so it takes every child that has ended.
class Reaper {
 public:
  using Handler = std::function<void(pid_t, policies::Ending)>;

  /// `otherwise` hears of the children that nobody watches.
  Reaper(EventLoop& events, Handler otherwise);

  /// `handler` is called when this child has ended, unless the subscription has been destroyed by then. Call it from
  /// the handler in which the child was started.
  [[nodiscard]] EventLoop::Subscription watch(pid_t pid, std::function<void(policies::Ending)> handler);

 private:
  void reap();

  Handler otherwise_;
  std::map<pid_t, std::weak_ptr<std::function<void(policies::Ending)>>> watched_;
  EventLoop::Subscription signals_;
};

}  // namespace supervise::supervisor
