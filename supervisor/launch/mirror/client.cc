#include "supervisor/launch/mirror/client.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <csignal>
#include <tuple>

#include "supervisor/agent/processes/helper.h"
#include "supervisor/launch/mirror/service.h"
#include "supervisor/run_dir/mirror_status.h"

namespace supervise::supervisor::mirror {
namespace {

using namespace std::chrono_literals;

/// At the start, silence for this long refuses the run. Later it earns a warning.
constexpr Duration max_silence = 2min;
/// A trainer may use up all of --stop-timeout before its last checkpoint exists.
constexpr Duration min_time_to_upload = 3s;
constexpr Duration min_patience = 5s;
constexpr int min_tries = 3;
/// `timeout` signals a process and then its group, which must not count as two.
constexpr Duration signal_echo = 2ms;
constexpr const char* process_gone = "its process has died";

/// Makes a freshly forked helper fit to run the mirror. rclone inherits the low priorities.
void prepare_process(pid_t supervisor, int socket) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (::getppid() != supervisor) ::_exit(0);
  std::signal(SIGCHLD, SIG_DFL);
  // The standard streams were closed, and no pipe to rclone may get their numbers.
  for (int stream = 0; stream <= STDERR_FILENO; ++stream) {
    if (stream != socket) ::open("/dev/null", O_RDWR | O_CLOEXEC);
  }
  [[maybe_unused]] const int niceness = ::nice(10);
  constexpr int this_process = 1;
  constexpr int last_of_best_effort = (2 << 13) | 7;
  ::syscall(SYS_ioprio_set, this_process, 0, last_of_best_effort);
}

/// Whether the other end is closed within the time.
bool hangs_up(int socket, std::chrono::milliseconds time) {
  pollfd closed{socket, 0, 0};
  return TEMP_FAILURE_RETRY(::poll(&closed, 1, static_cast<int>(time.count()))) > 0;
}

}  // namespace

Process::Process(const Agent::Program& program, const RunDirectory& directory)
    : marker_(fmt::format("{}:mirror-{}", directory.identity(), random_hex(8))) {
  const Setup setup{Location::parse(program.options.mirror),
                    program.options,
                    program.job.command,
                    program.wrapped,
                    directory.path(),
                    marker_};
  name_ = setup.location.shown;
  Descriptor theirs;
  std::tie(socket_, theirs) = make_socket_pair();
  pid_ = fork_helper("supervise-mirror", {theirs.get()}, [&, supervisor = ::getpid()] {
    prepare_process(supervisor, theirs.get());
    serve(setup, theirs.get());
  });
}

void Process::kill() try {
  const pid_t pid = std::exchange(pid_, 0);
  if (pid == 0) return;
  // If it has died, its id may be another's by now. If it is stuck in a mount, it dies whenever the mount lets it go.
  if (!hangs_up(socket(), 0ms)) ::kill(pid, SIGKILL);
  hangs_up(socket(), 2s);
  clear_leftovers(marker_);
} catch (const Error&) {
  return;  // An rclone process is stuck in the same way.
}

Client::Client(const Process& process, Agent& agent, Duration stop_timeout)
    : process_(process), agent_(agent), stop_timeout_(stop_timeout) {}

void Client::request(Request request) const {
  // If the socket is full, the process already has enough reason to look at the journal.
  ::send(process_.socket(), &request, sizeof request, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void Client::open(bool fresh, Handlers handlers) {
  state_ = State::opening;
  handlers_ = std::move(handlers);
  last_progress_ = last_tick_ = Clock::now();
  notices_ = agent_.events().when_readable(process_.socket(), [this] {
    const auto notice = receive_notice(process_.socket());
    notice ? on_notice(*notice) : on_process_gone();
  });
  ticks_ = agent_.events().every(1s, [this] { check_deadlines(); });
  request(fresh ? Request::open_fresh : Request::open);
}

void Client::on_notice(const Notice& notice) {
  switch (notice.kind) {
    case Notice::Kind::say:
      return agent_.say(notice.tone, notice.text);
    case Notice::Kind::opened:
      state_ = State::mirroring;
      last_progress_.reset();
      return handlers_.on_opened({notice.fresh, notice.restored});
    case Notice::Kind::refused:
      return refuse(notice.text);
    case Notice::Kind::progress:
      last_progress_ = Clock::now();
      return;
    case Notice::Kind::mirrored:
      safe_ = notice.text;
      problem_.clear();
      failures_ = 0;
      last_success_ = Clock::now();
      has_warned_of_silence_ = false;
      return;
    case Notice::Kind::failed:
      problem_ = notice.text;
      ++failures_;
      [[fallthrough]];
    case Notice::Kind::idle:
      if (state_ == State::mirroring) last_progress_.reset();
      return;
    case Notice::Kind::done:
      return conclude(notice.text);
  }
}

void Client::on_process_gone() {
  notices_.reset();
  last_progress_.reset();
  problem_ = process_gone;
  if (state_ == State::opening) return refuse(fmt::format("cannot use the mirror {}: {}", process_.name(), problem_));
  if (state_ == State::finishing) return conclude(problem_);
  agent_.say(Tone::warning, fmt::format("nothing more goes to the mirror {} until the run is started again: {}",
                                        process_.name(), problem_));
}

void Client::check_deadlines() {
  const Time now = Clock::now();
  // A suspended job, or a paused machine, is no silence of the mirror's.
  if (now - std::exchange(last_tick_, now) > 3s && last_progress_) last_progress_ = now;
  const Duration silence = now - last_progress_.value_or(now);
  if (state_ == State::opening && silence > max_silence)
    return refuse(fmt::format("cannot use the mirror {}: it does not answer", process_.name()));
  if (state_ == State::mirroring && silence > max_silence && !std::exchange(has_warned_of_silence_, true))
    agent_.say(Tone::warning, fmt::format("the mirror {} does not answer, and is falling behind", process_.name()));
  if (state_ != State::finishing) return;

  if (announce_wait_at_ && now >= *announce_wait_at_) {
    announce_wait_at_.reset();
    agent_.say(Tone::note, "waiting for the upload to the mirror; Ctrl-C gives it up");
  }
  if (stop_deadline_ && now >= *stop_deadline_) return conclude(problem_.empty() ? "--stop-timeout ran out" : problem_);
  const Duration patience = std::max(stop_timeout_, min_patience);
  if (silence > patience || (failures_ >= min_tries && now - last_success_ > patience))
    conclude(problem_.empty() ? "it does not answer" : problem_);
}

void Client::refuse(const std::string& message) {
  state_ = State::over;
  notices_.reset();
  ticks_.reset();
  handlers_.on_refused(Error(message));
}

void Client::on_stopping() {
  if (!stop_deadline_) stop_deadline_ = Clock::now() + stop_timeout_;
}

void Client::on_signal(int signal) {
  if (state_ == State::finishing) on_stopping();
  if (signal != SIGINT) return;
  const Time now = Clock::now();
  is_impatient_ |= first_interrupt_ ? now - *first_interrupt_ >= signal_echo : state_ == State::finishing;
  if (!first_interrupt_) first_interrupt_ = now;
  if (is_impatient_ && state_ == State::finishing) conclude("the upload was interrupted");
}

void Client::finish(std::function<void()> then) {
  if (state_ != State::mirroring) return then();
  state_ = State::finishing;
  then_ = std::move(then);
  if (is_impatient_ || !notices_) return conclude(is_impatient_ ? "the upload was interrupted" : process_gone);
  const Time now = Clock::now();
  last_progress_ = last_success_ = now;
  failures_ = 0;
  announce_wait_at_ = now + 1s;
  if (stop_deadline_) stop_deadline_ = std::max(*stop_deadline_, now + min_time_to_upload);
  ticks_ = agent_.events().every(100ms, [this] { check_deadlines(); });
  ::shutdown(process_.socket(), SHUT_WR);
}

void Client::record_shortfall(const std::filesystem::path& run_dir, const History& history) const {
  if (shortfall_.empty() || !history.started) return;
  MirrorStatus status = read_mirror_status(run_dir, history).value_or(MirrorStatus{});
  if (status.location != process_.name()) status = {.run_id = history.started->run_id, .location = process_.name()};
  status.problem = problem_;
  write_mirror_status(run_dir, status);
}

void Client::conclude(const std::string& problem) {
  state_ = State::over;
  problem_ = problem;
  notices_.reset();
  ticks_.reset();
  if (problem.empty()) {
    agent_.say(Tone::note, safe_.empty() ? fmt::format("the mirror {} has the journal, but no checkpoint was found to "
                                                       "put in it",
                                                       process_.name())
                                         : fmt::format("{} is safe in the mirror {}", safe_, process_.name()));
  } else {
    shortfall_ =
        fmt::format("the mirror {} is NOT up to date: {}\n  {}", process_.name(), problem,
                    safe_.empty() ? "no checkpoint is safe there, so keep this machine's disk"
                                  : safe_ + " is the last that reached it; anything newer is only on this disk");
    agent_.say(Tone::warning, shortfall_);
  }
  then_();
}

}  // namespace supervise::supervisor::mirror
