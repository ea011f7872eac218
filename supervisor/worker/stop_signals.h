#pragma once

#include <vector>

#include "checkpoint/io/descriptor.h"

namespace supervise::supervisor {

/// While it lives, the signals in stop_requests are noted rather than fatal, unless the program handles them itself.
/// A second SIGINT is fatal, and forked children die of them all as usual.
class StopSignals {
 public:
  StopSignals();
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;
  ~StopSignals();

  /// For a language runtime that catches a signal itself: acts as if it had been caught here.
  static void deliver(int signal);

  /// The latest signal, or 0.
  [[nodiscard]] int received() const;
  /// Becomes readable with the first signal.
  [[nodiscard]] int fd() const { return event_.get(); }

 private:
  Descriptor event_;
  std::vector<int> taken_;
};

}  // namespace supervise::supervisor
