#include "tests/coordinator/simulation/fake_rank.h"

#include <algorithm>

#include "tests/coordinator/simulation/job.h"

namespace supervise::supervisor::simulation {

using namespace std::chrono_literals;

void FakeRank::after(Duration usual, std::function<void()> action) {
  world_.after(world_.delay(usual), [self = shared_from_this(), action = std::move(action)] {
    if (self->alive()) action();
  });
}

void FakeRank::start() {
  after(50ms, [this] {
    if (!world_.linked) return agent_.job.reach_collective();
    agent_.report(report::Hello{rank_,
                                {protocol_version,
                                 "",
                                 rank_,
                                 ranks_,
                                 "",
                                 {capability::overlap, capability::failure_snapshot, capability::remote_slots}}});
    wait_for(State::restore);
  });
}

void FakeRank::exit(policies::Ending ending) {
  if (std::exchange(state_, State::dead) == State::dead) return;
  for (const auto& slot : slots_) {
    if (slot) slot->writable = false;
  }
  if (writing_) world_.disk.being_written.erase(world_.disk.being_written.find(*writing_));
  agent_.on_exit(rank_, joined_, ending);
}

void FakeRank::raise() {
  if (!alive() || !std::exchange(in_forward_pass_, false)) return;
  ++world_.seen["raise"];
  agent_.say(rank_, from_rank::Leaving{});
  wait_for(State::farewell);
}

bool FakeRank::holds(SnapshotId id) const {
  return std::ranges::any_of(slots_, [&](const auto& slot) { return slot && slot->holds == id; });
}

void FakeRank::receive(const ToRank& message, std::vector<std::shared_ptr<Slot>> slots) {
  joined_ |= std::holds_alternative<to_rank::Welcome>(message);
  if (!alive() || !joined_) return;
  // What the real Worker's mailbox thread handles at once.
  if (std::holds_alternative<to_rank::MapSlot>(message)) return;
  if (std::holds_alternative<to_rank::Release>(message)) {
    for (auto& slot : slots_) {
      if (slot && slot->holds) std::exchange(slot, nullptr)->writable = false;
    }
    return;
  }
  if (const auto* order = std::get_if<to_rank::TakeAtFailure>(&message)) {
    world_.step_of.emplace(order->snapshot.id, order->snapshot.step);
    return take_at_failure(*order);
  }
  if (const auto* order = std::get_if<to_rank::Take>(&message)) {
    require(world_.step_of.emplace(order->snapshot.id, order->snapshot.step).first->second == order->snapshot.step,
            "a snapshot's name is never used again");
    awaited_ = order->wanted || order->then_stop || order->then_retune ? order->snapshot.id.sequence : 0;
    if (!order->wanted) {
      named_ = *order;
      if (step() >= order->snapshot.step) miss(*std::exchange(named_, std::nullopt));
      return;
    }
  }
  if (const auto* cancel = std::get_if<to_rank::Cancel>(&message)) {
    cancelled_ = cancel->sequence;
    if (named_ && named_->snapshot.id.sequence == cancel->sequence) named_.reset();
    if (cancel->sequence != awaited_) return;
  }
  if (std::holds_alternative<to_rank::Load>(message)) slots_to_load_ = std::move(slots);
  mailbox_.push_back(message);
  read_mailbox();
}

void FakeRank::wait_for(State state) {
  state_ = state;
  read_mailbox();
}

void FakeRank::read_mailbox() {
  while (state_ != State::busy && alive() && !mailbox_.empty()) {
    const ToRank message = mailbox_.front();
    mailbox_.pop_front();
    on_message(message);
  }
}

void FakeRank::on_message(const ToRank& message) {
  const auto* cancel = std::get_if<to_rank::Cancel>(&message);
  const bool cancels_ours = cancel != nullptr && cancel->sequence == taken_;
  if (std::holds_alternative<to_rank::Refused>(message)) return exit({.code = 1});

  if (state_ == State::restore) {
    if (const auto* welcome = std::get_if<to_rank::Welcome>(&message)) {
      adapted_ = welcome->adapted;
      agent_.say(rank_, from_rank::Declare{{.name = "batch",
                                            .role = Role::batch,
                                            .value = 64,
                                            .changes_results = world_.batch_has_caveat,
                                            .keeps_global_batch = true,
                                            .in_place = world_.in_place}});
      agent_.say(rank_, from_rank::Can{capability::stop});
      agent_.say(rank_, from_rank::Ready{});
    } else if (const auto* order = std::get_if<to_rank::Load>(&message)) {
      load(order->snapshot);
    } else if (const auto* begin = std::get_if<to_rank::Begin>(&message)) {
      require(begin->step == (loaded_ ? loaded_->second : 0), "a rank begins at the step that it has loaded");
      agent_.job.on_begun(loaded_ ? loaded_->first : SnapshotId{}, begin->step);
      pulse_.heartbeat = {Phase::train, begin->step};
      go_on();
    }
  } else if (state_ == State::answer_to_want) {
    if (std::holds_alternative<to_rank::Skip>(message)) go_on();
    if (const auto* order = std::get_if<to_rank::Take>(&message))
      take(*order, [this] { finishing_ ? wait_for(State::saved) : go_on(); });
  } else if (state_ == State::farewell) {
    if (std::holds_alternative<to_rank::Farewell>(message)) exit({.code = 1});
  } else if (state_ == State::verdict) {
    if (const auto* retune = std::get_if<to_rank::Retune>(&message)) {
      adapted_ = retune->adapted;
      return go_on();
    }
    stopped_ = std::holds_alternative<to_rank::Stop>(message);
    if (stopped_) state_ = State::saved;
    if (cancels_ours) go_on();
  } else if (std::holds_alternative<to_rank::Saved>(message)) {
    exit({.code = stopped_ ? 75 : 0});
  } else if (cancels_ours && !stopped_) {
    want(true);
  }
}

void FakeRank::load(SnapshotId id) {
  state_ = State::busy;
  after(20ms, [this, id, slots = std::exchange(slots_to_load_, {})] {
    const Disk& disk = world_.disk;
    if (std::ranges::count(slots, nullptr) > 0) {
      agent_.say(rank_, from_rank::Loaded{0, Problem{Trouble::other, "the connection failed"}});
      return wait_for(State::restore);
    }
    for (const auto& slot : slots)
      require(slot->holds == id && !slot->failed_validation && !slot->writable,
              "a slot is loaded only when it is whole and beyond any process's reach");
    require(slots.empty() ? disk.committed.contains(id) : std::ssize(slots) > 0,
            "an abandoned checkpoint never comes back");
    ++world_.seen[slots.empty() ? "load from disk" : "load from memory"];
    // Damage shows only to the rank that reads the damaged bytes.
    const bool sound = !slots.empty() || !disk.damaged.contains(id) || rank_ != ranks_ - 1;
    loaded_ = sound ? std::optional(std::pair(id, world_.step_of.at(id))) : std::nullopt;
    agent_.say(rank_,
               sound ? from_rank::Loaded{loaded_->second} : from_rank::Loaded{0, Problem{Trouble::damaged, "bad"}});
    wait_for(State::restore);
  });
}

void FakeRank::take_step() {
  if (!std::exchange(in_forward_pass_, false) && world_.linked) return;  // It has raised.
  if (world_.linked) agent_.job.on_update(adapted_);
  updating_ = true;
  after(20ms, [this] { on_step(); });
}

void FakeRank::on_step() {
  ++pulse_.heartbeat.step;
  ++pulse_.beats;
  updating_ = false;
  pulse_.recorded_step = step();
  if (!world_.linked) return step() == world_.last_step ? exit({}) : agent_.job.reach_collective();
  if (!std::exchange(measured_, true)) agent_.say(rank_, from_rank::Measured{bytes()});
  const auto evaluate = [this] { step() % world_.evaluate_every == 0 ? want(false) : go_on(); };
  if (!named_ || step() < named_->snapshot.step) return evaluate();
  const to_rank::Take order = *std::exchange(named_, std::nullopt);
  take(order, [=, this] { order.then_stop || order.then_retune ? wait_for(State::verdict) : evaluate(); });
}

void FakeRank::go_on() {
  state_ = State::busy;
  pulse_.heartbeat.phase = Phase::train;
  if (step() >= world_.last_step) return want(true);
  in_forward_pass_ = true;
  after(20ms, [this] {
    if (in_forward_pass_) agent_.job.reach_collective();
  });
}

void FakeRank::want(bool last) {
  if (!std::exchange(measured_, true)) agent_.say(rank_, from_rank::Measured{bytes()});
  finishing_ = last;
  pulse_.heartbeat.phase = Phase::save;
  agent_.say(rank_, from_rank::Want{step(), last});
  wait_for(State::answer_to_want);
}

void FakeRank::take_at_failure(const to_rank::TakeAtFailure& order) {
  const SnapshotId id = order.snapshot.id;
  if (cancelled_ >= id.sequence) return;
  if (step() < order.snapshot.step && state_ != State::farewell)
    return after(200ms, [=, this] { take_at_failure(order); });
  const auto has_weights = [=, this] { return step() == order.snapshot.step && !updating_; };
  const auto refuse = [=, this] {
    ++world_.seen["too late at a failure"];
    agent_.say(rank_, from_rank::Taken{.sequence = id.sequence, .problem = Problem{}, .for_rank = order.for_rank});
  };
  if (!has_weights()) return refuse();
  if (order.for_rank) {
    require(agent_.ranks.contains(*order.for_rank), "a dead rank's records are read on its own node");
    require(agent_.ranks.at(*order.for_rank)->pulse_.recorded_step >= step(),
            "a failure snapshot is of a step that every rank has finished");
  }
  std::shared_ptr<Slot> slot;
  if (order.slot) {
    agent_.say(rank_, from_rank::Copying{*order.slot});
    slot = std::make_shared<Slot>();
    auto& own = slots_.at(static_cast<std::size_t>(*order.slot));
    if (!order.for_rank && own) own->holds.reset();
    if (!order.for_rank) own = slot;
  }
  after(order.slot ? 5ms : 50ms, [=, this] {
    if (!has_weights() || (!slot && world_.disk.full)) return refuse();
    ++world_.seen[!slot            ? "failure snapshot on disk"
                  : order.for_rank ? "payload of a dead rank"
                                   : "own payload at a failure"];
    if (slot) *slot = {.holds = id, .writable = !order.for_rank};
    if (!slot) world_.disk.written[id].insert(order.for_rank.value_or(rank_));
    agent_.say(rank_, from_rank::Taken{.sequence = id.sequence, .for_rank = order.for_rank}, slot);
  });
}

void FakeRank::miss(const to_rank::Take& order) {
  ++world_.seen["missed step"];
  agent_.say(rank_, from_rank::Taken{.sequence = order.snapshot.id.sequence, .problem = Problem{Trouble::too_late}});
}

void FakeRank::take(const to_rank::Take& order, const std::function<void()>& then) {
  const SnapshotId id = order.snapshot.id;
  require(order.snapshot.step == step(), "a snapshot holds the step that it is named for");
  state_ = State::busy;
  taken_ = id.sequence;
  std::shared_ptr<Slot> slot;
  if (order.slot) {
    auto& own = slots_.at(static_cast<std::size_t>(*order.slot));
    if (!own) own = std::make_shared<Slot>();
    slot = own;
    if (slot->holds) agent_.job.on_overwrite(*slot->holds, agent_);
    agent_.say(rank_, from_rank::Copying{*order.slot});
    slot->holds.reset();
  } else {
    ++world_.seen["snapshot without a slot"];
    world_.disk.being_written.insert(*(writing_ = id));
  }
  after(order.slot ? 5ms : 50ms, [=, this] {
    from_rank::Taken taken{.sequence = id.sequence};
    if (slot) {
      slot->holds = id;
    } else {
      world_.disk.being_written.erase(world_.disk.being_written.find(*std::exchange(writing_, std::nullopt)));
      if (world_.disk.full) taken.problem = {Trouble::disk_full, "no space"};
      if (!world_.disk.full) world_.disk.written[id].insert(rank_);
    }
    agent_.say(rank_, taken, slot);
    then();
  });
}

}  // namespace supervise::supervisor::simulation
