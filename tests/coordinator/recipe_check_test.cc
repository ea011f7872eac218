#include "supervisor/coordinator/recipe_check.h"

#include <gtest/gtest.h>

namespace supervise::supervisor {
namespace {

std::vector<Knob> factors(std::int64_t batch, std::int64_t accumulation, std::int64_t ranks = 1) {
  return {{"batch", Role::batch, batch}, {"passes", Role::accumulation, accumulation}, {"ranks", Role::ranks, ranks}};
}

Update update_of(std::int64_t step, std::int64_t rows, std::int64_t passes, int ranks = 1) {
  return {.step = step,
          .whole = true,
          .ranks = ranks,
          .passes = passes,
          .total = {rows * passes, 100 * passes},
          .largest = {rows, 100},
          .rate = 0.1};
}

History after_updates(std::vector<Knob> knobs, std::vector<Update> updates) {
  History history;
  history.apply(event::Updates{std::move(knobs), std::move(updates)});
  return history;
}

TEST(RecipeCheck, PassesARemedyAfterThreeUpdatesOfTheSameSize) {
  RecipeCheck check(after_updates(factors(16, 1), {update_of(1, 16, 1)}), factors(8, 2));
  for (const std::int64_t step : {1, 2, 3}) {
    EXPECT_TRUE(check.is_pending());
    EXPECT_FALSE(check.on_update(update_of(step, 8, 2)));
  }
  EXPECT_FALSE(check.is_pending());
}

TEST(RecipeCheck, TakesOneShortUpdateForTheEndOfAnEpoch) {
  RecipeCheck check(after_updates(factors(16, 1), {update_of(1, 16, 1)}), factors(8, 2));
  EXPECT_FALSE(check.on_update(update_of(50, 8, 1)));
  EXPECT_FALSE(check.on_update(update_of(51, 8, 2)));
}

TEST(RecipeCheck, CorrectsAnAccumulationThatIsSharedOutAmongTheRanks) {
  // As in nanoGPT: of 8 passes, each of 2 ranks makes 4. So with 1 rank, 8 is still right and 16 is not.
  RecipeCheck check(after_updates(factors(12, 8, 2), {update_of(1, 12, 4, 2)}), factors(12, 16, 1));
  const auto restart = check.on_update(update_of(1, 12, 16));
  ASSERT_TRUE(restart);
  EXPECT_TRUE(restart->is_correction);
  EXPECT_EQ(restart->changes, (std::vector<Change>{{"passes", 8}}));
}

TEST(RecipeCheck, UndoesACorrectionThatDidNotHelp) {
  History history = after_updates(factors(16, 1), {update_of(1, 16, 1)});
  history.correction_on_trial = true;
  const auto restart = RecipeCheck(history, factors(8, 4)).on_update(update_of(1, 8, 1));
  ASSERT_TRUE(restart);
  EXPECT_EQ(restart->changes, (std::vector<Change>{{"batch", 16}, {"passes", 1}}));
  EXPECT_TRUE(restart->findings.contains("batch"));
}

TEST(RecipeCheck, LeavesARemedyThatIsKnownToChangeTheRecipe) {
  RecipeCheck check(after_updates(factors(16, 1), {update_of(1, 16, 1)}), factors(8, 1));
  EXPECT_FALSE(check.on_update(update_of(1, 8, 1)));
}

}  // namespace
}  // namespace supervise::supervisor
