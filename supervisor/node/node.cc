#include "supervisor/agent/node.h"

#include <fmt/format.h>
#include <sys/wait.h>

#include <csignal>

#include "supervisor/base/descriptor_limit.h"
#include "supervisor/base/exit_codes.h"
#include "supervisor/coordinator/narration.h"
#include "supervisor/agent/vetting.h"
#include "supervisor/agent/processes/ending.h"

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;

constexpr Duration tick_period = 50ms;
// Waking up is most of what a running job costs us, and no short deadline is pending while no process starts or ends.
constexpr Duration calm_tick_period = 125ms;
constexpr Duration time_to_calm_down = 5s;
constexpr Duration longest_disk_stall = 30min;

}  // namespace

Node::Node(const Program& program, Setup setup)
    : program_(program),
      setup_(std::move(setup)),
      keeper_(setup_.marker),
      log_(console_.err(), Redactor(program_.job.command)),
      reaper_(events_, [this](pid_t pid, policies::Ending ending) { on_reaped(pid, ending); }),
      signals_(events_.on_signals(program_.process.signals(), [this](int signal) { on_signal(signal); })) {
  if (program_.options.standby) standby_.emplace(events_, console_, log_, program_.options.memory_limit);
}

int Node::run() {
  tick_every(tick_period);
  events_.run();
  listener_ = nullptr;

  if (writer_) {
    const pid_t writer = writer_->pid();
    kill_writer();
    // It may be stuck on a dead file system.
    for (const Time deadline = Clock::now() + 5s; ::waitpid(writer, nullptr, WNOHANG) == 0 && Clock::now() < deadline;)
      std::this_thread::sleep_for(1ms);
  }
  return *exit_code_;
}

void Node::quit(int code) {
  if (exit_code_) return;
  exit_code_ = code;
  background_.run([this] { events_.stop(); });
}

void Node::stop(int signal) {
  if (listener_ == nullptr) return quit(signal == SIGINT ? exit_code::interrupted : exit_code::stopped);
  refresh_vitals();
  listener_->on_stop_signal(signal);
}

void Node::off_loop(std::function<EventLoop::Handler()> work) {
  background_.run([this, work = std::move(work)] {
    try {
      events_.post(work());
    } catch (const std::exception&) {
      report_current_exception();
    }
  });
}

void Node::report_current_exception() {
  events_.post([this, error = current_error()] {
    if (listener_ != nullptr) return listener_->on_error(error.first, error.second);
    say(Tone::error, describe(error.first));
    quit(error.second);
  });
}

Environment Node::marked_environment() const {
  Environment variables = own_environment();
  variables[marker_variable] = setup_.marker;
  return variables;
}

void Node::send(int rank, const ToRank& message, const Files& files) {
  if (server_) server_->send(rank, message, files);
}

void Node::vet(std::vector<Staged> candidates) {
  off_loop([this, candidates = std::move(candidates)] {
    std::optional<checkpoint::SnapshotId> good;
    for (auto staged = candidates.begin(); !good && staged != candidates.end(); ++staged) {
      const auto fault = find_fault(*staged);
      if (fault) say(Tone::note, fmt::format("passing over the snapshot of step {}: {}", staged->info.step, *fault));
      if (!fault) good = staged->info.id;
    }
    return [this, good] { listener_->on_vetted(good); };
  });
}

void Node::submit(const WriterJob& job, const Files& files) try {
  if (!writer_) {
    Spawn how{.program = "/proc/self/exe", .arguments = program_.job.writer_arguments};
    how.environment = marked_environment();
    how.environment[writer_variable] = setup_.run_dir;
    how.environment[fence_variable] = setup_.fence;
    writer_.emplace(events_, std::move(how), [this](const FromWriter& message) { listener_->on_writer(message); });
    writer_exit_ = reaper_.watch(writer_->pid(), [this](policies::Ending ending) {
      writer_.reset();
      listener_->on_writer_died(ending_in_words(ending));
    });
  }
  writer_->submit(job, files);
} catch (const std::exception& error) {
  events_.post([this, how = fmt::format("could not start ({})", error.what())] { listener_->on_writer_died(how); });
}

void Node::kill_writer() {
  if (writer_) ::kill(writer_->pid(), SIGKILL);
  writer_.reset();
  writer_exit_.reset();
}

void Node::on_signal(int signal) {
  if (signal == SIGWINCH) {
    if (pool_) pool_->relay().follow_terminal_size();
    if (pool_lives()) pool_->signal_all(SIGWINCH);
  } else if (signal == SIGTSTP) {
    if (pool_) pool_->signal_all(SIGSTOP);
    std::raise(SIGSTOP);
    if (pool_) pool_->signal_all(SIGCONT);
  } else {
    stop(ProcessSetup::as_sent(signal));
  }
}

void Node::on_out_of_descriptors() { listener_->on_error(out_of_descriptors(), exit_code::own_error); }

void Node::refresh_vitals() {
  if (Clock::now() - last_tick_ > 1ms) tick();
}

void Node::tick_every(Duration period) {
  if (std::exchange(tick_period_, period) != period) ticks_ = events_.every(period, [this] { tick(); });
}

void Node::tick() {
  const bool calm = pool_lives() && !ending_ && Clock::now() - last_start_or_exit_ > time_to_calm_down;
  tick_every(calm ? calm_tick_period : tick_period);
  if (background_.busy_for() > longest_disk_stall && !pool_lives()) {
    write_all(STDERR_FILENO, "supervise: the run directory's file system does not answer\n");
    std::_Exit(exit_code::stopped);
  }
  if (listener_ == nullptr) return;
  if (pool_lives() && !ending_ && is_short_of_descriptors()) on_out_of_descriptors();
  // A suspended job, or a paused machine, is not a hang.
  if (const Time now = Clock::now(); now - std::exchange(last_tick_, now) > 1s) listener_->on_resumed();
  Vitals vitals;
  if (pool_) {
    vitals = {server_->pulses(), pool_->relay().written(), pool_->relay().at_prompt()};
    pool_->watch().set_slots(listener_->slot_usage());
  }
  if (pool_lives() && !ending_) standby_ ? standby_->on_tick() : suggestion_.on_tick(vitals, background_);
  listener_->on_tick(vitals);
}

}  // namespace supervise::supervisor
