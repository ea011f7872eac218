#include "supervisor/agent/agent.h"

#include <fmt/format.h>
#include <sys/stat.h>

#include <csignal>

#include "supervisor/agent/current_error.h"
#include "supervisor/agent/processes/rank_environment.h"
#include "supervisor/base/descriptor_limit.h"
#include "supervisor/base/exit_codes.h"
#include "supervisor/run_dir/disk_space.h"
#include "supervisor/run_dir/layout.h"

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;

constexpr Duration busy_tick_period = 50ms;
// Waking up is most of what a running job costs us, and no short deadline is pending while no process starts or ends.
constexpr Duration calm_tick_period = 125ms;
constexpr Duration time_to_calm_down = 5s;
constexpr Duration max_disk_wait = 30min;
constexpr Duration time_to_die = 60s;
// Every death in an ending pool reaches us as a SIGCHLD. Polling is for deadlines, and for orphans to tell to stop.
constexpr Duration polling_period = 50ms;
// The head node reads the output of every rank of every node. This is room for the stacks of one that did not fail.
constexpr std::size_t bystander_tail = std::size_t{16} << 10;

}  // namespace

Agent::Agent(const Program& program, Setup setup)
    : program_(program),
      setup_(std::move(setup)),
      orphan_killer_(setup_.marker),
      routing_(program_.options),
      console_({routing_.captures(StandardStream::out), routing_.captures(StandardStream::err)}),
      log_(console_.err(), Redactor(program_.job.command)),
      reaper_(events_, [this](pid_t pid, policies::Ending ending) { on_reaped(pid, ending); }),
      signals_(events_.on_signals(program_.process.signals(), [this](int signal) { on_signal(signal); })),
      writer_(events_, reaper_, writer_command(), setup_.report) {
  if (program_.options.standby) standby_.emplace(events_, console_, log_);
}

int Agent::run() {
  events_.post([this] { tick(); });
  events_.run();
  writer_.shut_down();
  return *exit_code_;
}

void Agent::quit(int code) {
  if (exit_code_) return;
  exit_code_ = code;
  if (state_ == State::starting) state_ = State::none;
  background_.run([this] { events_.stop(); });
}

void Agent::obey(const Order& order) {
  const bool needs_pool = std::holds_alternative<order::Signal>(order) || std::holds_alternative<order::End>(order) ||
                          std::holds_alternative<order::DumpStacks>(order);
  if (state_ == State::starting && needs_pool) return deferred_.push_back([this, order] { obey(order); });
  std::visit([this](const auto& held) { on(held); }, order);
}

void Agent::off_loop(std::function<EventLoop::Handler()> work) {
  const auto guarded = [this](const EventLoop::Handler& step) {
    try {
      step();
    } catch (const std::exception&) {
      report_current_exception();
    }
  };
  background_.run([this, guarded, work = std::move(work)] {
    guarded([&] { events_.post([guarded, then = work()] { guarded(then); }); });
  });
}

void Agent::report_current_exception() {
  events_.post([this, error = current_error()] {
    // A start that has failed will never report Started, so nobody may wait for it.
    if (state_ == State::starting) state_ = State::none;
    setup_.report(report::Failed{error.first.what(), error.first.hint(), error.second});
  });
}

Environment Agent::marked_environment() const {
  Environment variables = own_environment();
  variables[marker_variable] = setup_.marker;
  return variables;
}

Spawn Agent::writer_command() const {
  Spawn how{"/proc/self/exe", program_.job.writer_arguments, marked_environment()};
  how.environment[writer_variable] = setup_.run_dir;
  how.environment[owner_folder_variable] = setup_.owner_folder;
  return how;
}

// Starting the pool.

void Agent::wait_for_gpu_memory() {
  if (!gpu_memory_.wait_for_release()) say(Tone::warning, "a process of the last attempt still holds GPU memory");
}

void Agent::on(const order::Prepare& order) {
  off_loop([this, order] {
    // The head node waits before the attempt is journalled, so that the time counts as the restart's, not as training.
    wait_for_gpu_memory();
    const report::Prepared prepared{program_.wrapped.plan(order.request),
                                    order.find_port ? std::optional(fresh_port()) : std::nullopt,
                                    measure_disk(setup_.run_dir)};
    return [this, prepared] { setup_.report(prepared); };
  });
}

void Agent::on(const order::Start& order) {
  state_ = State::starting;
  start_ = order;
  off_loop([this, order] {
    wait_for_gpu_memory();
    // On a full disk the attempt goes ahead without logs.
    const std::filesystem::path folder = attempt_folder(setup_.run_dir, order.attempt);
    for (const auto& level : {folder.parent_path(), folder}) ::mkdir(level.c_str(), 0700);

    const Command edited = program_.wrapped.command_with(order.settings, setup_.run_dir, order.attempt,
                                                         order.assignment, order.invocation);
    const std::filesystem::path& program = program_.job.program;
    const Routing::Plan routes = routing_.plan(order);
    if (!routes.problem.empty()) say(Tone::warning, routes.problem);
    const Pool::Setup setup{
        .program = program.empty() ? find_program(edited.command.front()) : program,
        .arguments = edited.command,
        .environment = with_hook(pool_environment(marked_environment(), edited.environment, order, program_.options),
                                 edited, order.attach),
        .assignment = order.assignment,
        .own_ranks = order.own_ranks,
        // Python is told not to buffer, and under a shell a terminal would reach tools that then start a pager.
        .line_buffered = is_compiled_trainer(edited.command.front()),
        .open_files =
            order.open_files ? static_cast<rlim_t>(*order.open_files) : program_.process.open_files().rlim_cur,
        .inherited = program_.process.inherited(),
        .folder = folder,
        .routes = routes.ranks};
    return [this, setup, python = PythonCommand::parse(edited.command)] { create_pool(setup, python); };
  });
}

Environment Agent::with_hook(Environment variables, const Command& edited, bool attach) {
  if (program_.options.observe) {
    hook_.turn_on(variables, attach ? Hook::Mode::attach : Hook::Mode::observe, program_.wrapped.sets_python_path());
    if (!edited.inside.empty()) hook_.offer_edit(variables, edited.inside_as_seen, edited.inside);
  } else if (standby_) {
    hook_.add_to_path(variables);
  }
  return variables;
}

void Agent::create_pool(Pool::Setup setup, const PythonCommand& python) {
  if (state_ != State::starting) return;
  server_.emplace(events_, RankServer::Handlers{.on_hello =
                                                    [this](const report::Hello& hello) {
                                                      // So the probes know this process, and can tell how it ends,
                                                      // child of ours or not.
                                                      on(order::Sample{});
                                                      setup_.report(hello);
                                                    },
                                                .on_message = std::bind_front(&Agent::on_worker_message, this),
                                                .on_left = std::bind_front(&Agent::on_worker_left, this),
                                                .on_out_of_descriptors = [this] { on_out_of_descriptors(); }});
  setup.environment[socket_variable] = server_->address();
  setup.environment[token_variable] = server_->token();
  observers_.emplace(events_, server_->token(),
                     ObserverServer::Handlers{std::bind_front(&Agent::on_observed, this),
                                              std::bind_front(&Agent::on_described, this)});
  setup.environment[observer_variable] = observers_->address();
  if (standby_) standby_->begin_attempt(python, start_.assignment.processes);
  pool_ = std::make_shared<Pool>(std::move(setup), console_, orphan_killer_, standby_ ? *standby_ : cold_start_);
  // Starting a process waits until its program has been read from the disk.
  off_loop([this, python, pool = pool_] {
    pool->spawn_ranks();
    return [this, python] { on_spawned(python); };
  });
}

void Agent::on_spawned(const PythonCommand& python) {
  if (state_ != State::starting) return;
  const Options& options = program_.options;
  const auto on_reading = [this, attempt = start_.attempt](PoolReading reading) {
    events_.post([this, attempt, reading = std::move(reading)] {
      if (pool_lives() && attempt == start_.attempt) this->on_reading(reading);
    });
  };
  const int sharers = options.cluster.task ? options.cluster.task->local_ranks : 1;
  pool_->begin_watching({options.memory_limit, options.memory_guard, sharers}, on_reading,
                        [this](Relief relief) { on_relief(relief); });
  pool_->watch().set_slots(slots_.usage());
  // Work and debuggers, which excuse silence, show only in samples.
  if (options.hang_timeout) pool_->watch().sample_at_least_every(*options.hang_timeout / 4);
  if (standby_) standby_->on_ranks_started();
  if (!standby_ && start_.restarts > 0 && start_.assignment.index == 0)
    suggestion_.on_restart(python, pool_->any_rank());
  server_->start();
  observers_->start();

  state_ = State::running;
  last_start_or_exit_ = Clock::now();
  setup_.report(report::Started{});
  for (const EventLoop::Handler& handler : std::exchange(deferred_, {})) handler();
}

// While it runs.

void Agent::on(const order::Signal& order) {
  if (pool_lives()) pool_->signal_ranks(order.signal);
}

void Agent::on(const order::DumpStacks& /*order*/) {
  if (pool_lives()) pool_->dump_stacks();
}

void Agent::on(const order::Sample& /*order*/) {
  if (pool_lives()) pool_->watch().sample_now();
}

void Agent::on(const order::Answer& order) {
  ToRank answer = order.message;
  // The shared file system may be mounted elsewhere on this node.
  if (auto* welcome = std::get_if<to_rank::Welcome>(&answer)) welcome->run_dir = setup_.run_dir;
  if (server_) server_->answer(order.connection, answer);
}

void Agent::on(const order::Tell& order) {
  if (!server_) return;
  Files files = order.slots ? slots_.slots_of(*order.slots) : Files{};
  if (const auto* take = std::get_if<to_rank::TakeAtFailure>(&order.message); take != nullptr && take->for_rank)
    files = server_->records_of(*take->for_rank);
  server_->send(order.rank, order.message, files);
}

void Agent::on_worker_left(int rank) {
  // The coordinator must know the rank's last step.
  send_heartbeat();
  setup_.report(report::Left{rank});
}

void Agent::on_worker_message(int rank, FromRank message, const Files& files) {
  const auto* taken = std::get_if<from_rank::Taken>(&message);
  const bool has_slot = taken != nullptr && files.size() == 1;
  if (has_slot) slots_.put({start_.attempt, taken->sequence}, taken->for_rank.value_or(rank), files.front());
  // The coordinator judges a message by the ranks' steps, which must therefore be fresh.
  if (Clock::now() - last_tick_ > 1ms) tick();
  if (std::holds_alternative<from_rank::Leaving>(message)) send_heartbeat();
  setup_.report(report::Said{rank, std::move(message), has_slot});
}

void Agent::on_observed(const report::Observed& observed) {
  if (observed.kind == report::Observed::Kind::joined) {
    hook_.withdraw_edit();
    on(order::Sample{});  // As for a Worker's Hello.
  }
  setup_.report(observed);
}

void Agent::on_described(std::int64_t process, const from_observer::Described& described) {
  off_loop([this, process, described, start = start_] {
    report::Described report = program_.wrapped.interpret(described.invocation, start.settings, start.invocation);
    report.process = process;
    report.edited |= described.edited;
    return [this, report, attempt = start.attempt] {
      if (pool_lives() && attempt == start_.attempt) setup_.report(report);
    };
  });
}

void Agent::on(const order::Release& order) {
  if (observers_) observers_->release(order.process);
}

void Agent::on(const order::HoldSlots& order) {
  slots_.hold(order);
  if (pool_lives()) pool_->watch().set_slots(order.usage);
}

void Agent::on(const order::Validate& order) {
  off_loop([this, order, slots = slots_.slots_of(order.snapshot.id)] {
    return [this, order, fault = validate_slots(order, slots)] {
      const std::string& master = program_.options.cluster.master_addr;
      setup_.report(report::Validated{
          fault, order.serve && !fault ? slots_.serve(order.snapshot.id, events_, master) : std::nullopt});
    };
  });
}

void Agent::on(const order::Write& order) {
  const auto* write = std::get_if<job::WriteData>(&order.job);
  writer_.submit(order, write != nullptr ? slots_.slots_of(write->snapshot.id) : Files{});
}

void Agent::on_reading(PoolReading reading) {
  PoolLoad load{slots_.usage(), standby_ ? standby_->memory() : 0};
  if (const auto pulses = server_->pulses(); !pulses.empty() && pulses.begin()->second.heartbeat.phase == Phase::train)
    load.training_step = training_step_ = pulses.begin()->second.heartbeat.step;
  if (standby_) standby_->set_memory_budget(pool_->guard().standby_budget(reading, load.standbys));
  pool_->guard().on_reading(reading, load);
  if (reading.sample.frozen_rank) *reading.sample.frozen_rank += start_.assignment.first_rank;
  tick();
  setup_.report(report::Sampled{std::move(reading.sample)});
}

/// The guard's thread calls this too.
void Agent::on_relief(Relief relief) {
  if (relief == Relief::drop_standbys) return standby_->kill_for_memory();
  events_.post([this, relief] {
    if (pool_lives()) setup_.report(report::MemoryShort{relief, training_step_});
  });
}

// Ending it.

void Agent::on_reaped(pid_t pid, policies::Ending ending) {
  // Until all ranks are spawned, their ids are the background thread's.
  if (state_ == State::starting) return deferred_.push_back([=, this] { on_reaped(pid, ending); });
  last_start_or_exit_ = Clock::now();
  if (standby_) standby_->on_reaped(pid, ending);
  if (const auto rank = pool_lives() ? pool_->on_reaped(pid, ending) : std::nullopt) {
    // A rank's last words and last step must be heard before its death.
    server_->drain();
    observers_->drain();
    if (setup_.heartbeat_interval > Duration{}) send_heartbeat();
    if (pool_->guard().has_killed()) setup_.report(report::MemoryShort{Relief::kill_pool});
    // What explains a SIGKILL, if anything, is in the last few lines.
    if (!ending.ok() && ending.signal != SIGKILL) failed_ranks_.insert(*rank);
    setup_.report(report::Exited{*rank, ending});
  }
  // One look at the pool serves all the processes that have ended by now.
  if (state_ == State::ending && !std::exchange(check_due_, true)) events_.post([this] { check_pool_gone(); });
}

void Agent::on(const order::End& order) {
  if (!pool_lives()) return;
  state_ = State::ending;
  end_ = order;
  kill_at_ = Clock::now() + order.grace;
  polling_ = events_.every(polling_period, [this] { check_pool_gone(); });
  events_.post([this] { check_pool_gone(); });
}

void Agent::check_pool_gone() {
  check_due_ = false;
  if (state_ != State::ending || (Clock::now() < kill_at_ && pool_->lingers())) return;
  const auto survivor = pool_->kill();
  if (survivor && Clock::now() < kill_at_ + time_to_die) return;

  state_ = State::collecting;
  polling_.reset();
  orphan_killer_.forget_sessions();
  program_.process.restore_terminal();
  server_->drain();
  observers_->drain();
  off_loop([this, survivor, pool = pool_, request = end_.request, slots = slots_.usage(), saves = observers_->saves()] {
    AttemptResult result = pool->collect(slots);
    gpu_memory_.on_pool_ended(pool->watch().recent_processes());
    if (request) result.wrapped = program_.wrapped.end_attempt(*request, result.evidence, saves);
    if (survivor) result.survivor = fmt::format("process {} ({}) on {}", survivor->pid, survivor->name, host_name());
    return [this, result] { on_collected(result); };
  });
}

void Agent::on_collected(AttemptResult result) {
  observers_->add_tracebacks(result.evidence);
  if (standby_) standby_->discount(result.evidence);
  const bool has_bystanders = start_.assignment.nodes > 1 && result.evidence.ranks.size() > 1;
  for (policies::RankEvidence& rank : result.evidence.ranks) {
    if (has_bystanders && !failed_ranks_.contains(rank.rank) && rank.output.size() > bystander_tail)
      rank.output.erase(0, rank.output.size() - bystander_tail);
  }
  send_heartbeat();
  server_.reset();
  observers_.reset();
  pool_.reset();
  failed_ranks_.clear();
  state_ = State::none;
  setup_.report(report::Ended{std::move(result)});
}

void Agent::on(const order::Recover& order) {
  off_loop([this, order] {
    gpu_memory_.on_pool_ended({});
    AttemptResult result = recover_attempt(setup_.run_dir, order.request.attempt, order.processes);
    result.wrapped = program_.wrapped.end_attempt(order.request, result.evidence);
    return [this, result] { setup_.report(report::Ended{result}); };
  });
}

// At any time.

void Agent::stop(int signal) {
  send_heartbeat();
  setup_.report(report::Signalled{signal});
}

void Agent::on_signal(int signal) {
  if (signal == SIGWINCH) {
    if (!pool_lives()) return;
    pool_->relay().follow_terminal_size();
    pool_->signal_all(SIGWINCH);
  } else if (signal == SIGTSTP) {
    if (state_ == State::starting) return deferred_.push_back([this] { on_signal(SIGTSTP); });
    if (pool_lives()) pool_->signal_all(SIGSTOP);
    std::raise(SIGSTOP);
    if (pool_lives()) pool_->signal_all(SIGCONT);
  } else {
    stop(ProcessSetup::as_sent(signal));
  }
}

void Agent::on_out_of_descriptors() {
  const Error error = out_of_descriptors();
  setup_.report(report::Failed{error.what(), error.hint(), exit_code::own_error});
}

void Agent::tick() {
  const Time now = last_tick_ = Clock::now();
  const bool calm = state_ == State::running && now - last_start_or_exit_ > time_to_calm_down;
  if (const Duration period = calm ? calm_tick_period : busy_tick_period; std::exchange(tick_period_, period) != period)
    ticks_ = events_.every(period, [this] { tick(); });

  // A follower that is leaving has nothing on its disk that the run needs.
  const bool may_abandon_disk = exit_code_ && setup_.owner_folder.empty();
  if (!pool_lives() &&
      background_.busy_for() > (may_abandon_disk ? program_.options.cluster.node_timeout : max_disk_wait)) {
    write_all(STDERR_FILENO, "supervise: the run directory's file system does not answer\n");
    std::_Exit(exit_code::stopped);
  }
  if (state_ == State::running) {
    if (is_short_of_descriptors()) on_out_of_descriptors();
    if (standby_) standby_->on_tick();
  }
  if (now - last_heartbeat_ >= setup_.heartbeat_interval) send_heartbeat();
}

void Agent::send_heartbeat() {
  // A suspended job, or a paused machine, is not a hang.
  const Time now = Clock::now();
  if (now - std::exchange(last_heartbeat_, now) > 1s + setup_.heartbeat_interval) setup_.report(report::Resumed{});
  report::Heartbeat heartbeat{.disk_wait = background_.busy_for()};
  if (pool_lives() || state_ == State::collecting)
    heartbeat.vitals = {state_ == State::collecting ? server_->last_pulses() : server_->pulses(),
                        pool_->relay().written(), pool_->relay().at_prompt(), observers_->pulses()};
  if (state_ == State::running) suggestion_.on_tick(heartbeat.vitals, background_);
  setup_.report(std::move(heartbeat));
}

}  // namespace supervise::supervisor
