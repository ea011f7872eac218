#include "supervisor/pool/process_setup.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "supervisor/base/system.h"

namespace supervise::supervisor {
namespace {

bool owns_terminal() { return ::tcgetpgrp(STDIN_FILENO) == ::getpgrp(); }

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
  if (struct sigaction hangup{}; ::sigaction(SIGHUP, nullptr, &hangup) == 0 && hangup.sa_handler != SIG_IGN)
    signals_.push_back(SIGHUP);
  sigset_t handled;
  sigemptyset(&handled);
  sigaddset(&handled, SIGCHLD);
  for (const int signal : signals_) sigaddset(&handled, signal);
  ::pthread_sigmask(SIG_UNBLOCK, &handled, nullptr);

  if (termios settings{}; owns_terminal() && ::tcgetattr(STDIN_FILENO, &settings) == 0) terminal_ = settings;
}

void ProcessSetup::restore_terminal() const {
  // A pager that we are piped into has set its own modes.
  if (terminal_ && owns_terminal() && ::isatty(STDOUT_FILENO) != 0) ::tcsetattr(STDIN_FILENO, TCSANOW, &*terminal_);
}

}  // namespace supervise::supervisor
