#pragma once

#include <functional>
#include <optional>

#include "supervisor/agent/processes/reaper.h"
#include "supervisor/agent/processes/spawn.h"
#include "supervisor/protocol/channel.h"
#include "supervisor/protocol/orders.h"
#include "supervisor/protocol/reports.h"

namespace supervise::supervisor {

/// The agent's handle on its node's writer, which is started when there is a job and none is alive.
class WriterProcess {
 public:
  WriterProcess(EventLoop& events, Reaper& reaper, Spawn how, std::function<void(Report)> report)
      : events_(events), reaper_(reaper), how_(std::move(how)), report_(std::move(report)) {}

  void submit(const order::Write& order, const Files& slots);
  /// Nothing more is reported of that writer.
  void kill();
  /// Once the event loop has ended: kills it, and waits a few seconds at most until it is gone.
  void shut_down();

 private:
  void start();
  void forget();

  EventLoop& events_;
  Reaper& reaper_;
  Spawn how_;
  std::function<void(Report)> report_;
  std::int64_t job_number_ = 0;
  pid_t pid_ = 0;
  std::optional<Channel> channel_;
  EventLoop::Subscription readable_;
  EventLoop::Subscription exit_;
};

}  // namespace supervise::supervisor
