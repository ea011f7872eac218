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
    numbers_in_use_.insert(node);
    members.push_back({node, "host", *world.options.ranks});
  }
  KnobSet knobs({.ranks = world.options.ranks, .open_files = 1024, .max_open_files = 4096});
  world.disk.journal.emplace_back(event::Started{.run_id = "id", .knobs = knobs.given(), .nodes = world.nodes});
  for (const Event& event : world.disk.journal) durable_.apply(event);
  coordinator_.emplace(Run{world.options, "/run", "run", durable_, Membership(members), false, world.now},
                       std::move(knobs));
}

FakeAgent& Job::agent(int node) {
  const auto found = std::ranges::find(agents_.rbegin(), agents_.rend(), node, &FakeAgent::node);
  require(found != agents_.rend() && numbers_in_use_.contains(node), "orders go only to nodes that are in the run");
  return *found;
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
      if (const auto* take = std::get_if<to_rank::Take>(&tell->message)) step_to_stop_at_ = take->snapshot.step;
      if (std::holds_alternative<to_rank::Stop>(tell->message)) stopped_at_ = step_to_stop_at_;
    }
    if (std::holds_alternative<order::Notify>(order) &&
        std::get<order::Notify>(order).text.find("left out") != std::string::npos) {
      left_out_.insert(&agent(node));
      ++world_.seen["a node is left out"];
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
    } else if (std::holds_alternative<order::Remove>(order)) {
      require(!agent(node).has_live_rank() && !agent(node).is_writing_slots(),
              "a node is removed only when it is idle");
      agent(node).remove();
      numbers_in_use_.erase(node);
    } else if (!std::holds_alternative<order::Say>(order) && !std::holds_alternative<order::Publish>(order)) {
      agent(node).send(std::move(order));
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
  if (const auto* lifted = std::get_if<event::Lifted>(&event))
    ++world_.seen[lifted->in_place ? "lift in place" : "lift by a restart"];
  if (const auto* restart = std::get_if<event::Reconfigured>(&event)) ++world_.seen[restart->reason];
  if (const auto* attempt = std::get_if<event::Attempt>(&event)) check_members(attempt->members);
  last_record_ = std::max(last_record_, world_.now + world_.delay(10ms));
  world_.at(last_record_, [this, event] {
    durable_.apply(world_.disk.journal.emplace_back(event));
    agents_.front().report(report::Journalled{});
  });
}

void Job::check_members(const std::vector<Member>& members) {
  const Cluster& cluster = world_.options.cluster;
  require(std::ssize(members) >= cluster.min_nodes.value_or(world_.nodes) && std::ssize(members) <= cluster.nodes &&
              members.front().node == head_node,
          "an attempt has the head node, and as many nodes as --nnodes allows");
  const bool size_matters = world_.batch_has_caveat || !world_.linked;
  require(!world_.options.keep_recipe || !size_matters || std::ssize(members) == world_.nodes,
          "under --keep-recipe, the number of nodes changes only where that keeps the recipe");
  std::vector<const FakeAgent*> now;
  for (const Member& member : members) {
    require(!left_out_.contains(&agent(member.node)), "a node that was left out trains no more");
    now.push_back(&agent(member.node));
  }
  if (!members_.empty() && now != members_)
    ++world_.seen[now.size() < members_.size()   ? "fewer nodes"
                  : now.size() > members_.size() ? "more nodes"
                                                 : "a spare steps in"];
  members_ = std::move(now);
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
  for (const FakeAgent* agent : members_) {
    for (const auto& [number, rank] : agent->ranks) rank->take_step();
  }
}

void Job::on_update(const Adapted& adapted) {
  knobs_of_update_ = knobs_of_update_.value_or(adapted);
  require(adapted == knobs_of_update_, "all ranks change a knob after the same step");
}

void Job::on_begun(SnapshotId id, std::int64_t step) {
  if (begun_from_) return require(id == begun_from_, "all ranks restore the same snapshot");
  begun_from_ = id;
  const auto stopped_at = std::exchange(stopped_at_, std::nullopt);
  require(!stopped_at || step == stopped_at || world_.has_lost_data, "a planned restart loses no step");
  const Disk& disk = world_.disk;
  require(step > 0 || disk.committed.empty(), "a run that has checkpoints never starts from zero");
  for (const auto& [other, info] : disk.committed)
    require(other <= id && (info.step <= step || disk.damaged.contains(other)),
            "the newest sound snapshot is restored");
}

void Job::on_overwrite(SnapshotId id, const FakeAgent& agent) {
  const auto is_complete = [this](SnapshotId snapshot) {
    return std::ranges::all_of(members_, [&](const FakeAgent* one) {
      return std::ranges::all_of(one->ranks, [&](const auto& entry) { return entry.second->holds(snapshot); });
    });
  };
  if (!agent.has_two_slots() || !is_complete(id)) return;
  // A rank that has been told to release its slots, or has ended, no longer shows what it held.
  if (!std::ranges::all_of(members_, &FakeAgent::has_two_slots)) return;
  // The other one may have been an earlier attempt's, which went with a node that trains no more.
  if (has_lost_a_node()) return;
  const auto is_another = [&](const auto& entry) { return entry.first != id && is_complete(entry.first); };
  require(cancelled_.contains(id) ||
              std::any_of(world_.step_of.lower_bound({attempt_, 0}), world_.step_of.end(), is_another),
          "with two slots, the only complete snapshot is never overwritten");
}

void Job::plan_fault(Duration within) {
  world_.after(within * world_.below(1000) / 1000, [this] { strike(); });
}

void Job::plan_change_of_nodes(Duration within) {
  world_.after(within * world_.below(1000) / 1000, [this] { change_nodes(); });
}

void Job::lose(FakeAgent& agent) {
  if (!agent.up) return;
  world_.has_lost_data |= agent.holds_slots() || agent.has_live_rank();
  agent.crash();
  // Its connection closes after what it had sent, or it falls silent.
  const bool closed = !world_.one_in(4);
  world_.after(closed ? 100ms : 30s, [this, &agent, closed] {
    if (!agent.removed) deliver(agent.node, report::Lost{"is gone", closed});
  });
}

void Job::change_nodes() {
  if (agents_.size() == 1 || world_.one_in(2)) {
    int node = 1;
    while (numbers_in_use_.contains(node)) ++node;
    if (std::ranges::count(agents_, node, &FakeAgent::node) > 0) ++world_.seen["a number is used again"];
    numbers_in_use_.insert(node);
    agents_.emplace_back(world_, *this, node);
    return deliver(node, report::Joined{{node, "host", *world_.options.ranks}});
  }
  FakeAgent& agent = agents_.at(1 + static_cast<std::size_t>(world_.below(static_cast<int>(agents_.size()) - 1)));
  if (world_.one_in(2)) return lose(agent);
  if (world_.one_in(2)) return agent.report(report::Signalled{SIGTERM});
  if (!agent.has_live_rank() || agent.ranks.empty()) return;
  agent.output = "RuntimeError: CUDA error: uncorrectable ECC error encountered\n";
  agent.ranks.begin()->second->exit({.code = 1});
}

void Job::strike() {
  FakeAgent& agent = agents_.at(static_cast<std::size_t>(world_.below(static_cast<int>(agents_.size()))));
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
      } else {
        lose(agent);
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
