#include "supervisor/launch/mirror/index.h"

#include <algorithm>

#include "supervise/error.h"
#include "supervisor/base/json_fields.h"
#include "supervisor/launch/mirror/checksum.h"

namespace supervise::supervisor::mirror {

std::vector<File*> Index::files() {
  std::vector<File*> all;
  const auto add = [&](std::vector<File>& some) {
    for (File& file : some) all.push_back(&file);
  };
  for (Checkpoint& each : checkpoints) add(each.files);
  for (TrainerCheckpoint& each : trainer_checkpoints) add(each.files);
  add(other_files);
  add(journal);
  return all;
}

const TrainerCheckpoint* Index::best_trainer_checkpoint() const {
  const auto best = std::ranges::find(trainer_checkpoints, false, &TrainerCheckpoint::is_part);
  return best == trainer_checkpoints.end() ? nullptr : &*best;
}

std::optional<std::int64_t> Index::step() const {
  if (linked && !checkpoints.empty()) return checkpoints.back().info.step;
  const TrainerCheckpoint* const best = best_trainer_checkpoint();
  return best == nullptr ? std::nullopt : best->step;
}

std::string Index::describe_newest() const {
  if (linked && !checkpoints.empty()) return fmt::format("step {}", checkpoints.back().info.step);
  const TrainerCheckpoint* const best = best_trainer_checkpoint();
  if (best == nullptr) return "";
  return best->step ? fmt::format("step {} ({})", *best->step, best->saved.path.string()) : best->saved.path.string();
}

std::string encode_index(const Index& index) {
  const std::string line = json::dump(json::encode(index));
  return fmt::format("{}\n{}\n", line, Checksum::of(line));
}

std::optional<Index> decode_index(std::string_view text) try {
  const std::string_view line = text.substr(0, text.find('\n'));
  if (text.substr(line.size()) != '\n' + Checksum::of(line) + '\n') return std::nullopt;
  const json::Json object = json::parse(line);
  if (const int version = object.at("version").get<int>(); version > index_version)
    throw Error(fmt::format("it has version {}, which this supervise does not know", version), "upgrade supervise");
  Index index;
  json::decode(object, index);
  return index;
} catch (const json::Json::exception&) {
  return std::nullopt;
}

}  // namespace supervise::supervisor::mirror
