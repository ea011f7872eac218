#include "tests/supervisor/fake_host.h"

#include <csignal>

namespace supervise::supervisor {

FakeHost::FakeHost(Options given, History history) : options(std::move(given)) {
  KnobSet knobs({.ranks = options.ranks, .open_files = 1024, .most_open_files = 4096});
  const int nodes = options.cluster.nodes.value_or(1);
  record(event::Started{.run_id = "id", .knobs = knobs.given(), .nodes = nodes});
  history.apply(journal.back());
  const NodeMap map(std::vector(static_cast<std::size_t>(nodes), NodeMap::Member{options.ranks.value_or(1)}));
  loop.emplace(Run{options, "run", std::move(history), map, *this, *this}, "/run", std::move(knobs));
  loop->start();
  settle();
}

void FakeHost::settle() {
  for (; !answers_.empty(); answers_.pop_front()) answers_.front()();
}

void FakeHost::tick() {
  loop->on_tick(vitals_);
  settle();
}

void FakeHost::pass(Duration time) {
  now_ += time;
  tick();
}

void FakeHost::from(int rank, const FromRank& message) {
  const bool carries_slot = std::holds_alternative<from_rank::Taken>(message) && last_take(rank).slot;
  loop->on_message(rank, message, carries_slot ? Files{std::make_shared<Descriptor>()} : Files{});
  settle();
}

void FakeHost::from_all(const FromRank& message) {
  for (int rank = 0, count = ranks(); rank < count; ++rank) from(rank, message);
}

void FakeHost::join() {
  for (int rank = 0; rank < ranks(); ++rank) {
    loop->on_hello({protocol_version, "", rank, ranks()}, [&](const ToRank& answer) { send(rank, answer, {}); });
    vitals_.pulses[rank] = {};
  }
  from_all(from_rank::Declare{{.name = "micro_batch", .role = Role::batch, .value = 8, .keeps_global_batch = true}});
  from_all(from_rank::Ready{});
}

void FakeHost::begin_training() {
  join();
  while (job) writer_done();
  reach(1);
  from_all(from_rank::Measured{.bytes = 1000});
}

void FakeHost::reach(std::int64_t step) {
  for (auto& [rank, pulse] : vitals_.pulses) pulse = {{Phase::train, step}, pulse.beats + 1};
  tick();
}

void FakeHost::take(int rank, std::optional<Problem> problem) {
  const to_rank::Take order = last_take(rank);
  if (order.slot && !problem) from(rank, from_rank::Copying{*order.slot});
  from(rank, from_rank::Taken{.sequence = order.info.id.sequence, .problem = std::move(problem)});
}

void FakeHost::take_all() {
  reach(last_take().info.step);
  for (int rank = 0; rank < ranks(); ++rank) take(rank);
}

void FakeHost::exits(int rank, policies::Ending ending) {
  if (vitals_.pulses.contains(rank)) loop->on_worker_left(rank);
  loop->on_rank_exit(rank, ending);
  settle();
}

void FakeHost::writer_done(from_writer::Done done) {
  if (const auto* commit = std::get_if<job::Commit>(&job.value())) done.committed = commit->info;
  job.reset();
  loop->on_writer(done);
  settle();
}

void FakeHost::prepare(const LaunchRequest&) {
  answers_.emplace_back([this] { loop->on_prepared({.command = {"train"}}); });
}

void FakeHost::start_pool(const PoolPlan& plan) {
  if (std::exchange(pool_alive, true)) throw std::logic_error("an attempt began while the last one lived");
  plans.push_back(plan);
  journal_size_at_start.push_back(journal.size());
  vitals_ = {};
  sent_.clear();
  answers_.emplace_back([this] { loop->on_pool_started(); });
}

void FakeHost::end_pool(Duration, const std::optional<LaunchRequest>&) {
  answers_.emplace_back([this] {
    Remains remains;
    for (int rank = 0; rank < ranks(); ++rank) remains.evidence.ranks.push_back({.rank = rank});
    if (unkillable) remains.survivor = "process 7 (train) on node-7";
    pool_alive = unkillable;
    loop->on_pool_ended(remains);
  });
}

void FakeHost::recover_pool(std::int64_t, int processes, const LaunchRequest&) {
  Remains remains;
  for (int rank = 0; rank < processes; ++rank)
    remains.evidence.ranks.push_back({rank, policies::Ending{.signal = SIGKILL}});
  answers_.emplace_back([this, remains] { loop->on_pool_ended(remains); });
}

void FakeHost::sample_now() {
  answers_.emplace_back([this] { loop->on_sample({.headroom = headroom}); });
}

void FakeHost::vet(std::vector<Staged> candidates) {
  answers_.emplace_back([this, newest = candidates.front().info.id] { loop->on_vetted(newest); });
}

}  // namespace supervise::supervisor
