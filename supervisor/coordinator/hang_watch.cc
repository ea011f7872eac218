#include "supervisor/coordinator/hang_watch.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <ranges>

#include "policies/knobs/spelling.h"

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;

constexpr int margin = 10;  // Over the longest gap seen in a phase, and over the timeout in a silent start-up.
constexpr int bursts_of_a_running_program = 3;
constexpr Duration max_busy_startup = 6h;
constexpr Duration default_in_training = 10min;
constexpr Duration default_otherwise = 2h;
constexpr Duration default_when_observed = 30min;

/// Those of Workers or, if there are none, those of observed processes.
const std::map<int, RankPulse>& pulses_in(const Vitals& vitals) {
  return vitals.pulses.empty() ? vitals.observed : vitals.pulses;
}

std::uint64_t total_beats(const Vitals& vitals) {
  std::uint64_t total = 0;
  for (const auto& [rank, pulse] : pulses_in(vitals)) total += pulse.beats;
  return total;
}

/// Ranks wait in training for one that evaluates or saves, so such a rank sets the phase of the pool.
Phase phase_of(const Vitals& vitals) {
  Phase phase = Phase::train;
  for (const auto& [rank, pulse] : pulses_in(vitals)) {
    if (pulse.heartbeat.phase != Phase::train && phase != Phase::eval) phase = pulse.heartbeat.phase;
  }
  return phase;
}

/// The frames that a rank printed for its main thread, as Python or a Worker does, innermost first. May be empty.
std::string_view printed_stack(std::string_view output) {
  std::size_t header = output.rfind("Current thread 0x");
  if (header == output.npos) header = output.rfind("supervise: fatal signal");
  const std::size_t start = output.find('\n', header);
  return start == output.npos ? "" : output.substr(start + 1, output.find("\n\n", start) - start - 1);
}

bool waits_in_collective(const policies::RankEvidence& rank) {
  const std::string frames = policies::lower_case(printed_stack(rank.output));
  const std::string_view innermost = std::string_view(frames).substr(0, frames.find('\n'));
  constexpr std::array collectives{"reduce", "gather", "broadcast", "barrier", "c10d", "gloo", "nccl"};
  // DDP waits for its peers around the forward pass and inside the backward pass. But it also calls the whole model,
  // so its frames show a wait only if nothing is running inside them.
  constexpr std::array of_ddp{"parallel/distributed", "run_backward", " in backward"};
  return std::ranges::any_of(collectives, [&](const char* sign) { return frames.find(sign) != frames.npos; }) ||
         std::ranges::any_of(of_ddp, [&](const char* sign) { return innermost.find(sign) != innermost.npos; });
}

/// `steps` is by rank.
std::optional<int> alone_behind(const std::map<int, std::int64_t>& steps) {
  const auto counts = std::views::values(steps);
  const auto last = std::ranges::min_element(counts);
  if (last == counts.end() || std::ranges::count(counts, *last) > 1) return std::nullopt;
  return last.base()->first;
}

/// On a GPU, ranks wait for a collective wherever they next read a result, but they all do so in the same place.
std::optional<int> odd_one_out(const std::vector<policies::RankEvidence>& ranks) {
  std::map<std::string_view, std::vector<int>> by_stack;
  for (const auto& rank : ranks) by_stack[printed_stack(rank.output)].push_back(rank.rank);
  if (by_stack.size() != 2 || ranks.size() < 3) return std::nullopt;
  for (const auto& [stack, there] : by_stack) {
    if (there.size() == 1) return there.front();
  }
  return std::nullopt;
}

}  // namespace

HangWatch::HangWatch(std::optional<std::chrono::milliseconds> timeout, Time now)
    : timeout_(timeout), start_(now), last_life_(now), last_beat_(now) {}

bool HangWatch::is_observed() const {
  return seen_.pulses.empty() && !seen_.observed.empty() && phase_ != Phase::startup;
}

bool HangWatch::starting() const {
  if (is_observed()) return false;
  return seen_.pulses.empty() ? bursts_ < bursts_of_a_running_program : !beaten_;
}

void HangWatch::on_sample(const PoolSample& sample, Time now) {
  // A wrapped program that has printed may as well be spinning in a collective, so its work excuses less.
  const bool has_printed = seen_.pulses.empty() && bursts_ > 0 && timeout_;
  const bool early = has_printed ? now - last_output_ < (margin - 1) * *timeout_ : now - start_ < max_busy_startup;
  const bool working = early && sample.cpu_ticks > sample_.cpu_ticks + 1;
  // CUDA spins while it waits, so once every Worker has restored, use of the CPU shows nothing.
  const auto has_restored = [](const auto& entry) { return entry.second.heartbeat.phase != Phase::startup; };
  const bool in_first_step = !seen_.pulses.empty() && std::ranges::all_of(seen_.pulses, has_restored);
  // Only a timeout of the user's can tell whether a script that has stopped training is stuck or at work.
  if (is_observed() && !timeout_ && sample.cpu_ticks > sample_.cpu_ticks + 1) last_life_ = now;
  if (sample.debugged || (working && starting() && !in_first_step)) last_life_ = now;
  sample_ = sample;
}

void HangWatch::observe(const Vitals& vitals, Time now) {
  if (total_beats(vitals) != total_beats(seen_)) {
    if (beaten_ || is_observed()) longest_gap_[phase_] = std::max(longest_gap_[phase_], now - last_beat_);
    beaten_ |= !vitals.pulses.empty();
    last_life_ = last_beat_ = now;
  }
  phase_ = phase_of(vitals);

  seen_.output.resize(vitals.output.size());
  if (vitals.output != seen_.output) {
    last_output_ = now;
    ++bursts_;
    // In training, a Worker's heartbeat is the proof: a rank can print warnings for ever while it is stuck.
    // An observed trainer cannot say that it has finished, so what it prints counts for a while after its last step.
    const bool is_overdue =
        is_observed() && timeout_ && phase_ == Phase::train && now - last_beat_ > (margin - 1) * *timeout_;
    if (vitals.pulses.empty() ? !is_overdue : phase_ != Phase::train || !beaten_) last_life_ = now;
  }
  if (vitals.at_prompt) last_life_ = now;
  seen_ = vitals;
}

std::optional<Duration> HangWatch::allowance() const {
  if (is_observed() && timeout_) return phase_ == Phase::train ? *timeout_ : margin * *timeout_;
  if (is_observed()) {
    const auto gap = longest_gap_.find(phase_);
    return std::max(default_when_observed, gap == longest_gap_.end() ? Duration{} : margin * gap->second);
  }
  if (seen_.pulses.empty()) return timeout_ && bursts_ == 0 ? margin * *timeout_ : timeout_;
  if (starting()) return timeout_ ? margin * *timeout_ : default_otherwise;
  if (timeout_ && phase_ == Phase::train) return timeout_;
  const auto gap = longest_gap_.find(phase_);
  if (gap == longest_gap_.end() && phase_ != Phase::train) return timeout_ ? margin * *timeout_ : default_otherwise;
  return std::max(timeout_.value_or(default_in_training),
                  gap == longest_gap_.end() ? Duration{} : margin * gap->second);
}

std::optional<int> HangWatch::stuck_rank(const std::vector<policies::RankEvidence>& ranks) const {
  if (ranks.size() == 1) return ranks.front().rank;
  if (frozen_rank_) return frozen_rank_;
  std::map<int, std::int64_t> steps;  // Of the ranks that are not known to be waiting.
  for (const auto& rank : ranks) {
    if (!waits_in_collective(rank)) steps[rank.rank] = rank.heartbeat ? rank.heartbeat->step : 0;
  }
  if (const auto behind = alone_behind(steps)) return behind;
  const auto odd = odd_one_out(ranks);
  return odd && steps.contains(*odd) ? odd : std::nullopt;
}

std::optional<int> HangWatch::rank_behind() const {
  std::map<int, std::int64_t> steps;
  for (const auto& [rank, pulse] : pulses_in(seen_)) steps[rank] = pulse.heartbeat.step;
  return alone_behind(steps);
}

std::optional<policies::Finding> HangWatch::on_tick(const Vitals& vitals, Time now) {
  observe(vitals, now);
  const auto allowed = allowance();
  if (!allowed || now - last_life_ <= *allowed) return std::nullopt;
  const auto silence = std::chrono::duration<double>(now - last_life_).count();
  std::string evidence = fmt::format("no {} for {:.0f} s",
                                     is_observed()          ? "step"
                                     : seen_.pulses.empty() ? "output"
                                                            : "heartbeat",
                                     silence);
  frozen_rank_ = sample_.frozen_rank;
  if (frozen_rank_) evidence += "; its process is stopped, or stuck in the kernel";
  return policies::Finding{Cause::hang, std::nullopt, std::move(evidence)};
}

}  // namespace supervise::supervisor
