#include "supervisor/run_dir/rescue_notice.h"

#include <fmt/format.h>

#include <bit>

#include "policies/decision/recipe.h"

namespace supervise::supervisor {

std::string describe(const event::Rescued& rescue) {
  const std::string when = rescue.phase == Phase::eval ? fmt::format("the evaluation after step {}", rescue.step)
                                                       : fmt::format("step {}", rescue.step + 1);
  return fmt::format("rank {} ran out of memory in {}, and did the batch again{}{}", rescue.rank, when,
                     rescue.pieces > 1 ? fmt::format(" in {} pieces", rescue.pieces) : "",
                     rescue.recomputed ? " with gradient checkpointing" : "");
}

std::optional<std::string> describe_rescue(const History& history) {
  constexpr std::int64_t always_mentioned = 4;
  const std::int64_t count = history.rescues;
  if (count > always_mentioned && !std::has_single_bit(static_cast<std::uint64_t>(count))) return std::nullopt;
  const event::Rescued& rescue = history.last_rescue.value();
  std::string text = describe(rescue);
  if (!rescue.batch.empty()) text += "\n  the batch: " + rescue.batch;
  if (rescue.phase == Phase::eval) text += fmt::format("\n  {}", policies::eval_batch_caveat);
  if (!rescue.changes_results.empty()) text += "\n  can change results: " + rescue.changes_results;
  if (count >= always_mentioned) text += fmt::format("\n  that is rescue {}; `supervise report` has the others", count);
  return text;
}

}  // namespace supervise::supervisor
