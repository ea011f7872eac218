#include "supervisor/node/node.h"

#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>

#include "policies/diagnosis/wording.h"
#include "supervisor/base/exit_codes.h"
#include "supervisor/loop/narration.h"
#include "supervisor/node/vetting.h"
#include "supervisor/pool/rank_environment.h"
#include "supervisor/probes/gpu_memory.h"
#include "supervisor/run_dir/run_directory.h"

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;

constexpr Duration tick_period = 50ms;
constexpr Duration time_to_die = 60s;
constexpr Duration longest_disk_stall = 30min;

/// The probes count this node's processes from 0.
void renumber(policies::Evidence& evidence, int first) {
  for (policies::RankEvidence& rank : evidence.ranks) rank.rank += first;
  for (policies::DescendantDeath& death : evidence.descendants) death.rank += first;
  if (evidence.finding && evidence.finding->rank) *evidence.finding->rank += first;
}

}  // namespace

Node::Node(const Program& program, Setup setup)
    : program_(program),
      setup_(std::move(setup)),
      keeper_(setup_.marker),
      log_(console_.err()),
      reaper_(events_, [this](pid_t pid, policies::Ending ending) { on_reaped(pid, ending); }),
      signals_(events_.on_signals(program_.process.signals(), [this](int signal) { on_signal(signal); })) {}

int Node::run() {
  const auto ticks = events_.every(tick_period, [this] { tick(); });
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

void Node::prepare(const LaunchRequest& request) {
  off_loop([this, request] {
    return [this, launch = program_.wrapped.prepare(request), newest = program_.wrapped.newest_checkpoint(request)] {
      listener_->on_prepared(launch, newest);
    };
  });
}

void Node::start_pool(const PoolPlan& plan) {
  off_loop([this, plan] {
    if (plan.restarts > 0 && !wait_for_gpu_memory()) say(Tone::warning, "a dead process still holds GPU memory");
    // On a full disk the attempt goes ahead without logs.
    const std::filesystem::path folder = attempt_folder(setup_.run_dir, plan.attempt);
    for (const auto& level : {folder.parent_path(), folder}) ::mkdir(level.c_str(), 0700);
    return [this, plan] { spawn_pool(plan); };
  });
}

Environment Node::marked_environment() const {
  Environment variables = own_environment();
  variables[marker_variable] = setup_.marker;
  return variables;
}

void Node::spawn_pool(const PoolPlan& plan) try {
  seat_ = plan.seat;
  server_.emplace(events_, RankServer::Handlers{[this](const from_rank::Hello& hello, const PoolEvents::Reply& reply) {
                                                  // So that the probes know this process, and can tell how it ends
                                                  // even if it is not our child.
                                                  sample_now();
                                                  listener_->on_hello(hello, reply);
                                                },
                                                [this](int rank, const FromRank& message, const Files& files) {
                                                  refresh_vitals();
                                                  listener_->on_message(rank, message, files);
                                                },
                                                [this](int rank) { listener_->on_worker_left(rank); }});
  Environment variables = pool_environment(marked_environment(), plan, program_.options.max_restarts);
  variables[socket_variable] = server_->address();
  variables[token_variable] = server_->token();
  PoolWatch::Listener listener{[this, first = seat_.first](PoolSample sample) {
                                 if (sample.frozen_rank) *sample.frozen_rank += first;
                                 events_.post([this, sample] {
                                   refresh_vitals();
                                   listener_->on_sample(sample);
                                 });
                               },
                               [this] { events_.post([this] { listener_->on_memory_limit(); }); }};
  const std::filesystem::path& program = program_.job.program;
  pool_ = std::make_shared<Pool>(
      plan,
      Pool::Setup{.program = program.empty() ? find_program(plan.launch.command.front()) : program,
                  .environment = std::move(variables),
                  .open_files = program_.process.open_files().rlim_cur,
                  .inherited = program_.process.inherited(),
                  .folder = attempt_folder(setup_.run_dir, plan.attempt),
                  .memory_limit = program_.options.memory_limit,
                  .listener = std::move(listener)},
      console_, keeper_);
  listener_->on_pool_started();
} catch (const std::exception&) {
  report_current_exception();
}

void Node::signal_pool(int signal) {
  if (pool_lives()) pool_->signal_ranks(signal);
}

void Node::dump_stacks() {
  if (pool_lives()) pool_->dump_stacks();
}

void Node::sample_now() {
  if (pool_) pool_->watch().sample_now();
}

void Node::end_pool(Duration grace, const std::optional<LaunchRequest>& request) {
  if (!pool_lives()) return;
  ending_ = {Clock::now() + grace, request,
             events_.every(grace > 0s ? tick_period : 5ms, [this] { check_pool_gone(); })};
  events_.post([this] { check_pool_gone(); });
}

void Node::check_pool_gone() {
  if (!ending_ || (Clock::now() < ending_->kill_at && pool_->lingers())) return;
  const auto survivor = pool_->kill();
  if (survivor && Clock::now() < ending_->kill_at + time_to_die) return;

  const auto request = std::exchange(ending_, std::nullopt)->request;
  pool_ended_ = true;
  keeper_.forget_sessions();
  program_.process.restore_terminal();
  server_->drain();
  off_loop([=, this, pool = pool_, first = seat_.first] {
    Remains remains = pool->collect();
    renumber(remains.evidence, first);
    if (request) {
      remains.own_checkpoint = program_.wrapped.newest_checkpoint(*request);
      remains.hidden_failure = program_.wrapped.hidden_failure(*request, remains.evidence);
    }
    if (survivor) remains.survivor = fmt::format("process {} ({}) on {}", survivor->pid, survivor->name, host_name());
    return [this, remains = std::move(remains)] {
      tick();
      server_.reset();
      pool_.reset();
      pool_ended_ = false;
      listener_->on_pool_ended(remains);
    };
  });
}

void Node::recover_pool(std::int64_t attempt, int processes, const LaunchRequest& request) {
  off_loop([=, this] {
    Remains remains = recover_remains(setup_.run_dir, attempt, processes);
    remains.own_checkpoint = program_.wrapped.newest_checkpoint(request);
    return [this, remains = std::move(remains)] { listener_->on_pool_ended(remains); };
  });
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
      listener_->on_writer_died(ending.signal != 0 ? "was killed by " + policies::signal_name(ending.signal)
                                                   : fmt::format("exited with code {}", ending.code));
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
    stop(signal);
  }
}

void Node::on_reaped(pid_t pid, policies::Ending ending) {
  if (const auto process = pool_lives() ? pool_->on_reaped(pid, ending) : std::nullopt) {
    server_->drain();
    listener_->on_rank_exit(seat_.first + *process, ending);
  }
  // After the others that have ended by now: one look at the pool serves them all.
  if (ending_ && !std::exchange(ending_->check_due, true)) {
    events_.post([this] {
      if (ending_) ending_->check_due = false;
      check_pool_gone();
    });
  }
}

void Node::refresh_vitals() {
  if (Clock::now() - last_tick_ > 1ms) tick();
}

void Node::tick() {
  if (background_.busy_for() > longest_disk_stall && !pool_lives()) {
    write_all(STDERR_FILENO, "supervise: the run directory's file system does not answer\n");
    std::_Exit(exit_code::stopped);
  }
  if (listener_ == nullptr) return;
  // A suspended job, or a paused machine, is not a hang.
  if (const Time now = Clock::now(); now - std::exchange(last_tick_, now) > 1s) listener_->on_resumed();
  Vitals vitals;
  if (pool_) {
    vitals = {server_->pulses(), pool_->relay().written(), pool_->relay().at_prompt()};
    pool_->watch().set_slots(listener_->slot_usage());
  }
  listener_->on_tick(vitals);
}

}  // namespace supervise::supervisor
