#include <gtest/gtest.h>

#include <algorithm>

#include "policies/decision/remedies.h"
#include "supervisor/base/numbers.h"
#include "tests/coordinator/simulation/job.h"

namespace supervise::supervisor::simulation {
namespace {

using namespace std::chrono_literals;

constexpr int max_nodes = 64;
constexpr int jobs_with_faults = 3;

void choose_run(World& world) {
  world.nodes = world.one_in(100) ? max_nodes - world.below(2) * world.below(max_nodes / 2)
                : world.one_in(2) ? 1
                                  : 2 + world.below(3);
  Cluster& cluster = world.options.cluster;
  cluster.nodes = world.nodes;
  if (world.nodes <= 4 && world.one_in(2)) {
    cluster.min_nodes = 1 + world.below(world.nodes);
    cluster.nodes = std::max(2, world.nodes + world.below(3));
    world.options.keep_recipe = world.one_in(4);
    world.batch_has_caveat = world.one_in(4);
  }
  world.options.ranks = world.nodes > 4 ? 1 : 1 + world.below(3);
  world.options.checkpoint_every = world.one_in(4) ? Interval(100ms) : Interval(Steps{1 + world.below(4)});
  world.linked = !world.one_in(10);
  world.in_place = world.one_in(2);
  // These runs are too short for the built-in policy to lift anything.
  if (world.one_in(2)) {
    world.options.lift_policy = [](const GoodStretch& stretch) {
      return policies::changes_between(stretch.knobs, stretch.own_knobs);
    };
  }
  world.last_step = 4 + world.below(cluster.min_nodes ? 30 : 9);
  world.evaluate_every = 2 + world.below(12);
  // Room for two slots, or on some nodes for one or none.
  const bool is_tight = world.one_in(3);
  for (int node = 0; node < max_nodes; ++node) world.headroom.push_back(is_tight ? 1000 * world.below(20) : 1'000'000);
}

/// Runs the same command again and again, as its user or a scheduler would. Once the faults cease, it must finish.
void run_history(World& world) {
  choose_run(world);
  for (int number = 0; number <= jobs_with_faults; ++number) {
    Job job(world);
    for (int faults = number < jobs_with_faults ? world.below(5) : 0; faults > 0; --faults)
      job.plan_fault(world.last_step * 150ms);
    for (int changes = world.options.cluster.min_nodes && number < jobs_with_faults ? world.below(8) : 0; changes > 0;
         --changes)
      job.plan_change_of_nodes(world.last_step * 100ms);
    if (job.run() == 0) return;
  }
  require(false, "a run that meets no fault finishes");
}

// SUPERVISE_SEED=N runs that history alone and prints its messages. SUPERVISE_HISTORIES=N runs so many.
TEST(Simulation, EveryHistoryKeepsEveryInvariant) {
  const auto only = parse_integer<std::uint64_t>(environment("SUPERVISE_SEED").value_or(""));
  const auto count = parse_integer<std::uint64_t>(environment("SUPERVISE_HISTORIES").value_or("")).value_or(10'000);
  std::map<std::string, int> seen;
  for (std::uint64_t seed = only.value_or(0); seed < (only ? *only + 1 : count); ++seed) {
    World world(seed);
    world.traced = only.has_value();
    try {
      run_history(world);
    } catch (const std::exception& error) {
      FAIL() << "with SUPERVISE_SEED=" << seed << ", this does not hold: " << error.what();
    }
    for (const auto& [what, times] : world.seen) seen[what] += times;
    if (world.nodes == max_nodes) ++seen["64 nodes"];
  }
  if (only) return;
  // Otherwise the histories would have stopped reaching the cases that they are there for.
  for (const char* what : {"64 nodes",
                           "discard",
                           "fall back",
                           "load from disk",
                           "load from memory",
                           "missed step",
                           "node-lost",
                           "process",
                           "lift in place",
                           "lift by a restart",
                           "raise",
                           "payload of a dead rank",
                           "own payload at a failure",
                           "failure snapshot on disk",
                           "too late at a failure",
                           "snapshot without a slot",
                           "supervisor-killed",
                           "load from another node",
                           "another node is out of reach",
                           "fewer nodes",
                           "more nodes",
                           "a spare steps in",
                           "a number is used again",
                           "a node is left out",
                           "more nodes have joined",
                           "a node is leaving"})
    EXPECT_GT(seen[what], 0) << what;
}

}  // namespace
}  // namespace supervise::supervisor::simulation
