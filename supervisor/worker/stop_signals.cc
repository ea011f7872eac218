#include "supervisor/worker/stop_signals.h"

#include <sys/eventfd.h>

#include <atomic>
#include <cerrno>
#include <csignal>

#include "supervisor/base/signals.h"
#include "supervisor/base/system.h"

namespace supervise::supervisor {
namespace {

std::atomic<int> latest{0};
std::atomic<int> event_fd{-1};
std::atomic<pid_t> owner{0};

void note(int signal) {
  const int saved_errno = errno;
  if (::getpid() != owner || (latest.exchange(signal) == SIGINT && signal == SIGINT)) {
    std::signal(signal, SIG_DFL);
    std::raise(signal);
  } else {
    ::eventfd_write(event_fd, 1);
  }
  errno = saved_errno;
}

bool is_handled_by(int signal, void (*handler)(int)) {
  struct sigaction current{};
  return ::sigaction(signal, nullptr, &current) == 0 && current.sa_handler == handler;
}

}  // namespace

StopSignals::StopSignals() : event_(checked(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "create an eventfd")) {
  latest = 0;
  event_fd = event_.get();
  owner = ::getpid();
  struct sigaction action{};
  action.sa_handler = note;
  action.sa_flags = SA_RESTART;
  for (const int signal : stop_requests) {
    if (is_handled_by(signal, SIG_DFL) && ::sigaction(signal, &action, nullptr) == 0) taken_.push_back(signal);
  }
}

StopSignals::~StopSignals() {
  for (const int signal : taken_) {
    if (is_handled_by(signal, note)) std::signal(signal, SIG_DFL);
  }
  owner = 0;
}

void StopSignals::deliver(int signal) { note(signal); }

int StopSignals::received() const { return latest.load(std::memory_order_relaxed); }

}  // namespace supervise::supervisor
