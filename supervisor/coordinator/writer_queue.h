#pragma once

#include <deque>
#include <functional>

#include "supervisor/coordinator/commands.h"

namespace supervise::supervisor {

/// Gives the writer one job at a time, and sees that each is answered: a writer that dies or stalls is replaced, and
/// a job that costs too many writers fails.
class WriterQueue {
 public:
  using Callback = std::function<void(const from_writer::Done&)>;

  explicit WriterQueue(Run& run) : run_(run) {}

  void push(WriterJob job, Files files = {}, Callback done = {});
  [[nodiscard]] bool idle() const { return jobs_.empty(); }

  void on_message(const FromWriter& message);
  void on_died(const std::string& how);
  void on_tick();
  /// The supervisor was suspended, so the time since the last sign of life says nothing.
  void on_resumed() { last_sign_ = run_.now(); }

 private:
  struct Entry {
    WriterJob job;
    Files files;
    Callback done;
    int tries = 0;
  };

  void submit_front();
  void complete(const from_writer::Done& done);

  Run& run_;
  std::deque<Entry> jobs_;
  Time last_sign_;
};

}  // namespace supervise::supervisor
