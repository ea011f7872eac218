#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <vector>

namespace supervise::drill {

/// What a run was seen to train on, by the number of the update. An update that was not seen has no entry.
struct TrainingRecord {
  std::map<std::int64_t, std::vector<std::int64_t>> samples;  ///< Those of all ranks, sorted.
  std::map<std::int64_t, std::vector<double>> rates;          ///< Rank 0's.
  std::optional<std::int64_t> updates;                        ///< How many the whole run made.
};

/// Reads the trace that supervisor/worker/trace.h describes. A trainer that reports nothing leaves no file.
TrainingRecord read_trace(const std::filesystem::path& trace);

/// Reads the log in a checkpoint of Hugging Face's Trainer. The record is empty for any other checkpoint.
TrainingRecord read_trainer_state(const std::filesystem::path& checkpoint);

}  // namespace supervise::drill
