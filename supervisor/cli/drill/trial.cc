#include "supervisor/cli/drill/trial.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>

#include "checkpoint/io/descriptor.h"
#include "supervisor/agent/probes/process_table.h"
#include "supervisor/base/replace_file.h"
#include "supervisor/launch/entry.h"
#include "supervisor/protocol/worker_messages.h"
#include "supervisor/worker/trace.h"

namespace supervise::drill {
namespace {

using namespace std::chrono_literals;
using namespace supervisor;

/// Returns the signal that came, or 0.
int wait_for_signal(Duration time) {
  sigset_t wanted;
  sigemptyset(&wanted);
  for (const int signal : {SIGCHLD, SIGINT, SIGTERM}) sigaddset(&wanted, signal);
  const timespec timeout{time / 1s, time % 1s / 1ns};
  return std::max(0, ::sigtimedwait(&wanted, nullptr, &timeout));
}

}  // namespace

Trial::Trial(std::vector<std::string> command, Options options, std::optional<std::int64_t> halt)
    : command_(std::move(command)), options_(std::move(options)) {
  std::signal(SIGCHLD, SIG_DFL);  // If it were ignored, there would be no exit code to wait for.
  halt_at(halt);
  start();
}

Trial::~Trial() {
  if (pid_ == 0) return;
  ::kill(pid_, SIGTERM);
  ::waitpid(pid_, nullptr, 0);
}

void Trial::start() {
  const Descriptor input = open_null();
  const Descriptor output(
      checked(::open(log().c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600), "write " + log().string()));
  std::fflush(nullptr);
  pid_ = checked(::fork(), "start a supervisor");
  if (pid_ != 0) return;
  ::setpgid(0, 0);
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  ::dup2(input.get(), STDIN_FILENO);
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) ::dup2(output.get(), stream);
  ::setenv(halt_variable, halt_file().c_str(), 1);
  ::setenv(trace_variable, trace().c_str(), 1);
  ::_exit(run_command(command_, options_));
}

bool Trial::runs_after(Duration time) {
  if (pid_ == 0) return false;
  if (const int signal = wait_for_signal(time); signal == SIGINT || signal == SIGTERM) throw Interrupted{signal};
  int status = 0;
  if (::waitpid(pid_, &status, WNOHANG) != pid_) return true;
  pid_ = 0;
  exit_code_ = decode_wait_status(status).shell_code();
  return false;
}

int Trial::wait() {
  while (runs_after(1s)) continue;
  return exit_code_;
}

std::filesystem::path Trial::halt_file() const { return std::filesystem::absolute(run_dir().string() + ".halt"); }

void Trial::halt_at(std::optional<std::int64_t> step) const {
  step ? replace_file(halt_file(), std::to_string(*step), 0600) : void(std::filesystem::remove(halt_file()));
}

bool Trial::kill_rank(std::size_t which) {
  std::vector<pid_t> ranks;
  for (const pid_t pid : list_processes()) {
    // Of a supervisor's children, only the ranks lead sessions.
    const auto process = inspect(pid);
    if (process && pid_ != 0 && process->parent == pid_ && process->session == pid && !process->dead())
      ranks.push_back(pid);
  }
  return !ranks.empty() && ::kill(ranks[which % ranks.size()], SIGKILL) == 0;
}

void Trial::kill_job() {
  if (pid_ == 0) return;
  ::kill(pid_, SIGKILL);
  ::waitpid(std::exchange(pid_, 0), nullptr, 0);
  start();
}

}  // namespace supervise::drill
