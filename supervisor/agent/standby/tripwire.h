#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <thread>

#include "checkpoint/io/descriptor.h"

namespace supervise::supervisor {

/// Tells that a process has begun to die. SIGCHLD comes only after its memory has been freed, which takes about as long
/// as the rest of a warm restart, and the other ranks can be dying meanwhile.
///
/// The process locks a robust mutex in a shared page, and never unlocks it. Waking that mutex's waiters is one of the
/// first things that the kernel does for a thread that ends.
class Tripwire {
 public:
  /// Throws std::system_error.
  Tripwire();
  Tripwire(const Tripwire&) = delete;
  Tripwire& operator=(const Tripwire&) = delete;
  ~Tripwire();

  /// The page, for the process to map.
  [[nodiscard]] int fd() const { return file_.get(); }
  /// Once the process holds the mutex. `tripped` is called on another thread, and also if the process calls exec.
  void arm(pid_t holder, std::function<void()> tripped);

 private:
  Descriptor file_;
  std::uint32_t* page_ = nullptr;
  std::uint32_t* word_ = nullptr;
  std::thread thread_;
};

}  // namespace supervise::supervisor
