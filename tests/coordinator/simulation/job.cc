#include "tests/coordinator/simulation/job.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/core/demangle.hpp>
#include <csignal>

#include "supervisor/protocol/cluster_messages.h"
#include "supervisor/protocol/encoding.h"

namespace supervise::supervisor::simulation {

using namespace std::chrono_literals;

namespace {

/// The name of a variant's alternative, followed by that of the message which it carries to or from a rank.
std::string type_of(const auto& variant) {
  return std::visit(
      [](const auto& held) {
        const std::string name = boost::core::demangle(typeid(held).name());
        std::string last = name.substr(name.rfind(':') + 1);
        if constexpr (requires { held.message.index(); }) last += ' ' + type_of(held.message);
        return last;
      },
      variant);
}

}  // namespace

Job::Job(World& world) : world_(world) {
  std::vector<Member> members;
  for (int node = 0; node < world.nodes; ++node) {
    agents_.emplace_back(world, *this, node);
    members.push_back({node, "host", *world.options.ranks});
  }
  KnobSet knobs({.ranks = world.options.ranks, .open_files = 1024, .max_open_files = 4096});
  world.disk.journal.emplace_back(event::Started{.run_id = "id", .knobs = knobs.given(), .nodes = world.nodes});
  for (const Event& event : world.disk.journal) durable_.apply(event);
  coordinator_.emplace(Run{world.options, "/run", "run", durable_, Membership(members), false, world.now},
                       std::move(knobs));
}

std::optional<int> Job::run() {
  const Time deadline = world_.now + 20min;
  carry_out(coordinator_->start());
  tick();
  while (!exit_code_ && !killed_) {
    const auto next = world_.agenda.extract(world_.agenda.begin());
    world_.now = next.key();
    require(world_.now < deadline, "every wait is bounded");
    next.mapped()();
  }
  for (FakeAgent& agent : agents_) agent.crash();
  world_.agenda.clear();
  world_.disk.full = false;
  return exit_code_;
}

void Job::tick() {
  // While a timeout is all that the run waits for, fewer ticks save time.
  const bool is_quiet = world_.agenda.empty() || world_.agenda.begin()->first > world_.now + 1s;
  for (FakeAgent& agent : agents_) {
    if (agent.node == head_node || (!is_quiet && world_.one_in(2))) agent.heartbeat();
  }
  world_.after(is_quiet ? 1s : 50ms, [this] { tick(); });
}

void Job::deliver(int node, const Report& report) {
  if (world_.traced && !std::holds_alternative<report::Heartbeat>(report))
    fmt::print("from node {}: {} {}\n", node, type_of(report), encode(ToHead(to_head::Deliver{report})));
  carry_out(coordinator_->handle(node, report, world_.now));
}

void Job::carry_out(std::vector<AddressedOrder> orders) {
  FakeAgent& head = agents_.front();
  for (auto& [node, order] : orders) {
    if (world_.traced && !std::holds_alternative<order::Publish>(order))
      fmt::print("  to node {}: {} {}\n", node, type_of(order), encode(ToFollower(to_follower::Deliver{order})));
    require(!exit_code_ || std::holds_alternative<order::Say>(order), "nothing is done after the exit");
    if (const auto* tell = std::get_if<order::Tell>(&order)) {
      if (const auto* cancel = std::get_if<to_rank::Cancel>(&tell->message))
        cancelled_.insert({attempt_, cancel->sequence});
    }
    if (const auto* start = std::get_if<order::Start>(&order)) check_start(*start);
    if (const auto* entry = std::get_if<order::Record>(&order)) {
      record(entry->event);
    } else if (const auto* exit = std::get_if<order::Exit>(&order)) {
      check_exit(exit->code);
    } else if (std::holds_alternative<order::Prepare>(order)) {
      require(!durable_.attempt_open, "a decision is journalled before it is acted on");
      world_.after(world_.delay(10ms), [&head] { head.report(report::Prepared{}); });
    } else if (std::holds_alternative<order::Recover>(order)) {
      head.report(report::Ended{{.evidence = {.ranks = {{0, policies::Ending{.signal = SIGKILL}}}}}});
    } else if (!std::holds_alternative<order::Say>(order) && !std::holds_alternative<order::Publish>(order)) {
      agents_.at(static_cast<std::size_t>(node)).send(std::move(order));
    }
  }
}

void Job::record(const Event& event) {
  if (const auto* committed = std::get_if<event::Committed>(&event))
    require(world_.disk.committed.contains(committed->info.id), "what the journal calls a checkpoint is on the disk");
  if (const auto* failure = std::get_if<event::Failure>(&event)) {
    require(failure->failure.diagnosis.cause != Cause::hang, "the protocols never deadlock");
    ++world_.seen[std::string(to_string(failure->failure.diagnosis.kind))];
  }
  if (const auto* lifted = std::get_if<event::Lifted>(&event)) {
    ++world_.seen[lifted->in_place ? "lift in place" : "lift by a restart"];
    if (!lifted->in_place) lifted_at_ = lifted->step;
  }
  last_record_ = std::max(last_record_, world_.now + world_.delay(10ms));
  world_.at(last_record_, [this, event] {
    durable_.apply(world_.disk.journal.emplace_back(event));
    agents_.front().report(report::Journalled{});
  });
}

void Job::check_start(const order::Start& start) {
  require(durable_.attempt == start.attempt, "an attempt is journalled before it starts");
  if (std::exchange(attempt_, start.attempt) == start.attempt) return;
  require(!has_live_rank(), "no attempt starts while a process of the last one lives");
  world_size_ = start.assignment.world_size;
  in_collective_ = 0;
  begun_from_.reset();
}

void Job::check_exit(int code) {
  require(durable_.ended && durable_.ended->exit_code == code, "the ending is journalled before the exit");
  const auto& committed = world_.disk.committed;
  if (code == 0 && world_.linked)
    require(!committed.empty() && committed.rbegin()->second.step == world_.last_step,
            "exit 0 means that the last step is durable");
  exit_code_ = code;
}

void Job::reach_collective() {
  if (++in_collective_ < world_size_) return;
  in_collective_ = 0;
  knobs_of_update_.reset();
  for (const FakeAgent& agent : agents_) {
    for (const auto& [number, rank] : agent.ranks) rank->take_step();
  }
}

void Job::on_update(const Adapted& adapted) {
  knobs_of_update_ = knobs_of_update_.value_or(adapted);
  require(adapted == knobs_of_update_, "all ranks change a knob after the same step");
}

void Job::on_begun(SnapshotId id, std::int64_t step) {
  if (begun_from_) return require(id == begun_from_, "all ranks restore the same snapshot");
  begun_from_ = id;
  const auto lifted_at = std::exchange(lifted_at_, std::nullopt);
  require(!lifted_at || step == lifted_at || world_.has_lost_data, "a planned restart loses no step");
  const Disk& disk = world_.disk;
  require(step > 0 || disk.committed.empty(), "a run that has checkpoints never starts from zero");
  for (const auto& [other, info] : disk.committed)
    require(other <= id && (info.step <= step || disk.damaged.contains(other)),
            "the newest sound snapshot is restored");
}

void Job::on_overwrite(SnapshotId id, const FakeAgent& agent) {
  const auto is_complete = [this](SnapshotId snapshot) {
    return std::ranges::all_of(agents_, [&](const FakeAgent& one) {
      return std::ranges::all_of(one.ranks, [&](const auto& entry) { return entry.second->holds(snapshot); });
    });
  };
  if (!agent.has_two_slots() || !is_complete(id)) return;
  // A rank that has been told to release its slots, or has ended, no longer shows what it held.
  if (!std::ranges::all_of(agents_, &FakeAgent::has_two_slots)) return;
  const auto is_another = [&](const auto& entry) { return entry.first != id && is_complete(entry.first); };
  require(cancelled_.contains(id) ||
              std::any_of(world_.step_of.lower_bound({attempt_, 0}), world_.step_of.end(), is_another),
          "with two slots, the only complete snapshot is never overwritten");
}

void Job::plan_fault(Duration within) {
  world_.after(within * world_.below(1000) / 1000, [this] { strike(); });
}

void Job::strike() {
  FakeAgent& agent = agents_.at(static_cast<std::size_t>(world_.below(world_.nodes)));
  Disk& disk = world_.disk;
  switch (world_.below(15)) {
    case 0:
      agent.kill_writer(false);
      break;
    case 1:
      agent.kill_writer(true);
      break;
    case 2:
      if (agent.node == head_node) {
        killed_ = true;
      } else if (agent.up) {
        agent.crash();
        // Its connection closes after what it had sent, or it falls silent.
        const bool closed = world_.one_in(2);
        world_.after(closed ? 100ms : 30s,
                     [this, &agent, closed] { deliver(agent.node, report::Lost{"is gone", closed}); });
      }
      break;
    case 3:
      agent.report(report::Signalled{world_.one_in(2) ? SIGTERM : SIGINT});
      break;
    case 4:
      disk.full = world_.has_lost_data = true;
      world_.after(world_.delay(300ms), [&disk] { disk.full = false; });
      break;
    case 5:
      if (disk.committed.size() > disk.damaged.size() + 1) disk.damaged.insert(disk.committed.rbegin()->first);
      killed_ = true;
      break;
    case 6:
      if (agent.has_live_rank()) agent.report(report::MemoryShort{static_cast<Relief>(1 + world_.below(4))});
      break;
    case 7:
      agent.report(report::ResetWanted{});
      break;
    case 8:
      agent.unkillable = agent.has_live_rank() && world_.one_in(4);
      break;
    case 9:
      if (!agent.ranks.empty()) agent.ranks.begin()->second->raise();
      break;
    default:
      if (!agent.ranks.empty())
        agent.ranks.rbegin()->second->exit(world_.one_in(4) ? policies::Ending{1} : policies::Ending{0, SIGKILL});
  }
}

}  // namespace supervise::supervisor::simulation
