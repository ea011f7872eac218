// How an attempt went over time. docs/format.md describes the file; nothing but reports depends on it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <vector>

#include "checkpoint/io/descriptor.h"
#include "supervisor/base/units.h"
#include "supervisor/protocol/events.h"

namespace supervise::supervisor {

/// The stretch of an attempt since the sample before.
struct Sample {
  Seconds elapsed{};  ///< At its end, like the step and the two totals.
  std::optional<std::int64_t> step;
  Seconds evaluating{};
  Seconds saving{};
  std::optional<double> loss;  ///< The mean of those seen.
  std::optional<double> highest_loss;
  std::uint64_t memory = 0;  ///< The most that was seen, as for each rank.
  std::optional<std::uint64_t> memory_limit;
  std::vector<std::uint64_t> rank_memory;
  std::optional<GpuUsage> gpu;  ///< At its fullest.
  bool adapted = false;         ///< Some knob was not the user's own.

  void fields(auto& field) {
    field("seconds", elapsed);
    field("step", step);
    field("eval_seconds", evaluating);
    field("save_seconds", saving);
    field("loss", loss);
    field("highest_loss", highest_loss);
    field("memory", memory);
    field("memory_limit", memory_limit);
    field("rank_memory", rank_memory);
    field("gpu", gpu);
    field("adapted", adapted);
  }
};

/// Writes one attempt's samples. When they are too many, neighbours are merged, so the file stays small and still
/// shows every peak, and its end is always fresh. It blocks on the disk. Errors lose samples and nothing else.
class SampleLog {
 public:
  explicit SampleLog(const std::filesystem::path& attempt_folder);

  void add(const Live& live, bool adapted = false);

 private:
  void rewrite();

  std::filesystem::path path_;
  std::vector<Sample> samples_;
  Descriptor file_;
};

/// In the order of time. Damaged lines are passed over, and so is a file of an unknown version.
std::vector<Sample> read_samples(const std::filesystem::path& attempt_folder);

/// Steps a second over the last few minutes, evaluation and saving included.
std::optional<double> recent_speed(std::span<const Sample> samples);

/// The last speed that the run had with the user's own settings, in `attempt` or one of the few before it.
std::optional<double> speed_with_own_settings(const std::filesystem::path& run_dir, std::int64_t attempt);

}  // namespace supervise::supervisor
