#include "supervisor/agent/processes/pool.h"

#include <fcntl.h>

#include <algorithm>
#include <csignal>

#include "supervisor/agent/processes/rank_environment.h"
#include "supervisor/agent/probes/stack_symbols.h"
#include "supervisor/run_dir/run_directory.h"

namespace supervise::supervisor {

pid_t RankStarter::start(int /*rank*/, Spawn how, Relay& relay) {
  // Python is told not to buffer, and under a shell a terminal would reach tools that then start a pager.
  const Relay::RankEnds ends = relay.add_rank(is_compiled_trainer(how.arguments.front()));
  how.streams[1] = ends.out.get();
  how.streams[2] = (ends.err ? ends.err : ends.out).get();
  return spawn(how);
}

Pool::Pool(const PoolPlan& plan, Setup setup, Console& console, const Keeper& keeper, RankStarter& starter)
    : folder_(setup.folder), seat_(plan.seat), own_ranks_(!plan.ranks), relay_(console, folder_, seat_.first) {
  const Descriptor nothing(checked(::open("/dev/null", O_RDONLY | O_CLOEXEC), "open /dev/null"));
  std::uint64_t first_start = UINT64_MAX;
  for (int rank = 0; rank < seat_.processes; ++rank) {
    Spawn how{
        .program = setup.program,
        .arguments = plan.launch.command,
        .environment = own_ranks_ ? setup.environment : rank_environment(setup.environment, seat_, rank, folder_),
        // A terminal that is not its controlling one can be read from any session, so a debugger works in rank 0.
        .streams = {rank == 0 ? STDIN_FILENO : nothing.get()},
        .is_rank = true,
        .open_files = plan.open_files ? static_cast<rlim_t>(*plan.open_files) : setup.open_files,
        .inherited = setup.inherited,
    };
    const pid_t pid = starter.start(rank, std::move(how), relay_);
    keeper.guard_session(pid);
    ranks_[pid] = rank;
    first_start = std::min(first_start, inspect(pid).value_or(ProcessInfo{}).started);
  }
  scanner_.emplace(first_start, [&starter](pid_t session) { return starter.sets_aside(session); });
  relay_.start();
  watch_.emplace(*scanner_, ranks_, setup.limits, std::move(setup.listener));
}

std::optional<Pool::Exit> Pool::on_reaped(pid_t pid, policies::Ending ending) {
  const auto rank = ranks_.extract(pid);
  if (!rank) watch_->on_orphan_reaped(pid, ending);
  return rank && !dying_.contains(pid) ? std::optional(Exit{rank.mapped(), ending}) : std::nullopt;
}

std::optional<Pool::Exit> Pool::on_dying(pid_t pid) {
  const auto process = ranks_.contains(pid) ? inspect(pid) : std::nullopt;
  // A stopped process shows the signal that stopped it.
  if (!process || process->state == 'T' || process->state == 't') return std::nullopt;
  const policies::Ending ending = decode_wait_status(process->wait_status);
  if (ending.signal == 0 || !dying_.insert(pid).second) return std::nullopt;
  return Exit{ranks_.at(pid), ending};
}

void Pool::signal_ranks(int signal) {
  // A terminal's SIGINT goes to the whole group, and shells rely on that. SIGTERM there would kill the loader workers
  // of a trainer that is trying to save.
  for (const auto& [pid, rank] : ranks_) ::kill(signal == SIGINT ? -pid : pid, signal);
  terminating_ = true;
  for (const ProcessInfo& process : scanner_->scan()) {
    if (signal == SIGINT && ranks_.contains(process.session)) told_.insert(process.pid);
  }
}

bool Pool::lingers() {
  const std::vector<ProcessInfo> left = scanner_->scan();
  for (const ProcessInfo& orphan : left) {
    if (ranks_.contains(orphan.pid)) continue;
    if (!terminating_ || orphan.parent != ::getpid() || !told_.insert(orphan.pid).second) continue;
    // Such as `tee`, which ends by itself, and without which the trainer could not print as it saves.
    const auto feeds_it = [&](const ProcessInfo& other) { return is_piped(other.pid, orphan.pid); };
    if (std::ranges::none_of(left, feeds_it)) ::kill(orphan.pid, SIGTERM);
  }
  return !left.empty();
}

void Pool::signal_all(int signal) {
  for (const ProcessInfo& process : scanner_->scan()) ::kill(process.pid, signal);
}

void Pool::dump_stacks() {
  watch_->stop_noting_deaths();
  for (const ProcessInfo& process : scanner_->scan()) {
    if (!own_ranks_ && !ranks_.contains(process.pid)) continue;
    const rlimit no_core{};
    ::prlimit(process.pid, RLIMIT_CORE, &no_core, nullptr);
    ::kill(process.pid, SIGABRT);
    ::kill(process.pid, SIGCONT);
  }
}

std::optional<ProcessInfo> Pool::kill() {
  watch_->stop_noting_deaths();
  for (const auto& [pid, rank] : ranks_) ::kill(-pid, SIGKILL);
  const std::vector<ProcessInfo> left = scanner_->scan();
  for (const ProcessInfo& process : left) ::kill(process.pid, SIGKILL);
  return left.empty() ? std::nullopt : std::optional(left.back());
}

Remains Pool::collect() {
  Remains remains{.evidence = watch_->finish(), .lasted = Clock::now() - start_};
  relay_.finish();
  for (policies::RankEvidence& rank : remains.evidence.ranks) {
    rank.output = name_stack_frames(relay_.tail(rank.rank));
    rank.error_file = read_tail(error_file(folder_, seat_.first + rank.rank), Relay::tail_size).value_or("");
  }
  return remains;
}

Remains recover_remains(const std::filesystem::path& run_dir, std::int64_t attempt, int processes) {
  Live live = read_live(run_dir).value_or(Live{});
  if (live.attempt != attempt) live = {};
  const auto elapsed = std::chrono::duration_cast<policies::Elapsed>(live.elapsed);
  Remains remains{.lasted = live.elapsed};
  remains.evidence.memory = {.history = {{elapsed, live.memory}}, .limit = live.memory_limit, .slots = live.slots};
  for (int rank = 0; rank < processes; ++rank) {
    remains.evidence.ranks.push_back({
        .rank = rank,
        .ending = policies::Ending{.signal = SIGKILL},
        .ended = elapsed,
        .output = read_tail(log_file(attempt_folder(run_dir, attempt), rank), Relay::tail_size).value_or(""),
        .heartbeat = live.step ? std::optional(policies::Heartbeat{live.phase, *live.step, live.epoch}) : std::nullopt,
    });
  }
  return remains;
}

}  // namespace supervise::supervisor
