#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include "supervisor/base/system.h"

namespace supervise::supervisor {

/// Does what may block, such as any disk access, on a thread of its own and in the order given.
class Background {
 public:
  Background();
  Background(const Background&) = delete;
  Background& operator=(const Background&) = delete;
  ~Background() { finish(); }

  /// Waits for what was given. No later task is run.
  void finish();

  /// The task must not throw.
  void run(std::function<void()> task);
  /// How long the current task has been running.
  [[nodiscard]] Duration busy_for() const;

 private:
  void work();

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;
  std::optional<Time> busy_since_;
  bool closing_ = false;
  std::thread thread_;
};

}  // namespace supervise::supervisor
