#pragma once

#include <functional>

#include "supervisor/base/async/event_loop.h"
#include "supervisor/agent/processes/spawn.h"
#include "supervisor/protocol/channel.h"
#include "supervisor/protocol/writer_messages.h"

namespace supervise::supervisor {

/// The supervisor's handle on one writer process.
class WriterProcess {
 public:
  /// Throws CannotRun.
  WriterProcess(EventLoop& events, Spawn how, std::function<void(const FromWriter&)> on_message);
  WriterProcess(const WriterProcess&) = delete;
  WriterProcess& operator=(const WriterProcess&) = delete;

  [[nodiscard]] pid_t pid() const { return pid_; }
  void submit(const WriterJob& job, const Files& files) const { channel_->send(encode(job), files); }

 private:
  std::optional<Channel> channel_;
  EventLoop::Subscription readable_;
  pid_t pid_ = 0;
};

}  // namespace supervise::supervisor
