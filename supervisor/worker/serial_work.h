#pragma once

#include <functional>
#include <memory>
#include <system_error>
#include <thread>

#include "supervisor/base/system.h"

namespace supervise::supervisor {

/// Runs work in the background, in the order in which it was given. It has no thread while there is nothing to do.
class SerialWork {
 public:
  SerialWork() = default;
  SerialWork(const SerialWork&) = delete;
  SerialWork& operator=(const SerialWork&) = delete;
  ~SerialWork() {
    if (latest_.joinable()) latest_.join();
  }

  void add(std::function<void()> work) {
    const auto in_turn = [earlier = std::make_shared<std::thread>(std::move(latest_)), work = std::move(work)] {
      if (earlier->joinable()) earlier->join();
      work();
    };
    try {
      latest_ = start_thread(in_turn);
    } catch (const std::system_error&) {
      in_turn();  // At a limit on memory or processes, the caller has to wait.
    }
  }

 private:
  std::thread latest_;  ///< Each thread waits for the one before it.
};

}  // namespace supervise::supervisor
