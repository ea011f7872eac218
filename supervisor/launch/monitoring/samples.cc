#include "supervisor/launch/monitoring/samples.h"

#include <fcntl.h>

#include <algorithm>
#include <cmath>
#include <sstream>

#include "supervise/error.h"
#include "supervisor/base/json_fields.h"
#include "supervisor/base/replace_file.h"
#include "supervisor/run_dir/layout.h"

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;

constexpr int version = 1;

/// Fewer for many ranks, whose lines are long.
std::size_t max_samples(std::size_t ranks) { return std::clamp<std::size_t>(65536 / (ranks + 1), 128, 1024); }

std::string line_of(const Sample& sample) { return json::dump(json::encode(sample)) + '\n'; }

/// Makes `later` stand for `earlier` too, which began at `begin`.
void absorb(const Sample& earlier, Seconds begin, Sample& later) {
  if (earlier.loss && later.loss && later.elapsed > begin) {
    later.loss = std::lerp(*later.loss, *earlier.loss, (earlier.elapsed - begin) / (later.elapsed - begin));
  }
  if (!later.loss) later.loss = earlier.loss;
  later.highest_loss = std::max(earlier.highest_loss, later.highest_loss);
  later.memory = std::max(earlier.memory, later.memory);
  if (earlier.gpu && (!later.gpu || earlier.gpu->used > later.gpu->used)) later.gpu = earlier.gpu;
  later.adapted |= earlier.adapted;
  later.rank_memory.resize(std::max(earlier.rank_memory.size(), later.rank_memory.size()));
  for (std::size_t rank = 0; rank < earlier.rank_memory.size(); ++rank)
    later.rank_memory[rank] = std::max(earlier.rank_memory[rank], later.rank_memory[rank]);
}

/// Leaves about `count` samples at most. Stretches are a power of two long, so those of an earlier pass nest in them.
std::vector<Sample> thin(std::vector<Sample> samples, std::size_t count) {
  const Seconds length(std::exp2(std::ceil(std::log2(samples.back().elapsed.count() / static_cast<double>(count)))));
  const auto stretch = [&](const Sample& sample) { return std::floor(sample.elapsed / length); };
  std::vector<Sample> kept;
  for (Sample& sample : samples) {
    // The first steps tell how long the start-up took.
    const bool first_step = !kept.empty() && kept.back().step && (kept.size() == 1 || !kept.end()[-2].step);
    if (!kept.empty() && !first_step && stretch(kept.back()) == stretch(sample)) {
      absorb(kept.back(), kept.size() > 1 ? kept.end()[-2].elapsed : 0s, sample);
      kept.pop_back();
    }
    kept.push_back(std::move(sample));
  }
  return kept;
}

}  // namespace

SampleLog::SampleLog(const std::filesystem::path& attempt_folder) : path_(attempt_folder / samples_name) {}

void SampleLog::add(const Live& live, bool adapted) {
  const auto loss = live.loss && std::isfinite(*live.loss) ? live.loss : std::nullopt;
  Sample sample{.elapsed = live.elapsed,
                .step = live.step,
                .loss = loss,
                .highest_loss = loss,
                .memory = live.memory,
                .memory_limit = live.memory_limit,
                .rank_memory = live.rank_memory,
                .gpu = live.gpu,
                .adapted = adapted};
  if (!samples_.empty()) {
    const Sample& last = samples_.back();
    const Seconds since = sample.elapsed - last.elapsed;
    sample.evaluating = last.evaluating + (live.phase == Phase::eval ? since : 0s);
    sample.saving = last.saving + (live.phase == Phase::save ? since : 0s);
  }
  samples_.push_back(std::move(sample));
  if (const std::size_t most = max_samples(live.rank_memory.size()); samples_.size() > most) {
    samples_ = thin(std::move(samples_), most / 2);
    file_.reset();
  }
  if (!file_ || !write_all(file_.get(), line_of(samples_.back()))) rewrite();
}

void SampleLog::rewrite() try {
  std::string text = json::dump({{"version", version}}) + '\n';
  for (const Sample& sample : samples_) text += line_of(sample);
  replace_file(path_, text, 0600);
  file_.reset(::open(path_.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
} catch (const Error&) {
  file_.reset();
}

std::vector<Sample> read_samples(const std::filesystem::path& attempt_folder) {
  std::istringstream lines(read_tail(attempt_folder / samples_name).value_or(""));
  std::vector<Sample> samples;
  bool known = false;
  for (std::string line; std::getline(lines, line);) {
    try {
      const json::Json object = json::parse(line);
      if (object.contains("version")) known = object["version"] == version;
      if (!known || !object.contains("seconds")) continue;
      Sample sample;
      json::decode(object, sample);
      if (samples.empty() || sample.elapsed >= samples.back().elapsed) samples.push_back(std::move(sample));
    } catch (const json::Json::exception&) {
      continue;
    }
  }
  return samples;
}

std::optional<double> recent_speed(std::span<const Sample> samples) {
  // Measured between moments at which the step changed, since a step may take longer than any window.
  std::vector<const Sample*> changes;
  for (std::size_t i = 1; i < samples.size(); ++i) {
    if (samples[i - 1].step && samples[i].step > samples[i - 1].step) changes.push_back(&samples[i]);
  }
  if (changes.size() < 2) return std::nullopt;
  const Sample& last = *changes.back();
  const Sample& first = **std::find_if(changes.begin(), changes.end() - 2,
                                       [&](const Sample* sample) { return last.elapsed - sample->elapsed <= 5min; });
  const double steps = static_cast<double>(*last.step) - static_cast<double>(*first.step);
  const Seconds took = last.elapsed - first.elapsed;
  if (steps <= 0 || took <= 0s) return std::nullopt;
  // A step that is overdue counts against it.
  const Seconds overdue = std::max<Seconds>(0s, samples.back().elapsed - last.elapsed - took / steps);
  return steps / (took + overdue).count();
}

std::optional<double> speed_with_own_settings(const std::filesystem::path& run_dir, std::int64_t attempt) {
  constexpr std::int64_t max_attempts = 32;
  for (std::int64_t number = attempt; number > std::max<std::int64_t>(0, attempt - max_attempts); --number) {
    std::vector<Sample> samples = read_samples(attempt_folder(run_dir, number));
    std::erase_if(samples, [](const Sample& sample) { return sample.adapted; });
    // The time that the attempt took to fail says nothing of its speed.
    while (samples.size() > 1 && samples.back().step == samples.end()[-2].step) samples.pop_back();
    if (const auto speed = recent_speed(samples)) return speed;
  }
  return std::nullopt;
}

}  // namespace supervise::supervisor
