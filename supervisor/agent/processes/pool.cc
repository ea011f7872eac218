#include "supervisor/agent/processes/pool.h"

#include <algorithm>
#include <csignal>

#include "supervisor/agent/probes/stack_symbols.h"
#include "supervisor/agent/processes/rank_environment.h"
#include "supervisor/run_dir/run_directory.h"

namespace supervise::supervisor {

Pool::Pool(Setup setup, Console& console, const OrphanKiller& orphan_killer, RankStarter& starter)
    : setup_(std::move(setup)),
      orphan_killer_(orphan_killer),
      starter_(starter),
      relay_(console, setup_.folder, setup_.assignment.first_rank, setup_.routes),
      dev_null_(open_null()) {
  for (int rank = 0; rank < setup_.assignment.processes; ++rank) {
    Spawn how{
        .program = setup_.program,
        .arguments = setup_.arguments,
        .environment = setup_.own_ranks ? setup_.environment
                                        : rank_environment(setup_.environment, setup_.assignment, rank, setup_.folder),
        // A terminal that is not its controlling one can be read from any session, so a debugger works in rank 0.
        .streams = {rank == 0 ? STDIN_FILENO : dev_null_.get()},
        .is_rank = true,
        .open_files = setup_.open_files,
        .inherited = setup_.inherited,
    };
    if (const auto pid = starter.start_warm(rank, how, relay_)) {
      add(rank, *pid);
    } else {
      unspawned_.push_back({rank, std::move(how), relay_.add_rank(setup_.line_buffered)});
    }
  }
}

void Pool::spawn_ranks() {
  for (auto& [rank, how, ends] : std::exchange(unspawned_, {})) {
    how.streams[1] = ends.out.get();
    how.streams[2] = ends.stderr_fd();
    add(rank, spawn(how));
  }
}

void Pool::add(int rank, pid_t pid) {
  orphan_killer_.guard_session(pid);
  ranks_[pid] = rank;
  // The event loop may have reaped it already.
  const auto process = inspect(pid);
  first_started_ = std::min(first_started_, process ? process->started : created_);
}

void Pool::begin_watching(MemoryPressure::Limits limits, std::function<void(PoolReading)> on_reading,
                          std::function<void(Relief)> on_relief) {
  scanner_.emplace(first_started_, [this](pid_t session) { return starter_.sets_aside(session); });
  relay_.start();
  watch_.emplace(kernel_, *scanner_, ranks_, limits.own, limits.sharers > 1, std::move(on_reading));
  std::vector<pid_t> groups;
  groups.reserve(ranks_.size());
  for (const auto& [pid, rank] : ranks_) groups.push_back(-pid);
  guard_.emplace(kernel_, limits, std::move(groups),
                 MemoryGuard::Listener{std::move(on_relief), [this] { watch_->sample_now(); }});
}

void Pool::stop_watching() {
  guard_->stand_down();
  watch_->stop_noting_deaths();
}

std::optional<int> Pool::on_reaped(pid_t pid, policies::Ending ending) {
  if (const auto rank = ranks_.extract(pid)) return setup_.assignment.first_rank + rank.mapped();
  watch_->on_orphan_reaped(pid, ending);
  return std::nullopt;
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
  stop_watching();
  for (const ProcessInfo& process : scanner_->scan()) {
    if (!setup_.own_ranks && !ranks_.contains(process.pid)) continue;
    const rlimit no_core{};
    ::prlimit(process.pid, RLIMIT_CORE, &no_core, nullptr);
    ::kill(process.pid, SIGABRT);
    ::kill(process.pid, SIGCONT);
  }
}

std::optional<ProcessInfo> Pool::kill() {
  stop_watching();
  for (const auto& [pid, rank] : ranks_) ::kill(-pid, SIGKILL);
  const std::vector<ProcessInfo> left = scanner_->scan();
  for (const ProcessInfo& process : left) ::kill(process.pid, SIGKILL);
  return left.empty() ? std::nullopt : std::optional(left.back());
}

AttemptResult Pool::collect(const SlotUsage& slots) {
  AttemptResult result{.evidence = watch_->finish(), .lasted = Clock::now() - start_};
  policies::Evidence& evidence = result.evidence;
  guard_->explain(evidence, slots);
  relay_.finish();
  // The probes count this node's ranks from 0.
  const int first = setup_.assignment.first_rank;
  for (policies::RankEvidence& rank : evidence.ranks) {
    rank.output = name_stack_frames(relay_.tail(rank.rank));
    const std::filesystem::path& copy = setup_.routes.at(static_cast<std::size_t>(rank.rank)).error_file;
    rank.rank += first;
    rank.error_file = read_tail(error_file(setup_.folder, rank.rank), Relay::tail_size).value_or("");
    if (std::error_code ignored; !copy.empty() && !rank.error_file.empty())
      std::filesystem::copy_file(error_file(setup_.folder, rank.rank), copy, ignored);
  }
  for (policies::DescendantDeath& death : evidence.descendants) death.rank += first;
  if (evidence.finding && evidence.finding->rank) *evidence.finding->rank += first;
  return result;
}

AttemptResult recover_attempt(const std::filesystem::path& run_dir, std::int64_t attempt, int processes) {
  Live live = read_live(run_dir).value_or(Live{});
  if (live.attempt != attempt) live = {};
  const auto elapsed = std::chrono::duration_cast<policies::Elapsed>(live.elapsed);
  AttemptResult result{.lasted = live.elapsed};
  result.evidence.memory = {.history = {{elapsed, live.memory}}, .limit = live.memory_limit, .slots = live.slots};
  for (int rank = 0; rank < processes; ++rank) {
    result.evidence.ranks.push_back({
        .rank = rank,
        .ending = policies::Ending{.signal = SIGKILL},
        .ended = elapsed,
        .output = read_tail(log_file(attempt_folder(run_dir, attempt), rank), Relay::tail_size).value_or(""),
        .heartbeat = live.step ? std::optional(policies::Heartbeat{live.phase, *live.step, live.epoch}) : std::nullopt,
    });
  }
  return result;
}

}  // namespace supervise::supervisor
