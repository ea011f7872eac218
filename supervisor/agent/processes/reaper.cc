#include "supervisor/agent/processes/reaper.h"

#include <sys/wait.h>

#include <csignal>

#include "supervisor/agent/probes/process_table.h"

namespace supervise::supervisor {

Reaper::Reaper(EventLoop& events, Handler otherwise)
    : otherwise_(std::move(otherwise)), signals_(events.on_signals({SIGCHLD}, [this](int) { reap(); })) {}

EventLoop::Subscription Reaper::watch(pid_t pid, std::function<void(policies::Ending)> handler) {
  auto kept = std::make_shared<decltype(handler)>(std::move(handler));
  watched_[pid] = kept;
  return kept;
}

void Reaper::reap() {
  int status = 0;
  for (pid_t pid = 0; (pid = ::waitpid(-1, &status, WNOHANG)) > 0;) {
    const policies::Ending ending = decode_wait_status(status);
    if (const auto watched = watched_.extract(pid); !watched) {
      otherwise_(pid, ending);
    } else if (const auto handler = watched.mapped().lock()) {
      (*handler)(ending);
    }
  }
}

}  // namespace supervise::supervisor
