#include "tests/coordinator/scripted_cluster.h"

#include <csignal>

namespace supervise::supervisor {

ScriptedCluster::ScriptedCluster(Options given, History history)
    : capabilities{capability::overlap}, options(std::move(given)) {
  KnobSet knobs({.ranks = options.ranks, .open_files = 1024, .max_open_files = 4096});
  std::vector<Member> members;
  for (int node = 0; node < options.cluster.nodes.value_or(1); ++node)
    members.push_back({node, "host-" + std::to_string(node), options.ranks.value_or(1)});
  journal.emplace_back(
      event::Started{.run_id = "id", .knobs = knobs.given(), .nodes = static_cast<int>(members.size())});
  history.apply(journal.back());
  coordinator.emplace(Run{options, "/run", "run", std::move(history), Membership(members), false, now_},
                      std::move(knobs));
  carry_out(coordinator->start());
  settle();
}

void ScriptedCluster::deliver(const Report& report, int node) { carry_out(coordinator->handle(node, report, now_)); }

void ScriptedCluster::settle() {
  for (; !answers_.empty(); answers_.pop_front()) deliver(answers_.front().second, answers_.front().first);
}

void ScriptedCluster::report(const Report& report, int node) {
  deliver(report, node);
  settle();
}

void ScriptedCluster::tick() { report(report::Heartbeat{vitals_}); }

void ScriptedCluster::pass(Duration time) {
  now_ += time;
  tick();
}

void ScriptedCluster::from(int rank, const FromRank& message) {
  const bool has_slot = std::holds_alternative<from_rank::Taken>(message) && last_take(rank).slot;
  report(report::Said{rank, message, has_slot}, node_of(rank));
}

void ScriptedCluster::from_all(const FromRank& message) {
  for (int rank = 0, count = ranks(); rank < count; ++rank) from(rank, message);
}

void ScriptedCluster::join() {
  for (int rank = 0; rank < ranks(); ++rank) {
    report(report::Hello{rank, {protocol_version, "", rank, ranks(), "", capabilities}}, node_of(rank));
    vitals_.pulses[rank] = {};
  }
  from_all(from_rank::Declare{{.name = "micro_batch", .role = Role::batch, .value = 8, .keeps_global_batch = true}});
  from_all(from_rank::Ready{});
}

void ScriptedCluster::begin_training() {
  join();
  while (job) writer_done();
  reach(1);
  from_all(from_rank::Measured{.bytes = 1000});
}

void ScriptedCluster::reach(std::int64_t step, std::int64_t samples) {
  for (auto& [rank, pulse] : vitals_.pulses) {
    pulse = {.heartbeat = {Phase::train, step}, .beats = pulse.beats + 1, .recorded_step = step};
    pulse.samples = samples;
  }
  tick();
}

void ScriptedCluster::take(int rank, std::optional<Problem> problem) {
  const to_rank::Take order = last_take(rank);
  if (order.slot && !problem) from(rank, from_rank::Copying{*order.slot});
  from(rank, from_rank::Taken{.sequence = order.snapshot.id.sequence, .problem = std::move(problem)});
}

void ScriptedCluster::take_all() {
  reach(last_take().snapshot.step);
  for (int rank = 0, count = ranks(); rank < count; ++rank) take(rank);
}

void ScriptedCluster::exits(int rank, policies::Ending ending) {
  if (vitals_.pulses.contains(rank)) deliver(report::Left{rank}, node_of(rank));
  report(report::Exited{rank, ending}, node_of(rank));
}

void ScriptedCluster::writer_done(from_writer::Done done) {
  if (const auto* commit = std::get_if<job::Commit>(&job.value())) done.committed = commit->snapshot;
  job.reset();
  report(report::Wrote{ordered<order::Write>().back().number, done});
}

void ScriptedCluster::carry_out(const std::vector<AddressedOrder>& orders) {
  for (const auto& [node, order] : orders) carry_out(node, orders_[node].emplace_back(order));
}

void ScriptedCluster::carry_out(int node, const Order& order) {
  const auto answer = [&](Report report) { answers_.emplace_back(node, std::move(report)); };
  std::visit(
      Overloaded{
          [&](const order::Record& record) {
            journal.push_back(record.event);
            if (!journal_stalled) answer(report::Journalled{});
          },
          [&](const order::Say& say) { said += say.text + '\n'; },
          [&](const order::Publish& publish) { live = publish.live; },
          [&](const order::Exit& exit) { exit_code = exit.code; },
          [&](const order::Prepare&) { answer(report::Prepared{}); },
          [&](const order::Recover& recover) {
            report::Ended ended;
            for (int rank = 0; rank < recover.processes; ++rank)
              ended.result.evidence.ranks.push_back({rank, policies::Ending{.signal = SIGKILL}});
            answer(ended);
          },
          [&](const order::Start& start) {
            assignments_[node] = start.assignment;
            pool_alive = true;
            vitals_ = {};
            sent_.clear();
            answer(report::Started{});
          },
          [&](const order::End&) { answer(end_pool(node)); },
          [&](const order::Sample&) {
            answer(report::Sampled{{.headroom = headroom.contains(node) ? headroom.at(node) : INT32_MAX}});
          },
          [&](const order::Answer& reply) { sent_[static_cast<int>(reply.connection)].push_back(reply.message); },
          [&](const order::Tell& message) { tell(node, message); },
          [&](const order::Validate&) { answer(report::Validated{}); },
          [&](const order::Write& write) {
            if (!std::holds_alternative<job::WriteData>(write.job)) {
              job = write.job;
            } else if (writes_slots_at_once) {
              answer(report::Wrote{write.number, from_writer::Done{}});
            }
          },
          [](const auto&) {}},
      order);
}

void ScriptedCluster::tell(int node, const order::Tell& order) {
  for (int rank = 0; rank < ranks(); ++rank) {
    if (node_of(rank) == node && order.rank.value_or(rank) == rank) sent_[rank].push_back(order.message);
  }
}

report::Ended ScriptedCluster::end_pool(int node) {
  AttemptResult result;
  for (int rank = 0; rank < ranks(); ++rank) {
    if (node_of(rank) == node) result.evidence.ranks.push_back({.rank = rank});
  }
  if (unkillable) result.survivor = "process 7 (train) on node-7";
  pool_alive = unkillable;
  return {result};
}

}  // namespace supervise::supervisor
