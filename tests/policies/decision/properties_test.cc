#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <cstdlib>

#include "policies/decision/recipe.h"
#include "tests/policies/decision/simulated_run.h"

namespace supervise::policies {
namespace {

std::int64_t between(std::int64_t low, std::int64_t high) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(low, high + 1));
}
bool coin() { return between(0, 1) == 1; }

Knob any_knob(const std::string& name, Role role, std::int64_t most) {
  const auto value = between(1, most);
  return {.name = name, .role = role, .value = value, .floor = coin() ? 1 : between(1, value)};
}

std::vector<Knob> any_knobs() {
  std::vector<Knob> knobs{any_knob("batch", Role::batch, 300),
                          any_knob("ranks", Role::ranks, 16),
                          {"accumulation", Role::accumulation, between(1, 12)}};
  for (const auto& knob : std::vector<Knob>{any_knob("eval_batch", Role::eval_batch, 64),
                                            {"local_eval", Role::local_eval, 0, {}, 0},
                                            {"spans", Role::cap, {}, between(25, 400), 25},
                                            any_knob("pairs", Role::cap, 100),
                                            {"workers", Role::loader_workers, between(0, 16), {}, 0},
                                            {"slots", Role::slots, 2, {}, 0},
                                            {"open_files", Role::open_files, 1024, between(1024, 1025)},
                                            {"--resume", Role::resume}}) {
    if (coin()) knobs.push_back(knob);
  }
  return knobs;
}

Diagnosis any_failure(Cause last) {
  const auto bytes = [] { return coin() ? std::optional<std::uint64_t>(between(0, 50)) : std::nullopt; };
  return {.cause = static_cast<Cause>(between(0, static_cast<int>(coin() ? Cause::host_memory : last))),
          .phase = static_cast<Phase>(between(0, static_cast<int>(Phase::save))),
          .location = coin() ? "here" : "there",
          .memory = {bytes(), bytes(), bytes(), bytes().value_or(0), between(0, 5) == 0, coin()}};
}

/// RC_PARAMS can give another seed.
void holds(const std::function<void()>& property) {
  setenv("RC_PARAMS", "seed=20260101 max_success=400", 0);
  EXPECT_TRUE(rc::check([&] { property(); }));
}

TEST(AnyFailures, RespectFloorsAndKeepTheGlobalBatch) {
  holds([] {
    SimulatedRun run{.knobs = any_knobs(), .max_restarts = static_cast<int>(between(0, 30))};
    const auto global = run["batch"] * run["accumulation"] * run["ranks"];
    const auto start = run.knobs;
    for (auto failures = between(1, 30); failures > 0; --failures) {
      run.fail(any_failure(Cause::disk_full), between(0, 3) == 0);
      RC_ASSERT(run["batch"] * run["accumulation"] * run["ranks"] == global);
      for (const auto& knob : run.knobs) RC_ASSERT(knob.value.value_or(knob.floor) >= knob.floor);
      RC_ASSERT(run["batch"] <= *start[0].value && run["ranks"] <= *start[1].value);
    }
  });
}

TEST(AnyFailures, EndWithinTheLimitWhenThereIsNoProgress) {
  holds([] {
    SimulatedRun run{.knobs = any_knobs(), .max_restarts = static_cast<int>(between(0, 12)), .adapt = coin()};
    const auto start = run.knobs;
    int restarts = 0;
    while (run.fail(any_failure(Cause::disk_full)).action == Action::restart) RC_ASSERT(++restarts <= run.max_restarts);
    RC_ASSERT(run.adapt || run.knobs == start);
  });
}

TEST(AnyFailures, ChangeNoResultUnderKeepRecipe) {
  holds([] {
    SimulatedRun run{.knobs = any_knobs(), .max_restarts = 30, .keep_recipe = true};
    for (Knob& knob : run.knobs) knob.changes_results = knob.role != Role::accumulation && coin();
    if (coin()) std::erase_if(run.knobs, [](const Knob& knob) { return knob.role == Role::accumulation; });
    const auto start = run.knobs;
    for (auto failures = between(1, 30); failures > 0; --failures) {
      Diagnosis failure = any_failure(Cause::disk_full);
      failure.summary = std::to_string(between(0, 5));
      run.fail(failure, between(0, 3) == 0);
      RC_ASSERT(keeps_recipe(start, run.knobs));
    }
  });
}

TEST(AnyMemoryFailure, EndsByItselfWithoutTryingTheSameKnobsTwice) {
  holds([] {
    SimulatedRun run{.knobs = any_knobs(), .max_restarts = 1000};
    Diagnosis failure = any_failure(Cause::host_memory);
    failure.memory.leak = false;
    while (run.fail(failure).action == Action::restart) {
      const auto earlier = std::ranges::count(run.history, run.knobs, &PastFailure::knobs);
      RC_ASSERT(earlier == 0 || run.history.size() == 1U);
      RC_ASSERT(run.history.size() < 60U);
      const bool has_eval_knob = find_knob(run.knobs, "eval_batch") != nullptr;
      RC_ASSERT(failure.phase != Phase::eval || !has_eval_knob || run["batch"] == *run.history[0].knobs[0].value);
    }
  });
}

TEST(AnyTrainerThatCanFit, IsMadeToFitWithinTheDefaultLimit) {
  holds([] {
    const std::vector<Knob> knobs{{"batch", Role::batch, std::int64_t{1} << between(0, 9)},
                                  {"accumulation", Role::accumulation, 1},
                                  {"workers", Role::loader_workers, between(0, 16), {}, 0},
                                  {"ranks", Role::ranks, std::int64_t{1} << between(0, 3)},
                                  {"spans", Role::cap, {}, 200, 25}};
    const std::array cost{between(0, 50), between(0, 50), between(0, 50), between(0, 3)};
    const auto memory = [&](std::int64_t ranks, std::int64_t batch, std::int64_t workers, std::int64_t spans) {
      return ranks * (cost[0] + cost[1] * batch + cost[2] * workers + cost[3] * (spans < 0 ? 1000 : spans));
    };
    const auto limit = memory(1, 1, 0, 25) * between(1, 100);
    SimulatedRun run{knobs};
    const Diagnosis failure{.cause = coin() ? Cause::host_memory : Cause::killed};
    while (memory(run["ranks"], run["batch"], run["workers"], run["spans"]) > limit) {
      RC_ASSERT(run.fail(failure).action == Action::restart);
    }
  });
}

}  // namespace
}  // namespace supervise::policies
