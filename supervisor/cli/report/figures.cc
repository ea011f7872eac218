// The charts of memory, loss and checkpoints.
#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "policies/diagnosis/wording.h"
#include "supervisor/agent/output/rank_log.h"
#include "supervisor/cli/report/html.h"
#include "supervisor/cli/report/plot.h"
#include "supervisor/cli/report/printed_loss.h"
#include "supervisor/cli/report/sections.h"
#include "supervisor/run_dir/run_directory.h"

namespace supervise::report {
namespace {

using namespace supervisor;
using policies::size_in_words;

constexpr std::size_t max_ranks = 8;  // As many as style.css has colours for.
constexpr std::size_t log_budget = std::size_t{8} << 20;

Point point(auto x, auto y) { return {static_cast<double>(x), static_cast<double>(y)}; }

/// Fills the series with one value from each sample, over the run's time. A value of 0 is unknown, and is left out.
Series over_time(Series series, const RunRecord& record, const auto& value_of) {
  for (const AttemptRecord& attempt : record.attempts) {
    auto& segment = series.segments.emplace_back();
    for (const Sample& sample : attempt.samples) {
      if (const std::uint64_t value = value_of(sample))
        segment.push_back(point((attempt.begin + sample.elapsed).count(), value));
    }
  }
  return series;
}

struct Peaks {
  std::uint64_t pool = 0;
  std::optional<std::uint64_t> limit;  ///< The most recent limit.
  std::vector<std::uint64_t> ranks;

  void see(const Sample& sample) {
    pool = std::max(pool, sample.memory);
    if (sample.memory_limit) limit = sample.memory_limit;
    ranks.resize(std::max(ranks.size(), sample.rank_memory.size()));
    for (std::size_t rank = 0; rank < sample.rank_memory.size(); ++rank)
      ranks[rank] = std::max(ranks[rank], sample.rank_memory[rank]);
  }

  [[nodiscard]] std::vector<std::size_t> largest_ranks() const {
    std::vector<std::size_t> order(ranks.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater{}, [this](std::size_t rank) { return ranks[rank]; });
    order.resize(std::min(order.size(), max_ranks));
    std::ranges::sort(order);
    return order;
  }
};

Plot reported_loss(const RunData& run) {
  Series highest{"highest", "faint"};
  Series lost{"done again", "lost wide"};
  Series kept{"loss", "training"};
  Plot plot{.x_title = "by step"};
  for (std::size_t i = 0; const AttemptRecord& attempt : run.record.attempts) {
    if (i > 0 && attempt.ready && attempt.knows_first_step())
      plot.restarts.push_back(static_cast<double>(attempt.first_step()));
    const Seconds kept_until = run.spent.times[i++].kept - attempt.begin;
    for (Series* series : {&highest, &lost, &kept}) series->segments.emplace_back();
    bool merged = false;
    for (const Sample& sample : attempt.samples) {
      if (!sample.step || !sample.loss) continue;
      (sample.elapsed <= kept_until ? kept : lost).segments.back().push_back(point(*sample.step, *sample.loss));
      highest.segments.back().push_back(point(*sample.step, sample.highest_loss.value_or(*sample.loss)));
      merged |= sample.highest_loss > sample.loss;
    }
    if (!merged) highest.segments.pop_back();
  }
  plot.series = {std::move(highest), std::move(lost), std::move(kept)};
  return plot;
}

Plot loss_in_logs(const RunData& run) {
  const auto& attempts = run.record.attempts;
  Series loss{"loss", "training"};
  Plot plot{.x_title = "as rank 0 printed it, in order"};
  double count = 0;
  for (const AttemptRecord& attempt : attempts) {
    if (!loss.segments.empty()) plot.restarts.push_back(count + 0.5);
    auto& segment = loss.segments.emplace_back();
    const auto log = log_file(attempt_folder(run.run_dir, attempt.started.attempt), 0);
    for (const double value : printed_loss(log, log_budget / attempts.size())) segment.push_back({++count, value});
  }
  plot.series.push_back(std::move(loss));
  return plot;
}

}  // namespace

std::string draw_memory(const RunData& run) {
  const RunRecord& record = run.record;
  Peaks peaks;
  Series deaths{"out of memory", "failure", Shape::dots};
  for (const AttemptRecord& attempt : record.attempts) {
    for (const Sample& sample : attempt.samples) peaks.see(sample);
    const Diagnosis* diagnosis = attempt.failure ? &attempt.failure->failure.diagnosis : nullptr;
    if (diagnosis == nullptr || diagnosis->cause != Cause::host_memory || !diagnosis->memory.used) continue;
    // The spike that kills is often too short to be in a sample.
    deaths.segments.push_back({point(attempt.end.count(), *diagnosis->memory.used)});
    peaks.pool = std::max(peaks.pool, *diagnosis->memory.used);
  }
  if (peaks.pool == 0) return "";

  Plot plot{.x_unit = Unit::seconds, .y_unit = Unit::bytes, .x_end = record.length.count()};
  const bool several_nodes = run.status.history().started && run.status.history().started->nodes > 1;
  plot.series.push_back(over_time({several_nodes ? "fullest node" : "all", "pool", Shape::area}, record,
                                  [](const Sample& sample) { return sample.memory; }));
  for (int colour = 0; const std::size_t rank : peaks.largest_ranks()) {
    const auto held = [rank](const Sample& one) { return rank < one.rank_memory.size() ? one.rank_memory[rank] : 0; };
    const std::string name = record.attempts.back().started.ranks ? fmt::format("rank {}", rank) : "trainer";
    plot.series.push_back(over_time({name, fmt::format("rank{}", colour++)}, record, held));
  }
  // A limit far above the peak is left out, since it would flatten the other curves.
  if (peaks.limit && *peaks.limit / 8 <= peaks.pool) {
    plot.series.push_back(
        over_time({"limit", "limit"}, record, [](const Sample& sample) { return sample.memory_limit.value_or(0); }));
  }
  plot.series.push_back(std::move(deaths));
  plot.x_title = "peak " + size_in_words(peaks.pool) + (peaks.limit ? " of " + size_in_words(*peaks.limit) : "");
  const std::size_t ranks = peaks.ranks.size();
  return draw(plot) + (ranks > max_ranks ? note(fmt::format("The largest {} of {} ranks.", max_ranks, ranks)) : "");
}

std::string draw_gpu_memory(const RunData& run) {
  GpuUsage peak;
  for (const AttemptRecord& attempt : run.record.attempts) {
    for (const Sample& sample : attempt.samples) {
      if (sample.gpu && sample.gpu->used >= peak.used) peak = *sample.gpu;
    }
  }
  const auto figure = [](std::uint64_t GpuUsage::* field) {
    return [field](const Sample& sample) { return sample.gpu.value_or(GpuUsage{}).*field; };
  };
  return draw({.x_unit = Unit::seconds,
               .y_unit = Unit::bytes,
               .x_title = "peak " + size_in_words(peak.used) + " of " + size_in_words(peak.total),
               .x_end = run.record.length.count(),
               .series = {over_time({"fullest GPU", "pool", Shape::area}, run.record, figure(&GpuUsage::used)),
                          over_time({"capacity", "limit"}, run.record, figure(&GpuUsage::total))}});
}

std::string draw_loss(const RunData& run) {
  const std::string reported = draw(reported_loss(run));
  return reported.empty() ? draw(loss_in_logs(run)) : reported;
}

std::string draw_checkpoints(const RunData& run) {
  const auto& checkpoints = run.record.checkpoints;
  if (checkpoints.empty()) return "";
  std::vector<Point> raw;
  std::vector<Point> stored;
  Point total;
  Seconds took{};
  for (const event::Committed& one : checkpoints) {
    raw.push_back(point(one.info.step, one.raw_bytes));
    stored.push_back(point(one.info.step, one.stored_bytes));
    total = {total.x + raw.back().y, total.y + stored.back().y};
    took += one.took;
  }
  std::ranges::stable_sort(raw, {}, &Point::x);
  Plot plot{.y_unit = Unit::bytes, .x_title = "by step"};
  plot.series.push_back({"stored", "saving", Shape::bars, {std::move(stored)}});
  plot.series.push_back({"raw", "starting", Shape::line, {std::move(raw)}});
  const event::Committed& last = checkpoints.back();
  return draw(plot) +
         note(fmt::format("{}, at {:.2f} of their raw size and {} each. The last, of step {}, holds {} in {}.",
                          counted(std::ssize(checkpoints), "checkpoint"), total.y / std::max(total.x, 1.0),
                          time_in_words(took / std::ssize(checkpoints)), last.info.step, size_in_words(last.raw_bytes),
                          size_in_words(last.stored_bytes)));
}

}  // namespace supervise::report
