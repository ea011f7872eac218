#include "supervisor/agent/processes/process_setup.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <filesystem>

#include "supervisor/base/signals.h"
#include "supervisor/base/system.h"

namespace supervise::supervisor {
namespace {

bool owns_terminal() { return ::tcgetpgrp(STDIN_FILENO) == ::getpgrp(); }

bool has_default_action(int signal) {
  struct sigaction action{};
  return ::sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_DFL;
}

/// Every signal that would kill this process, but for those of a crash, a broken pipe and a full disk.
std::vector<int> fatal_signals() {
  std::vector<int> signals(stop_requests.begin(), stop_requests.end());
  signals.insert(signals.end(), {SIGALRM, SIGVTALRM, SIGPROF, SIGIO, SIGSTKFLT});
  for (int signal = SIGRTMIN; signal <= SIGRTMAX; ++signal) signals.push_back(signal);
  return signals;
}

std::atomic<int> crash_signal_sent{0};

/// A crash of our own stays fatal, so the event loop cannot handle these signals. When another process sends one, as
/// systemd's watchdog sends SIGABRT, it is passed on as SIGTERM.
void on_crash_signal(int signal, siginfo_t* info, void* /*context*/) {
  const bool sent = info->si_code <= 0 && info->si_pid != ::getpid();
  if (sent) {
    crash_signal_sent = signal;
    ::kill(::getpid(), SIGTERM);
  } else {
    std::signal(signal, SIG_DFL);
    std::raise(signal);
  }
}

}  // namespace

ProcessSetup::ProcessSetup() : signals_{SIGTERM, SIGINT, SIGUSR1, SIGTSTP, SIGWINCH} {
  // A closed standard stream would be filled by the next file that we open, and output would go into it.
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(stream, F_GETFD) < 0) checked(::open("/dev/null", O_RDWR), "open /dev/null");
  }
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    const int fd = std::stoi(entry.path().filename());
    if (fd > STDERR_FILENO && ::fcntl(fd, F_GETFD) == 0) inherited_.push_back(fd);
  }
  checked(::prctl(PR_SET_CHILD_SUBREAPER, 1), "become a subreaper");
  checked(::getrlimit(RLIMIT_NOFILE, &open_files_), "read the limit on open files");
  const rlimit most{open_files_.rlim_max, open_files_.rlim_max};
  ::setrlimit(RLIMIT_NOFILE, &most);

  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  // One that is ignored, as SIGHUP is under nohup, or that an embedding program handles, is not fatal and stays so.
  for (const int signal : fatal_signals()) {
    if (has_default_action(signal) && std::ranges::count(signals_, signal) == 0) signals_.push_back(signal);
  }
  struct sigaction action{};
  action.sa_sigaction = on_crash_signal;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  for (const int signal : {SIGABRT, SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS}) {
    if (has_default_action(signal)) ::sigaction(signal, &action, nullptr);
  }
  sigset_t handled;
  sigemptyset(&handled);
  sigaddset(&handled, SIGCHLD);
  for (const int signal : signals_) sigaddset(&handled, signal);
  ::pthread_sigmask(SIG_UNBLOCK, &handled, nullptr);

  if (termios settings{}; owns_terminal() && ::tcgetattr(STDIN_FILENO, &settings) == 0) terminal_ = settings;
}

int ProcessSetup::as_sent(int signal) {
  const int sent = signal == SIGTERM ? crash_signal_sent.exchange(0) : 0;
  return sent != 0 ? sent : signal;
}

void ProcessSetup::restore_terminal() const {
  // A pager that we are piped into has set its own modes.
  if (terminal_ && owns_terminal() && ::isatty(STDOUT_FILENO) != 0) ::tcsetattr(STDIN_FILENO, TCSANOW, &*terminal_);
}

}  // namespace supervise::supervisor
