#include "supervisor/cli/drill/training_record.h"

#include <re2/re2.h>

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>
#include <string>
#include <unordered_set>

namespace supervise::drill {

using Json = nlohmann::json;

TrainingRecord read_trace(const std::filesystem::path& trace) {
  TrainingRecord record;
  // A line comes twice when a step is done again after a kill.
  std::unordered_set<std::string> seen;
  std::ifstream in(trace);
  for (std::string line; std::getline(in, line);) {
    const Json entry = Json::parse(line, nullptr, false);
    if (!entry.is_object() || !seen.insert(line).second) continue;
    const auto step = entry.at("step").get<std::int64_t>();
    for (const std::int64_t sample : entry.value("samples", std::vector<std::int64_t>{}))
      record.samples[step].push_back(sample);
    if (entry.contains("rates") && entry.at("rank") == 0) entry.at("rates").get_to(record.rates[step]);
  }
  for (auto& [step, samples] : record.samples) std::ranges::sort(samples);
  return record;
}

TrainingRecord read_trainer_state(const std::filesystem::path& checkpoint) try {
  std::ostringstream contents;
  contents << std::ifstream(checkpoint / "trainer_state.json").rdbuf();
  std::string text = std::move(contents).str();
  // Python writes these for a gradient norm that overflowed, but they are not JSON.
  static const RE2 not_finite(R"(: (NaN|-?Infinity)\b)");
  RE2::GlobalReplace(&text, not_finite, ": null");
  const Json state = Json::parse(text);
  TrainingRecord record{.updates = state.at("global_step").get<std::int64_t>()};
  for (const Json& entry : state.at("log_history")) {
    if (entry.contains("learning_rate"))
      record.rates[entry.at("step").get<std::int64_t>()] = {entry.at("learning_rate").get<double>()};
  }
  return record;
} catch (const Json::exception&) {
  return {};
}

}  // namespace supervise::drill
