#include "supervisor/coordinator/failure_snapshot.h"

#include <algorithm>
#include <limits>

namespace supervise::supervisor {
namespace {

// A survivor may first have to finish the step that the dead rank had finished. The rates are those of a slow machine.
constexpr Duration min_patience = std::chrono::seconds(5);
constexpr double bytes_per_second_to_memory = 200e6;
constexpr double bytes_per_second_to_disk = 50e6;

Duration patience_for(const Snapshots& snapshots) {
  const double rate = snapshots.has_two_slots() ? bytes_per_second_to_memory : bytes_per_second_to_disk;
  const std::chrono::duration<double> copying(static_cast<double>(snapshots.largest_node_bytes()) / rate);
  return min_patience + std::chrono::duration_cast<Duration>(copying);
}

std::int64_t newest_common_record(const std::set<int>& failed, const std::map<int, RankPulse>& pulses) {
  std::int64_t step = std::numeric_limits<std::int64_t>::max();
  for (const auto& [rank, pulse] : pulses) {
    if (failed.empty() || failed.contains(rank)) step = std::min(step, pulse.recorded_step);
  }
  return step;
}

}  // namespace

void FailureSnapshot::begin() {
  if (state_ == State::idle) state_ = State::wanted;
}

void FailureSnapshot::on_failed(int rank) {
  failed_.insert(rank);
  first_to_fail_ = first_to_fail_.value_or(rank);
  begin();
}

void FailureSnapshot::on_gone(int rank) {
  on_failed(rank);
  awaiting_farewell_.erase(rank);
  has_lost_a_rank_ |= gone_.insert(rank).second;
}

void FailureSnapshot::on_leaving(int rank) {
  on_failed(rank);
  awaiting_farewell_.insert(rank);
}

void FailureSnapshot::advance(WorkerGroup& workers, Snapshots& snapshots, const std::map<int, RankPulse>& pulses,
                              std::optional<std::int64_t> safe_step) {
  if (pending() && !deadline_) deadline_ = workers.run.now + patience_for(snapshots);
  if (state_ == State::requested && !snapshots.is_taking_at_failure()) state_ = State::over;
  if (state_ == State::requested && snapshots.requested() &&
      (has_lost_a_rank_ || newest_common_record(failed_, pulses) < step_))
    state_ = State::wanted;
  if (pending() && (!safe_step || snapshots.closed() || std::ssize(pulses) < workers.ranks)) state_ = State::over;
  if (state_ == State::wanted) request(workers, snapshots, pulses, *safe_step);
  if (pending() && workers.run.now > *deadline_) {
    workers.run.say(Tone::note, "the last step could not be saved at the failure: the other ranks took too long");
    state_ = State::over;
  }
  if (state_ != State::over) return;
  snapshots.cancel_at_failure();
  for (const int rank : std::exchange(awaiting_farewell_, {})) workers.tell(rank, to_rank::Farewell{});
}

void FailureSnapshot::request(const WorkerGroup& workers, Snapshots& snapshots, const std::map<int, RankPulse>& pulses,
                              std::int64_t safe_step) {
  step_ = newest_common_record(failed_, pulses);
  const auto helpers = choose_helpers(workers);
  if (step_ <= safe_step || !helpers) {
    state_ = State::over;
    return;
  }
  // An ordinary snapshot of this step may need nothing more of the failed ranks.
  const auto has_delivered = [&](int rank) { return snapshots.waits_for_peers_of(rank); };
  if (!failed_.empty() && !snapshots.is_taking_at_failure() && snapshots.requested_step() >= step_ &&
      std::ranges::all_of(failed_, has_delivered))
    return;
  has_lost_a_rank_ = false;
  if (snapshots.take_at_failure(step_, *helpers)) state_ = State::requested;
}

std::optional<std::map<int, int>> FailureSnapshot::choose_helpers(const WorkerGroup& workers) const {
  if (needs_all_ranks_ && !gone_.empty()) return std::nullopt;
  std::map<int, std::vector<int>> alive_by_node;
  for (const auto& [rank, node] : workers.node_of_rank) {
    if (!gone_.contains(rank)) alive_by_node[node].push_back(rank);
  }
  std::map<int, int> helpers;
  for (const auto& [rank, node] : workers.node_of_rank) {
    if (!gone_.contains(rank)) continue;
    const std::vector<int>& alive = alive_by_node[node];
    if (alive.empty()) return std::nullopt;
    helpers.emplace(rank, alive[helpers.size() % alive.size()]);
  }
  return helpers;
}

}  // namespace supervise::supervisor
