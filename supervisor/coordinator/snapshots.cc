#include "supervisor/coordinator/snapshots.h"

#include <fmt/format.h>

#include <algorithm>

#include "policies/diagnosis/wording.h"

namespace supervise::supervisor {
namespace {

constexpr int most_notes_of_spoils = 3;

bool keeps_best(const Options& options) { return !options.keep.lowest.empty() || !options.keep.highest.empty(); }

}  // namespace

Snapshots::Snapshots(Run& run, Committer& committer, int ranks, int most_slots, std::int64_t sequence, Alarm alarm)
    : run_(run),
      committer_(committer),
      ranks_(ranks),
      most_slots_(most_slots),
      sequence_(sequence),
      alarm_(std::move(alarm)) {}

void Snapshots::on_message(int rank, const FromRank& message, const Files& files) {
  std::visit(Overloaded{[&](const from_rank::Measured& share) {
                          share_bytes_[rank] = share.bytes;
                          if (!slot_count_ && !closed_ && measured()) run_.pool.sample_now();
                        },
                        [&](const from_rank::Want& want) { waiting_[rank] = want; },
                        [&](const from_rank::Copying& copying) {
                          if (copying.slot == 0 || copying.slot == 1) committer_.slots.drop(copying.slot);
                        },
                        [&](const from_rank::Taken& taken) { on_taken(rank, taken, files); }, [](const auto&) {}},
             message);
  advance();
}

void Snapshots::on_steps(std::vector<std::int64_t> steps) {
  steps_ = std::move(steps);
  // Only some ranks evaluate, and the others have trained on.
  for (int rank = 0; request_ && rank < ranks_; ++rank) {
    const bool awaited = request_->purpose == Purpose::evaluation || request_->late.contains(rank);
    const bool passed = awaited && steps_.at(static_cast<std::size_t>(rank)) > request_->take.info.step;
    if (passed && !request_->asked.contains(rank)) cancel();
  }
  advance();
}

void Snapshots::on_sample(const PoolSample& sample) {
  if (!measured() || closed_) return;
  if (!slot_count_) {
    auto spare = sample.headroom;
    // The slot that this attempt was restored from is about to be replaced.
    const SlotTable::Entry* old = committer_.slots.newest();
    if (spare) *spare += static_cast<std::int64_t>((old != nullptr ? old->bytes : 0) - sample.transient);
    slot_count_ = affordable_slots(snapshot_bytes(), spare, most_slots_);
    if (slot_count_ < most_slots_) {
      run_.commands.say(
          Tone::note, fmt::format("memory is short for snapshots of {}: {}", policies::size_in_words(snapshot_bytes()),
                                  slot_count_ == 1 ? "keeping one slot" : "ranks write them to disk"));
    }
  } else if (slot_count_ > 0 && sample.headroom && std::cmp_less(*sample.headroom, mapped_bytes() / 4)) {
    give_up_slots("memory is short");
  }
  advance();
}

void Snapshots::give_up_slots(const std::string& why) {
  run_.commands.say(Tone::note, why + ": giving up the snapshot slots; ranks now write checkpoints to disk");
  if (request_) cancel();
  slot_count_ = 0;
  mapped_ = {};
  committer_.slots.queue_newest();
  run_.broadcast(ranks_, to_rank::Release{});
}

void Snapshots::hurry() {
  hurried_ = true;
  const bool distant = request_ && request_->purpose == Purpose::periodic && !steps_.empty() &&
                       request_->take.info.step > committer_.schedule.soonest(std::ranges::max(steps_));
  if (distant) cancel();
  advance();
}

void Snapshots::stop() {
  stopping_ = true;
  if (request_ && request_->purpose == Purpose::periodic) cancel();
  // The grace period may end before the next step does.
  committer_.slots.queue_newest();
  advance();
}

void Snapshots::advance() {
  committer_.advance();
  if (closed_ || !slot_count_) return;
  arrange_slots();
  std::erase_if(waiting_, [this](const auto& entry) { return answer(entry.first, entry.second); });
  if (!request_ && !closing_ && waiting_.empty() && !steps_.empty()) name_next();
}

void Snapshots::arrange_slots() {
  SlotTable& slots = committer_.slots;
  for (int index = 0; index < 2; ++index) {
    if (const auto& entry = slots.get(index); entry && !entry->queued && !entry->committing) {
      const bool inherited = entry->staged.info.id.attempt != run_.history.attempt;
      const bool replaced = inherited && (slot_count_ == 1 || &*entry != slots.newest());
      if (index >= slot_count_ || replaced) slots.drop(index);
    }
    bool& mapped = mapped_.at(static_cast<std::size_t>(index));
    if (index < slot_count_ && !mapped && !slots.get(index)) {
      mapped = true;
      run_.broadcast(ranks_, to_rank::Prepare{index});
    }
  }
}

void Snapshots::name_next() {
  const Schedule& schedule = committer_.schedule;
  const std::int64_t reached = std::max(std::ranges::max(steps_), last_staged_step_.value_or(0));
  const auto step =
      stopping_ || hurried_ ? schedule.soonest(reached) : schedule.next(reached, run_.now(), slot_count_ > 0);
  if (step && open_request(*step, stopping_ ? Purpose::stop : Purpose::periodic)) {
    run_.broadcast(ranks_, request_->take);
  }
}

bool Snapshots::answer(int rank, const from_rank::Want& want) {
  const Purpose purpose = want.last ? Purpose::last : Purpose::evaluation;
  const auto reply = [&](const ToRank& message) {
    run_.pool.send(rank, message, {});
    return true;
  };
  if (request_ && request_->purpose == purpose && request_->take.info.step == want.step) {
    return request_->asked.insert(rank).second ? reply(request_->take) : reply(to_rank::Skip{});
  }
  if (want.last && request_ && request_->purpose == Purpose::last) {
    alarm_({Trouble::ranks_disagree, fmt::format("rank {} finished at step {}, but another at step {}", rank, want.step,
                                                 request_->take.info.step)},
           rank);
    return true;
  }
  if (!want.last) {
    const bool taken = last_staged_step_ >= want.step ||
                       (request_ && request_->take.info.step == want.step && request_->delivered.contains(rank));
    const bool overtaken = request_ && request_->take.wanted && request_->take.info.step >= want.step;
    if (want.durable || keeps_best(run_.options)) kept_step_ = std::max(kept_step_.value_or(0), want.step);
    if (kept_step_ && last_staged_step_ == kept_step_) committer_.slots.queue_newest();
    if (const auto shared = share_periodic(rank, want.step)) return reply(*shared);
    if (taken || overtaken || closing_) return reply(to_rank::Skip{});
  }
  if (request_) cancel();
  closing_.reset();
  saved_.reset();
  if (!open_request(want.step, purpose)) return false;
  request_->asked.insert(rank);
  return reply(request_->take);
}

std::optional<ToRank> Snapshots::share_periodic(int rank, std::int64_t step) {
  if (!request_ || request_->purpose != Purpose::periodic || request_->take.info.step != step) return std::nullopt;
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
  if (slot_count_ > 0) {
    slot = committer_.slots.claim(*slot_count_, purpose != Purpose::periodic || hurried_);
    if (!slot) return false;
    mapped_.at(static_cast<std::size_t>(*slot)) = true;
  } else if (!committer_.idle()) {
    return false;
  }
  // With one slot, a crash in the next step would find it half written.
  const bool may_overlap = purpose == Purpose::periodic && slot_count_ == 2 && committer_.schedule.may_overlap();
  request_ = Request{{.info = {{run_.history.attempt, ++sequence_}, step, ranks_},
                      .slot = slot,
                      .wanted = purpose == Purpose::evaluation || purpose == Purpose::last,
                      .then_stop = purpose == Purpose::stop,
                      .may_overlap = may_overlap},
                     purpose};
  return true;
}

void Snapshots::cancel() {
  run_.broadcast(ranks_, to_rank::Cancel{request_->take.info.id.sequence});
  if (!request_->take.slot && !request_->delivered.empty()) committer_.discard_shares();
  request_.reset();
}

void Snapshots::on_taken(int rank, const from_rank::Taken& taken, const Files& files) {
  if (!request_ || taken.sequence != request_->take.info.id.sequence) return;
  if (taken.problem) return on_failed(rank, *taken.problem);
  if (request_->take.slot && files.size() != 1) return on_failed(rank, {Trouble::no_slot, "its slot did not arrive"});
  request_->delivered[rank] = files;
  request_->cost = {std::max(request_->cost.blocked, taken.blocked), std::max(request_->cost.busy, taken.busy), ranks_};
  if (std::cmp_equal(request_->delivered.size(), ranks_)) stage();
}

void Snapshots::on_failed(int rank, const Problem& problem) {
  const std::int64_t step = request_->take.info.step;
  const bool closing = request_->purpose == Purpose::last || request_->purpose == Purpose::stop;
  if (problem.trouble == Trouble::no_slot) return give_up_slots(fmt::format("rank {}: {}", rank, problem.text));
  if (problem.trouble == Trouble::too_late) {
    committer_.schedule.on_missed();
    if (request_->relied_on) return static_cast<void>(request_->late.insert(rank));
  } else if (problem.trouble == Trouble::changed) {
    committer_.schedule.on_spoiled();
    if (++spoiled_ <= most_notes_of_spoils) {
      run_.commands.say(Tone::note, fmt::format("dropping the snapshot of step {} for a new one: on rank {}, {}\n"
                                                "  from now on, that is copied inside step()",
                                                step, rank, problem.text));
    }
  } else if (problem.trouble == Trouble::not_finite) {
    alarm_(problem, rank);
  } else {
    committer_.schedule.on_snapshot(run_.now(), {});
    committer_.discard_shares();
    committer_.warn_unsaved(step, problem);
    if (closing) refuse(problem);
  }
  if (request_) cancel();
}

void Snapshots::stage() {
  const Request request = *std::exchange(request_, std::nullopt);
  const checkpoint::SnapshotInfo& info = request.take.info;
  last_staged_step_ = info.step;
  committer_.schedule.on_snapshot(run_.now(), request.cost);
  hurried_ = false;
  if (request.purpose == Purpose::stop || request.purpose == Purpose::last) closing_ = {info.id, request.purpose};
  if (request.purpose == Purpose::stop) run_.broadcast(ranks_, to_rank::Stop{});
  if (!request.take.slot) return committer_.commit_shares(info);

  SlotTable::Entry entry{.staged = {info}, .bytes = snapshot_bytes()};
  for (const auto& [rank, files] : request.delivered) entry.staged.slots.push_back(files.front());
  entry.queued = stopping_ || closing_ || info.step == kept_step_ ||
                 committer_.schedule.wants_durable(request.purpose == Purpose::periodic, run_.now());
  committer_.slots.put(*request.take.slot, std::move(entry));
}

void Snapshots::on_commit_ended(const checkpoint::SnapshotInfo& info, const std::optional<Problem>& problem) {
  if (problem && (problem->trouble == Trouble::not_finite || problem->trouble == Trouble::ranks_disagree)) {
    alarm_({problem->trouble, fmt::format("at step {}, {}", info.step, problem->text)}, std::nullopt);
  } else if (closing_ && closing_->id == info.id && problem) {
    refuse(*problem);
  } else if (closing_ && closing_->id == info.id) {
    saved_ = closing_->purpose;
    run_.broadcast(ranks_, to_rank::Saved{});
  }
  advance();
}

void Snapshots::refuse(const Problem& problem) {
  closing_problem_ = problem;
  closed_ = true;
  run_.broadcast(ranks_, to_rank::Refused{"the last step could not be saved: " + problem.text,
                                          "mend that, and run the same command again"});
}

bool Snapshots::waits_for_peers_of(int rank) const { return request_ && request_->delivered.contains(rank); }

std::uint64_t Snapshots::snapshot_bytes() const {
  std::uint64_t total = 0;
  for (const auto& [rank, bytes] : share_bytes_) total += bytes;
  return total / static_cast<std::uint64_t>(run_.node_map.nodes());
}

std::uint64_t Snapshots::mapped_bytes() const {
  return snapshot_bytes() * static_cast<std::uint64_t>(std::ranges::count(mapped_, true));
}

}  // namespace supervise::supervisor
