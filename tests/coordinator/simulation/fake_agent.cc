#include "tests/coordinator/simulation/fake_agent.h"

#include <algorithm>
#include <csignal>
#include <ranges>

#include "tests/coordinator/simulation/job.h"

namespace supervise::supervisor::simulation {

using namespace std::chrono_literals;

void FakeAgent::after(Duration usual, std::function<void()> action) {
  world_.after(world_.delay(usual), [this, action = std::move(action)] {
    if (up) action();
  });
}

void FakeAgent::send(Order order) {
  last_order_ = std::max(last_order_, world_.now + (node == head_node ? Duration{} : world_.delay(5ms)));
  world_.at(last_order_, [this, order = std::move(order)] {
    if (up) obey(order);
  });
}

void FakeAgent::report(Report report) {
  if (!up) return;
  last_report_ = std::max(last_report_, world_.now + (node == head_node ? Duration{} : world_.delay(5ms)));
  world_.at(last_report_, [this, report = std::move(report)] {
    if (!removed) job.deliver(node, report);
  });
}

void FakeAgent::obey(const Order& order) {
  const bool needs_pool = std::holds_alternative<order::Signal>(order) || std::holds_alternative<order::End>(order);
  if (starting_ && needs_pool) return deferred_.push_back(order);
  std::visit([this](const auto& held) { on(held); }, order);
}

bool FakeAgent::has_live_rank() const {
  return (up && unkillable && attempt_ > 0) ||
         std::ranges::any_of(ranks, [](const auto& entry) { return entry.second->alive(); });
}

std::uint64_t FakeAgent::bytes() const {
  std::uint64_t total = 0;
  for (const auto& [number, rank] : ranks) total += rank->bytes();
  return total;
}

void FakeAgent::crash() {
  up = false;
  writing_slots_ = false;
  for (const auto& [number, rank] : ranks) rank->exit({.signal = SIGKILL});
}

void FakeAgent::remove() {
  crash();
  removed = true;
}

void FakeAgent::heartbeat() {
  report::Heartbeat beat;
  for (const auto& [number, rank] : ranks) {
    if (const auto pulse = rank->pulse()) beat.vitals.pulses[number] = *pulse;
  }
  report(std::move(beat));
}

void FakeAgent::on(const order::Start& order) {
  starting_ = true;
  attempt_ = order.attempt;
  after(10ms, [this, assignment = order.assignment] {
    starting_ = false;
    report(report::Started{});
    for (int rank = assignment.first_rank; rank < assignment.first_rank + assignment.processes; ++rank)
      (ranks[rank] = std::make_shared<FakeRank>(world_, *this, rank, assignment.world_size))->start();
    for (const Order& waiting : std::exchange(deferred_, {})) obey(waiting);
  });
}

void FakeAgent::on(const order::Signal& order) {
  for (const auto& [number, rank] : ranks) rank->exit({.signal = order.signal});
}

void FakeAgent::on(const order::Sample& /*order*/) {
  after(5ms, [this] {
    if (!ranks.empty()) report(report::Sampled{{.headroom = world_.headroom.at(static_cast<std::size_t>(node))}});
  });
}

void FakeAgent::on(const order::End& order) {
  after(has_live_rank() ? order.grace + 10ms : 10ms, [this, attempt = attempt_] { end_pool(attempt); });
}

void FakeAgent::end_pool(std::int64_t attempt) {
  if (attempt != attempt_ || ranks.empty()) return;
  AttemptResult result;
  for (const auto& [number, rank] : ranks) {
    rank->exit({.signal = SIGKILL});
    result.evidence.ranks.push_back({.rank = number, .output = std::exchange(output, "")});
  }
  if (unkillable) result.survivor = "a process";
  heartbeat();
  ranks.clear();
  report(report::Ended{std::move(result)});
}

void FakeAgent::on(const order::Answer& order) {
  if (const auto rank = ranks.find(static_cast<int>(order.connection)); rank != ranks.end())
    rank->second->receive(order.message, {});
}

std::vector<std::shared_ptr<Slot>> FakeAgent::slots_for(const to_rank::Load& load) {
  auto by_rank = slots_[load.snapshot];
  for (const RemoteSlots& remote : load.remote) {
    const FakeAgent* const holder = job.find_by_key(remote.key);
    const bool is_held = holder->slots_.contains(load.snapshot);
    require(is_held || job.has_lost_a_node(), "a node holds its slots for as long as others read them");
    const bool reachable = holder->up && is_held && !world_.one_in(30);
    ++world_.seen[reachable ? "load from another node" : "another node is out of reach"];
    for (const int rank : remote.ranks) by_rank[rank] = reachable ? holder->slots_.at(load.snapshot).at(rank) : nullptr;
  }
  require(std::ssize(by_rank) == world_.ranks_of.at(load.snapshot), "a rank is told where every part of a snapshot is");
  const auto slots = std::views::values(by_rank);
  return {slots.begin(), slots.end()};
}

void FakeAgent::on(const order::Tell& order) {
  const auto slots =
      order.slots ? slots_for(std::get<to_rank::Load>(order.message)) : std::vector<std::shared_ptr<Slot>>{};
  for (const auto& [number, rank] : ranks) {
    if (order.rank.value_or(number) == number) rank->receive(order.message, slots);
  }
}

void FakeAgent::say(int rank, const FromRank& message, const std::shared_ptr<Slot>& slot) {
  if (slot && slots_.contains(*slot->holds))
    slots_[*slot->holds][std::get<from_rank::Taken>(message).for_rank.value_or(rank)] = slot;
  if (node == head_node || std::holds_alternative<from_rank::Leaving>(message)) heartbeat();
  report(report::Said{rank, message, slot != nullptr});
}

void FakeAgent::on_exit(int rank, bool joined, policies::Ending ending) {
  heartbeat();
  if (joined) report(report::Left{rank});
  report(report::Exited{rank, ending});
}

void FakeAgent::on(const order::HoldSlots& order) {
  std::erase_if(slots_, [&](const auto& entry) { return std::ranges::count(order.snapshots, entry.first) == 0; });
  for (const SnapshotId id : order.snapshots) slots_.try_emplace(id);
  usage_ = order.usage;
  require(slots_.size() <= 4, "a node holds no slot that is not needed");
  // The slot that the attempt was restored from counts as free, and it is no larger than one of these.
  const auto free = static_cast<std::uint64_t>(world_.headroom.at(static_cast<std::size_t>(node))) + 6000;
  require(usage_.mapped <= free / 2, "slots take at most half of a node's free memory");
}

void FakeAgent::on(const order::Validate& order) {
  require(!job.has_live_rank() || job.has_unkillable_rank(), "slots are validated only when the pool is gone");
  const auto slots = slots_[order.snapshot.id];
  require(!slots.empty(), "a node holds the slots that it is asked to validate");
  if (world_.one_in(20)) slots.begin()->second->failed_validation = world_.has_lost_data = true;
  const bool whole = std::ranges::all_of(slots, [&](const auto& entry) {
    return entry.second->holds == order.snapshot.id && !entry.second->failed_validation;
  });
  world_.ranks_of[order.snapshot.id] = order.snapshot.ranks;
  report::Validated answer{whole ? std::nullopt : std::optional<std::string>("torn")};
  const auto numbers = std::views::keys(slots);
  if (whole && order.serve) answer.served = {.ranks = {numbers.begin(), numbers.end()}, .key = key};
  after(10ms, [this, answer] { report(answer); });
}

void FakeAgent::kill_writer(bool silently) {
  const auto number = std::exchange(writer_job_, std::nullopt);
  writing_slots_ = false;
  if (number && !silently) report(report::WriterDied{*number, "was killed"});
}

void FakeAgent::on(const order::Write& order) {
  require(!writer_job_, "a writer has one job at a time");
  const auto* write = std::get_if<job::WriteData>(&order.job);
  require(write != nullptr || node == head_node, "only the head node changes what is committed");
  writer_job_ = order.number;
  writing_slots_ = write != nullptr;
  const auto slots = write != nullptr ? slots_[write->snapshot.id] : std::map<int, std::shared_ptr<Slot>>{};
  after(write != nullptr ? 150ms : 20ms, [this, order, slots] {
    if (writer_job_ != order.number) return;
    writing_slots_ = false;
    const from_writer::Done done = do_job(order.job, slots);
    // A writer may also die between doing its job and saying so.
    after(5ms, [this, number = order.number, done] {
      if (writer_job_ != number) return;
      writer_job_.reset();
      report(report::Wrote{number, done});
    });
  });
}

from_writer::Done FakeAgent::do_job(const WriterJob& task, const std::map<int, std::shared_ptr<Slot>>& slots) {
  Disk& disk = world_.disk;
  from_writer::Done done;
  std::visit(
      Overloaded{[&](const job::WriteData& write) {
                   require(!slots.empty(), "a node holds the slots that it is asked to write");
                   for (const auto& [rank, slot] : slots) {
                     require(slot->holds == write.snapshot.id, "a slot is not overwritten while it is written out");
                     if (!disk.full) disk.written[write.snapshot.id].insert(rank);
                   }
                   if (disk.full) done.problem = {Trouble::disk_full, "no space"};
                 },
                 [&](const job::Commit& order) { done = commit(order.snapshot); },
                 [&](const job::List&) {
                   for (const auto& [id, info] : disk.committed) done.listed.push_back(id);
                 },
                 [&](const job::Discard& discard) {
                   const auto& id = discard.snapshot;
                   require(
                       !job.is_writing_slots() && (id ? !disk.being_written.contains(*id) : disk.being_written.empty()),
                       "nothing is discarded while it may still be written");
                   if (id) ++world_.seen["discard"];
                   id ? static_cast<void>(disk.written.erase(*id)) : disk.written.clear();
                 },
                 [&](const job::AbandonAfter& abandon) {
                   ++world_.seen["fall back"];
                   disk.committed.erase(disk.committed.upper_bound(abandon.snapshot), disk.committed.end());
                 }},
      task);
  return done;
}

from_writer::Done FakeAgent::commit(const checkpoint::SnapshotInfo& snapshot) {
  Disk& disk = world_.disk;
  if (std::ssize(disk.written[snapshot.id]) < snapshot.ranks) {
    require(job.has_lost_a_node(), "the manifest waits for the data of every node");
    return {.problem = Problem{Trouble::missing, "a part is missing"}};
  }
  disk.committed[snapshot.id] = snapshot;
  return {.committed = snapshot};
}

}  // namespace supervise::supervisor::simulation
