#include "supervisor/agent/probes/pool_watch.h"

#include <algorithm>

#include "supervisor/agent/probes/process_memory.h"

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;

// While processes come and go, which is when those that die young must be seen.
constexpr Duration pause_while_changing = 250ms;
constexpr Duration time_to_settle = 10s;
constexpr Duration min_pause = 10ms;
constexpr std::size_t max_history = 512;

}  // namespace

PoolWatch::PoolWatch(const KernelMemory& kernel, PoolScanner scanner, const std::map<pid_t, int>& ranks,
                     std::optional<std::uint64_t> own_limit, bool shares_limits,
                     std::function<void(PoolReading)> on_reading)
    : own_limit_(own_limit),
      shares_limits_(shares_limits),
      on_reading_(std::move(on_reading)),
      kernel_(kernel),
      scanner_(std::move(scanner)),
      descendants_(ranks) {
  for (const auto& [pid, rank] : ranks) last_seen_[pid] = Time::max();
  for (int rank = 0; std::cmp_less(rank, ranks.size()); ++rank) evidence_.ranks.push_back({.rank = rank});
  thread_ = start_thread([this] { run(); });
}

policies::Elapsed PoolWatch::elapsed() const {
  return std::chrono::duration_cast<policies::Elapsed>(Clock::now() - start_);
}

void PoolWatch::sample_now() {
  const std::scoped_lock lock(mutex_);
  sample_wanted_ = true;
  woken_.notify_one();
}

void PoolWatch::sample_at_least_every(Duration period) { max_pause_ = std::min(max_pause_.load(), period); }

void PoolWatch::set_slots(SlotUsage slots) {
  const std::scoped_lock lock(mutex_);
  slots_ = slots;
}

void PoolWatch::on_orphan_reaped(pid_t pid, policies::Ending ending) {
  const std::scoped_lock lock(mutex_);
  if (noting_deaths_) descendants_.on_reaped(pid, ending, elapsed());
}

void PoolWatch::stop_noting_deaths() {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(noting_deaths_, false)) descendants_.check(elapsed());
  woken_.notify_one();
}

void PoolWatch::stop() {
  stop_noting_deaths();
  if (thread_.joinable()) thread_.join();
}

policies::Evidence PoolWatch::finish() {
  stop();
  const OomCounts now = kernel_.oom_counts();
  const auto before = [&](Duration window) {
    const Time then = oom_counts_.back().first - window;
    const auto later = std::ranges::upper_bound(oom_counts_, then, {}, &std::pair<Time, OomCounts>::first);
    return (later == oom_counts_.begin() ? later : later - 1)->second;
  };
  evidence_.memory.cgroup_oom_kills = now.cgroup - std::min(now.cgroup, before(cgroup_window).cgroup);
  evidence_.memory.system_oom_kills = now.system - std::min(now.system, before(system_window).system);
  evidence_.descendants = descendants_.deaths();
  return std::move(evidence_);
}

std::set<pid_t> PoolWatch::recent_processes() const {
  std::set<pid_t> pids;
  for (const auto& [pid, time] : last_seen_) pids.insert(pid);
  return pids;
}

void PoolWatch::run() {
  for (;;) {
    const Time begun = Clock::now();
    if (oom_counts_.empty() || begun - oom_counts_.back().first > 1s)
      oom_counts_.emplace_back(begun, kernel_.oom_counts());
    if (begun - oom_counts_.front().first > 2 * cgroup_window) oom_counts_.pop_front();
    PoolReading reading = read();
    const Duration pause = pause_after(reading.sample);
    on_reading_(std::move(reading));

    std::unique_lock lock(mutex_);
    woken_.wait_for(lock, pause, [this] { return sample_wanted_ || !noting_deaths_; });
    if (!noting_deaths_) return;
    sample_wanted_ = false;
  }
}

Duration PoolWatch::pause_after(const PoolSample& sample) {
  Duration pause = max_pause_;
  if (Clock::now() - last_change_ < time_to_settle) pause = std::min(pause, pause_while_changing);
  if (own_limit_) {
    climb_.add(Clock::now(), *own_limit_ - std::min(*own_limit_, sample.memory));
    pause = std::min(pause, climb_.pause());
  }
  return std::max(pause, min_pause);
}

PoolReading PoolWatch::read() {
  const Time now = Clock::now();
  std::erase_if(last_seen_, [&](const auto& seen) { return seen.second < now - 1min; });
  PoolReading reading{.kernel = kernel_.read()};
  PoolSample& sample = reading.sample;
  std::vector<Member> members;
  std::uint64_t sum = 0;
  for (ProcessInfo& process : scanner_.update()) {
    const ProcessStatus status = read_status(process.pid);
    last_seen_[process.pid] = std::max(last_seen_[process.pid], now);
    sum += status.held;
    sample.transient += status.transient;
    sample.cpu_ticks += process.cpu_ticks;
    sample.debugged |= status.traced;
    members.push_back({.process = std::move(process), .memory = status.held});
  }
  if (std::exchange(members_, members.size()) != members.size()) last_change_ = Clock::now();
  SlotUsage slots;
  {
    const std::scoped_lock lock(mutex_);
    slots = slots_;
    for (Member& member : members) {
      member.rank = descendants_.see(member.process, member.memory);
      if (member.process.state == 'T' || member.process.state == 'D') sample.frozen_rank = member.rank;
    }
    if (noting_deaths_) descendants_.check(elapsed());
  }

  const std::uint64_t mapped = without_overlap(members, sum);
  sample.memory = mapped + slots.unmapped;
  for (const Member& member : members) {
    const ProcessInfo& process = member.process;
    // A session's first group also has those that start before the next reading.
    if (!process.dead()) reading.pids.push_back(process.session == process.pid ? -process.pid : process.pid);
  }
  sample.gpu = gpu_watch_.read(recent_processes());
  sample.limit = reading.kernel.limit;
  // What the run's other pools hold is out of this one's reach. Without this, none of them would ever look full.
  if (const auto& room = reading.kernel.nearest; shares_limits_ && room)
    sample.limit = std::min(room->limit, sample.memory + room->left);
  if (own_limit_) sample.limit = std::min(*own_limit_, sample.limit.value_or(*own_limit_));
  sample.by_rank.resize(evidence_.ranks.size());
  for (const Member& member : members) sample.by_rank.at(static_cast<std::size_t>(member.rank)) += member.memory;
  if (!members.empty()) remember(sample);
  if (own_limit_ && mapped > *own_limit_) measure_without_slots(members, reading);
  return reading;
}

std::uint64_t PoolWatch::without_overlap(std::vector<Member>& members, std::uint64_t sum) {
  if (members.size() < 2) return sum;
  // Exact figures are dear, so they get a small share of the time, and more only while the limit could be passed.
  const bool could_pass = own_limit_ && sum > *own_limit_;
  // Ranks that have only just begun share nothing, and walking their pages would slow a warm restart.
  if (!could_pass && members.size() == evidence_.ranks.size() && elapsed() < 2s) return sum;
  const bool roomy = sum < evidence_.memory.limit.value_or(0) / 2;
  // A fork or an exit changes the overlap at once.
  const bool outdated =
      members.size() != overlap_members_ && std::max(sum, overlap_sum_) - std::min(sum, overlap_sum_) > sum / 50;
  const Duration spacing =
      could_pass || outdated ? 10 * overlap_cost_ : std::max<Duration>(2s, (roomy ? 2000 : 500) * overlap_cost_);
  const Time now = Clock::now();
  if (now - overlap_time_ > spacing) {
    std::uint64_t exact = 0;
    for (const Member& member : members) exact += std::min(member.memory, proportional_memory(member.process.pid));
    overlap_ = sum - exact;
    overlap_members_ = members.size();
    overlap_sum_ = sum;
    overlap_time_ = Clock::now();
    overlap_cost_ = overlap_time_ - now;
  }
  return std::max(sum - std::min(sum, overlap_), std::ranges::max(members, {}, &Member::memory).memory);
}

void PoolWatch::measure_without_slots(std::vector<Member>& members, PoolReading& reading) const {
  // Processes are read one after another, so a fork or an exit in between can count pages twice: look a second time.
  for (int look = 0; look < 2; ++look) {
    std::uint64_t total = 0;
    for (Member& member : members) {
      // Slots are given up instead: checkpointing must not be what gets a job killed.
      const pid_t pid = member.process.pid;
      const std::uint64_t slots_before = mapped_slots(pid);
      member.memory = proportional_memory(pid);
      member.memory -= std::min(member.memory, std::max(slots_before, mapped_slots(pid)));
      total += member.memory;
    }
    reading.without_slots = total;
    if (total <= *own_limit_) return;
  }
  reading.largest_rank = std::ranges::max_element(members, {}, &Member::memory)->rank;
}

void PoolWatch::remember(const PoolSample& sample) {
  for (std::size_t rank = 0; rank < sample.by_rank.size(); ++rank) {
    evidence_.ranks[rank].peak_memory = std::max(evidence_.ranks[rank].peak_memory, sample.by_rank[rank]);
  }
  evidence_.memory.limit = sample.limit;

  // Each point is the most seen in its stretch of time. When there are too many, the stretches double.
  auto& history = evidence_.memory.history;
  if (history.empty() || elapsed() - history.back().time >= history_spacing_) history.push_back({elapsed(), 0});
  history.back().bytes = std::max(history.back().bytes, sample.memory);
  if (history.size() < max_history) return;
  for (std::size_t i = 0; i < max_history / 2; ++i) {
    history[i] = {history[2 * i].time, std::max(history[2 * i].bytes, history[2 * i + 1].bytes)};
  }
  history.resize(max_history / 2);
  history_spacing_ = elapsed() / history.size();
}

}  // namespace supervise::supervisor
