#include "supervisor/coordinator/snapshots.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "policies/diagnosis/wording.h"

namespace supervise::supervisor {
namespace {

constexpr int max_notes_of_invalidation = 3;
// Every rank reads the table of every slot, which grows with the square of the ranks. A checkpoint has an index
// instead.
constexpr int max_remote_readers = 128;

bool keeps_best(const Options& options) { return !options.keep.lowest.empty() || !options.keep.highest.empty(); }

}  // namespace

void Snapshots::on_measured(int rank, std::uint64_t bytes) {
  const std::uint64_t growth = bytes - std::exchange(bytes_by_rank_[rank], bytes);
  bytes_by_node_[workers_.node_of_rank.at(rank)] += growth;
  total_bytes_ += growth;
  if (!slot_count_ && !closed_ && measured()) run_.broadcast(order::Sample{});
}

void Snapshots::on_sample(int node, const PoolSample& sample) {
  if (slot_count_ || closed_ || !measured() || !bytes_by_node_.contains(node)) return;
  auto free = sample.headroom;
  // The slot that this attempt was restored from is about to be replaced.
  const Staged* old = committer_.table.newest();
  const std::uint64_t replaced = old != nullptr && old->bytes_by_node.contains(node) ? old->bytes_by_node.at(node) : 0;
  if (free) *free += static_cast<std::int64_t>(replaced - sample.transient);
  affordable_by_node_[node] = affordable_slots(bytes_by_node_.at(node), free, max_slots_);
  if (affordable_by_node_.size() == bytes_by_node_.size()) choose_slot_count();
}

void Snapshots::choose_slot_count() {
  const auto [node, count] = *std::ranges::min_element(affordable_by_node_, {}, &std::pair<const int, int>::second);
  slot_count_ = count;
  if (count == max_slots_) return;
  run_.say(Tone::note, fmt::format("memory is short for snapshots of {}{}: {}",
                                   policies::size_in_words(bytes_by_node_.at(node)), run_.nodes.mention(" on ", node),
                                   count == 1 ? "keeping only one in memory" : "ranks write them to disk"));
}

void Snapshots::on_want(int rank, const from_rank::Want& want) {
  waiting_[rank] = want;
  // A rank does one thing at a time.
  for (Request& cancelled : cancelled_) cancelled.unanswered.erase(rank);
}

void Snapshots::on_steps(std::vector<std::int64_t> steps) {
  steps_ = std::move(steps);
  const auto has_passed = [this](int rank, const Request& request) {
    return steps_.at(static_cast<std::size_t>(rank)) > request.take.snapshot.step;
  };
  // Only some ranks evaluate, and the others have trained on.
  for (int rank = 0; request_ && rank < workers_.ranks; ++rank) {
    const bool awaited = request_->purpose == Purpose::evaluation || request_->late.contains(rank);
    if (awaited && has_passed(rank, *request_) && !request_->asked.contains(rank)) cancel();
  }
  for (Request& cancelled : cancelled_)
    std::erase_if(cancelled.unanswered, [&](int rank) { return has_passed(rank, cancelled); });
}

void Snapshots::give_up_slots(const std::string& why) {
  if (closed_ || slot_count_.value_or(0) == 0) return;
  run_.say(Tone::note, why + ": keeping no more snapshots in memory; ranks now write checkpoints straight to disk");
  if (request_) cancel();
  slot_count_ = 0;
  mapped_ = {};
  committer_.table.queue_newest();
  run_.tell_workers(to_rank::Release{});
}

void Snapshots::abandon() {
  if (request_) cancel();
  closed_ = true;
  run_.tell_workers(to_rank::Release{});
}

void Snapshots::hurry() {
  hurried_ = true;
  const bool distant = request_ && request_->purpose == Purpose::periodic && !steps_.empty() &&
                       request_->take.snapshot.step > committer_.schedule.soonest(std::ranges::max(steps_));
  if (distant) cancel();
}

void Snapshots::stop() {
  stopping_ = true;
  restarts_ = false;
  retune_.reset();
  cancel_if(Purpose::periodic);
  cancel_if(Purpose::retune);
  // The grace period may end before the next step does.
  committer_.table.queue_newest();
}

void Snapshots::stop_for_restart() {
  stopping_ = restarts_ = true;
  cancel_if(Purpose::periodic);
}

void Snapshots::retune(Adapted adapted) {
  retune_ = std::move(adapted);
  cancel_if(Purpose::periodic);
}

bool Snapshots::take_at_failure(std::int64_t step, const std::map<int, int>& helpers) {
  if (!slot_count_) return false;
  if (request_) cancel();
  lacks_a_rank_ = !helpers.empty();
  if (!open_request(step, Purpose::failure)) return false;
  const to_rank::Take& take = request_->take;
  at_failure_ = take.snapshot.id;
  for (const auto& [rank, node] : workers_.node_of_rank) {
    if (!helpers.contains(rank)) workers_.tell(rank, to_rank::TakeAtFailure{take.snapshot, take.slot});
  }
  for (const auto& [dead, helper] : helpers)
    workers_.tell(helper, to_rank::TakeAtFailure{take.snapshot, take.slot, dead});
  return true;
}

void Snapshots::cancel_at_failure() { cancel_if(Purpose::failure); }

bool Snapshots::is_taking_at_failure() const {
  return at_failure_ && (requested() == at_failure_ || committer_.committing() == at_failure_);
}

std::uint64_t Snapshots::largest_node_bytes() const {
  return bytes_by_node_.empty() ? 0 : std::ranges::max(std::views::values(bytes_by_node_));
}

void Snapshots::advance() {
  committer_.start_next();
  discard_cancelled();
  if (closed_ || !slot_count_ || is_taking_at_failure()) return;
  arrange_slots();
  std::erase_if(waiting_, [this](const auto& entry) { return answer(entry.first, entry.second); });
  if (!request_ && !closing_ && waiting_.empty() && !steps_.empty() && !on_request_ && !lacks_a_rank_) request_next();
}

void Snapshots::arrange_slots() {
  SnapshotTable& table = committer_.table;
  for (int slot = 0; slot < 2; ++slot) {
    if (const auto& entry = table.get(slot); entry && !entry->awaits_disk()) {
      const bool inherited = entry->staged.info.id.attempt != run_.history.attempt;
      // The last attempt's snapshot is the one to fall back on until a newer one is safe in the other slot.
      const auto& other = table.get(1 - slot);
      const bool has_successor = other && other->status != SnapshotTable::Status::overwriting;
      const bool replaced = inherited && (slot_count_ == 1 || has_successor);
      if (slot >= slot_count_ || replaced) table.drop(slot);
    }
    bool& mapped = mapped_.at(static_cast<std::size_t>(slot));
    if (slot < slot_count_ && !mapped && !table.get(slot)) {
      mapped = true;
      run_.tell_workers(to_rank::MapSlot{slot});
    }
  }
}

void Snapshots::request_next() {
  const Schedule& schedule = committer_.schedule;
  const std::int64_t reached = std::max(std::ranges::max(steps_), last_staged_step_.value_or(0));
  const auto step =
      stopping_ || hurried_ || retune_ ? schedule.soonest(reached) : schedule.next(reached, run_.now, slot_count_ > 0);
  const Purpose purpose = stopping_ ? Purpose::stop : retune_ ? Purpose::retune : Purpose::periodic;
  if (!step || !open_request(*step, purpose)) return;
  for (int rank = 0; rank < workers_.ranks; ++rank) request_->unanswered.insert(rank);
  run_.tell_workers(request_->take);
}

bool Snapshots::answer(int rank, const from_rank::Want& want) {
  const Purpose purpose = want.last ? Purpose::last : Purpose::evaluation;
  const auto reply = [&](const ToRank& message) {
    if (std::holds_alternative<to_rank::Take>(message)) request_->unanswered.insert(rank);
    workers_.tell(rank, message);
    return true;
  };
  if (lacks_a_rank_) return !want.last && reply(to_rank::Skip{});
  const auto requested_step = this->requested_step();
  if (requested_step == want.step && request_->purpose == purpose)
    return request_->asked.insert(rank).second ? reply(request_->take) : reply(to_rank::Skip{});
  if (want.last && request_ && request_->purpose == Purpose::last) {
    raise({Trouble::ranks_disagree,
           fmt::format("rank {} finished at step {}, but another at step {}", rank, want.step, *requested_step)},
          rank);
    return true;
  }
  if (!want.last) {
    const bool taken =
        last_staged_step_ >= want.step || (requested_step == want.step && request_->delivered.contains(rank));
    const bool overtaken = requested_step >= want.step && request_->take.wanted;
    if (want.durable || keeps_best(run_.options)) kept_step_ = std::max(kept_step_.value_or(0), want.step);
    if (kept_step_ && last_staged_step_ == kept_step_) committer_.table.queue_newest();
    if (const auto reused = reuse_periodic(rank, want.step)) return reply(*reused);
    if (taken || overtaken || closing_) return reply(to_rank::Skip{});
  }
  if (request_) cancel();
  closing_.reset();
  saved_.reset();
  if (!open_request(want.step, purpose)) return false;
  request_->asked.insert(rank);
  return reply(request_->take);
}

std::optional<ToRank> Snapshots::reuse_periodic(int rank, std::int64_t step) {
  if (!request_ || request_->purpose != Purpose::periodic || request_->take.snapshot.step != step) return std::nullopt;
  const bool delivered = request_->delivered.contains(rank);
  request_->relied_on |= delivered;
  if (!request_->relied_on) return std::nullopt;
  if (delivered || !request_->asked.insert(rank).second) return to_rank::Skip{};
  to_rank::Take at_once = request_->take;
  at_once.wanted = true;
  at_once.may_overlap = false;
  return at_once;
}

bool Snapshots::open_request(std::int64_t step, Purpose purpose) {
  std::optional<int> slot;
  // A snapshot at a failure may itself fail, so it must not overwrite the only one.
  if (purpose == Purpose::failure ? has_two_slots() : slot_count_ > 0) {
    slot = committer_.table.claim(*slot_count_, purpose != Purpose::periodic || hurried_);
    if (!slot) return false;
    mapped_.at(static_cast<std::size_t>(*slot)) = true;
  } else if (committer_.start_next(); !committer_.idle()) {
    return false;
  }
  // With one slot, a crash in the next step would find it half written.
  const bool may_overlap =
      purpose == Purpose::periodic && has_two_slots() && !overlap_forbidden_ && committer_.schedule.may_overlap();
  request_ = Request{{.snapshot = {{run_.history.attempt, ++sequence_}, step, workers_.ranks},
                      .slot = slot,
                      .wanted = purpose == Purpose::evaluation || purpose == Purpose::last,
                      .then_stop = purpose == Purpose::stop,
                      .may_overlap = may_overlap,
                      .then_retune = purpose == Purpose::retune},
                     purpose};
  return true;
}

void Snapshots::cancel() {
  Request request = *std::exchange(request_, std::nullopt);
  run_.tell_workers(to_rank::Cancel{request.take.snapshot.id.sequence});
  if (!request.take.slot) cancelled_.push_back(std::move(request));
}

void Snapshots::cancel_if(Purpose purpose) {
  if (request_ && request_->purpose == purpose) cancel();
}

void Snapshots::discard_cancelled() {
  // Ranks then write on two threads, so nothing shows that they are done. The next restore clears up instead.
  if (at_failure_) return;
  std::erase_if(cancelled_, [this](const Request& cancelled) {
    if (!cancelled.unanswered.empty()) return false;
    if (!cancelled.delivered.empty()) committer_.writers.push(job::Discard{cancelled.take.snapshot.id});
    return true;
  });
}

void Snapshots::on_taken(int rank, const from_rank::Taken& taken, bool has_slot) {
  for (Request& cancelled : cancelled_) {
    const std::int64_t sequence = cancelled.take.snapshot.id.sequence;
    // A rank that only reports a missed step may do so while it is still writing for an earlier one.
    if (taken.sequence == sequence ? cancelled.is_answered_by(rank, taken)
                                   : taken.sequence > sequence && !taken.problem)
      cancelled.unanswered.erase(rank);
    if (taken.sequence == sequence && !taken.problem) cancelled.delivered.insert(rank);
  }
  if (!request_ || taken.sequence != request_->take.snapshot.id.sequence) return;
  if (request_->is_answered_by(rank, taken)) request_->unanswered.erase(rank);
  if (taken.problem) return on_failed(rank, *taken.problem);
  if (request_->take.slot && !has_slot)
    return on_failed(rank, {Trouble::no_slot, "its snapshot's memory did not reach the supervisor"});
  request_->delivered.insert(rank);
  Schedule::Cost& cost = request_->cost;
  cost = {std::max(cost.blocked, taken.blocked), std::max(cost.busy, taken.busy), workers_.ranks};
  if (std::ssize(request_->delivered) == workers_.ranks) on_all_delivered();
}

void Snapshots::on_failed(int rank, const Problem& problem) {
  const std::int64_t step = request_->take.snapshot.step;
  if (request_->purpose == Purpose::failure) {
    run_.say(Tone::note, fmt::format("step {} could not be saved at the failure: {}", step, problem.text));
  } else if (problem.trouble == Trouble::no_slot) {
    give_up_slots(fmt::format("rank {}: {}", rank, problem.text));
  } else if (problem.trouble == Trouble::too_late) {
    committer_.schedule.on_missed();
    if (request_->relied_on) return static_cast<void>(request_->late.insert(rank));
  } else if (problem.trouble == Trouble::changed) {
    committer_.schedule.on_invalidated();
    if (++invalidated_ <= max_notes_of_invalidation) {
      run_.say(Tone::note, fmt::format("dropping the snapshot of step {} for a new one: on rank {}, {}\n"
                                       "  from now on, that is copied inside step()",
                                       step, rank, problem.text));
    }
  } else if (problem.trouble == Trouble::not_finite) {
    raise(problem, rank);
  } else {
    committer_.schedule.on_snapshot(run_.now, {});
    committer_.warn_unsaved(step, problem);
    retune_.reset();
    if (std::exchange(restarts_, false)) stopping_ = false;
    if (request_->purpose == Purpose::last || (request_->purpose == Purpose::stop && stopping_)) refuse(problem);
  }
  if (request_) cancel();
}

void Snapshots::on_all_delivered() {
  const Request request = *std::exchange(request_, std::nullopt);
  const checkpoint::SnapshotInfo& info = request.take.snapshot;
  last_staged_step_ = info.step;
  if (request.purpose != Purpose::failure) {
    committer_.schedule.on_snapshot(run_.now, request.cost);
    has_taken_one_ = true;
  }
  hurried_ = false;
  if (request.purpose == Purpose::stop || request.purpose == Purpose::last) closing_ = {info.id, request.purpose};
  if (request.purpose == Purpose::stop) run_.tell_workers(to_rank::Stop{restarts_});
  if (request.purpose == Purpose::stop && restarts_) planned_stop_ = info.step;
  if (request.purpose == Purpose::retune) {
    run_.tell_workers(to_rank::Retune{*std::exchange(retune_, std::nullopt)});
    retuned_step_ = info.step;
  }
  if (!request.take.slot) return committer_.commit_written(info);
  if (planned_stop_) {
    // The next attempt loads it from memory, so the ranks need not wait for the disk.
    closed_ = true;
    saved_ = Purpose::stop;
    closing_.reset();
    run_.tell_workers(to_rank::Saved{});
  }

  const bool to_disk = stopping_ || closing_ || info.step == kept_step_ ||
                       committer_.schedule.wants_durable(request.purpose == Purpose::periodic, run_.now);
  const Staged staged{.info = info,
                      .bytes_by_node = bytes_by_node_,
                      .is_for_remote_reading = workers_.read_remote_slots && workers_.ranks <= max_remote_readers};
  committer_.table.put(*request.take.slot,
                       {staged, to_disk ? SnapshotTable::Status::queued : SnapshotTable::Status::in_memory});
}

void Snapshots::on_commit_ended(const Committer::Outcome& outcome) {
  const auto& [info, problem] = outcome;
  if (info.id == at_failure_) return;  // Whatever is wrong with it, the failure itself is what to report.
  if (problem && (problem->trouble == Trouble::not_finite || problem->trouble == Trouble::ranks_disagree)) {
    raise({problem->trouble, fmt::format("at step {}, {}", info.step, problem->text)}, std::nullopt);
  } else if (closing_ && closing_->id == info.id && problem) {
    refuse(*problem);
  } else if (closing_ && closing_->id == info.id) {
    saved_ = closing_->purpose;
    run_.tell_workers(to_rank::Saved{});
  }
}

void Snapshots::raise(const Problem& problem, std::optional<int> rank) {
  if (problem.trouble == Trouble::not_finite)
    return workers_.raise(policies::Finding{Cause::diverged, rank, problem.text});
  workers_.raise_or_dismiss(
      Error("the ranks disagree: " + problem.text,
            "average the gradients over the ranks before each update, and build the model from the same "
            "seed on all; only state that is meant to differ should be tracked as per-rank"));
}

void Snapshots::refuse(const Problem& problem) {
  if (workers_.attached) return workers_.raise(Dismissal{"the last step could not be saved: " + problem.text});
  closing_problem_ = problem;
  closed_ = true;
  run_.tell_workers(to_rank::Refused{"the last step could not be saved: " + problem.text,
                                     "mend that, and run the same command again"});
}

std::uint64_t Snapshots::mapped_bytes(int node) const {
  return bytes_by_node_.contains(node) ? mapped_slots() * bytes_by_node_.at(node) : 0;
}

}  // namespace supervise::supervisor
