// The part of Node that starts and ends the pool.
#include <fmt/format.h>
#include <sys/stat.h>

#include "supervisor/agent/node.h"
#include "supervisor/agent/processes/rank_environment.h"
#include "supervisor/run_dir/run_directory.h"

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;

constexpr Duration time_to_die = 60s;
// Every death in an ending pool reaches us as a SIGCHLD. This is for deadlines, and for orphans to tell to stop.
constexpr Duration second_look = 50ms;

/// The probes count this node's processes from 0.
void renumber(policies::Evidence& evidence, int first) {
  for (policies::RankEvidence& rank : evidence.ranks) rank.rank += first;
  for (policies::DescendantDeath& death : evidence.descendants) death.rank += first;
  if (evidence.finding && evidence.finding->rank) *evidence.finding->rank += first;
}

}  // namespace

void Node::wait_for_gpu_memory() {
  if (!gpu_memory_.wait_for_release()) say(Tone::warning, "a process of the last attempt still holds GPU memory");
}

void Node::prepare(const LaunchRequest& request) {
  off_loop([this, request] {
    // Node 0 waits before the attempt is journalled, so that the time counts as the restart's and not as training.
    wait_for_gpu_memory();
    return [this, launch = program_.wrapped.prepare(request)] { listener_->on_prepared(launch); };
  });
}

void Node::start_pool(const PoolPlan& plan) {
  off_loop([this, plan] {
    wait_for_gpu_memory();
    // On a full disk the attempt goes ahead without logs.
    const std::filesystem::path folder = attempt_folder(setup_.run_dir, plan.attempt);
    for (const auto& level : {folder.parent_path(), folder}) ::mkdir(level.c_str(), 0700);
    return [this, plan, python = PythonCommand::parse(plan.launch.command)] { spawn_pool(plan, python); };
  });
}

void Node::spawn_pool(const PoolPlan& plan, const PythonCommand& python) try {
  seat_ = plan.seat;
  last_start_or_exit_ = Clock::now();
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
                                                [this](int rank) { listener_->on_worker_left(rank); },
                                                [this] { on_out_of_descriptors(); }});
  Environment variables = pool_environment(marked_environment(), plan, program_.options.max_restarts);
  variables[socket_variable] = server_->address();
  variables[token_variable] = server_->token();
  PoolWatch::Listener listener{[this, first = seat_.first](PoolSample sample, const MemoryReading& kernel) {
                                 if (sample.frozen_rank) *sample.frozen_rank += first;
                                 events_.post([this, sample, kernel]() mutable {
                                   if (standby_) standby_->on_sample(sample, kernel);
                                   refresh_vitals();
                                   listener_->on_sample(sample);
                                 });
                               },
                               [this] { events_.post([this] { listener_->on_memory_limit(); }); }};
  const std::filesystem::path& program = program_.job.program;
  if (standby_) {
    standby_->begin_attempt(python, seat_.processes);
    listener.on_look = [this](const Room& room) { standby_->on_room(room); };
  }
  pool_ = std::make_shared<Pool>(
      plan,
      Pool::Setup{.program = program.empty() ? find_program(plan.launch.command.front()) : program,
                  .environment = std::move(variables),
                  .open_files = program_.process.open_files().rlim_cur,
                  .inherited = program_.process.inherited(),
                  .folder = attempt_folder(setup_.run_dir, plan.attempt),
                  .limits = {.memory = program_.options.memory_limit, .guard = program_.options.memory_guard},
                  .listener = std::move(listener)},
      console_, keeper_, standby_ ? *standby_ : cold_start_);
  if (!standby_ && plan.restarts > 0 && seat_.node == 0) suggestion_.on_restart(python, pool_->any_rank());
  // Work and debuggers, which excuse silence, show only in samples.
  if (const auto& timeout = program_.options.hang_timeout) pool_->watch().sample_at_least_every(*timeout / 4);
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
  ending_ = {Clock::now() + grace, request, events_.every(second_look, [this] { check_pool_gone(); })};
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
    gpu_memory_.on_pool_ended(pool->watch().recent_processes());
    renumber(remains.evidence, first);
    if (request) remains.wrapped = program_.wrapped.end_attempt(*request, remains.evidence);
    if (survivor) remains.survivor = fmt::format("process {} ({}) on {}", survivor->pid, survivor->name, host_name());
    return [this, remains = std::move(remains)]() mutable {
      if (standby_) standby_->discount(remains.evidence);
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
    gpu_memory_.on_pool_ended({});
    Remains remains = recover_remains(setup_.run_dir, attempt, processes);
    remains.wrapped = program_.wrapped.end_attempt(request, remains.evidence);
    return [this, remains = std::move(remains)] { listener_->on_pool_ended(remains); };
  });
}

void Node::report_exit(const std::optional<Pool::Exit>& exit) {
  if (!exit) return;
  server_->drain();
  listener_->on_rank_exit(seat_.first + exit->rank, exit->ending);
}

void Node::on_dying(pid_t pid) {
  if (pool_lives()) report_exit(pool_->on_dying(pid));
}

void Node::on_reaped(pid_t pid, policies::Ending ending) {
  last_start_or_exit_ = Clock::now();
  if (standby_) standby_->on_reaped(pid, ending);
  if (pool_lives()) report_exit(pool_->on_reaped(pid, ending));
  // After the others that have ended by now: one look at the pool serves them all.
  if (ending_ && !std::exchange(ending_->check_due, true)) {
    events_.post([this] {
      if (ending_) ending_->check_due = false;
      check_pool_gone();
    });
  }
}

}  // namespace supervise::supervisor
