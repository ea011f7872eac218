#include "supervisor/launch/monitoring/summary.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "policies/decision/recipe.h"
#include "policies/decision/remedies.h"
#include "policies/knobs/command_line.h"
#include "policies/knobs/spelling.h"
#include "supervisor/protocol/own_knobs.h"

namespace supervise::supervisor {
namespace {

/// Gathers what can be typed as it stands apart from what has to be said in words.
class Settings {
 public:
  explicit Settings(const event::Started& started) : given_(started.knobs), line_(started.command) {}

  /// One of the supervisor's own, or of the command's.
  void add(const Knob& knob, std::int64_t value) {
    const std::string& name = knob.name;
    const std::size_t colon = name.rfind(':');
    if (knob.role == Role::slots) {
      words_.emplace_back("leave more memory free for snapshots");
    } else if (knob.role == Role::open_files) {
      words_.push_back(fmt::format("run `ulimit -n {}` first", value));
    } else if (knob.role == Role::expandable_segments) {
      words_.emplace_back("export PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True");
    } else if (name == own_knob::ranks) {
      words_.push_back(fmt::format("give supervise -n {}", value));
    } else if (name.starts_with("env:")) {
      words_.push_back(fmt::format("export {}={}", name.substr(colon + 1), value));
    } else if (colon != name.npos) {
      const std::string text = knob.role == Role::local_eval ? "true" : std::to_string(value);
      words_.push_back(fmt::format("set {} to {} in {}", name.substr(colon + 1), text, name.substr(0, colon)));
    } else if (knob.role == Role::local_eval) {
      words_.push_back("turn on " + name);
    } else if (name.find(' ') == name.npos) {
      add_option(name.substr(0, name.find('=')), value);
    }
  }

  /// A Worker's knob has a flag only if the command shows one that it seems to come from.
  void add_declared(const Knob& knob, std::int64_t value) {
    const std::string& label = policies::label_of(knob);
    const auto named = std::ranges::find(line_.options(), policies::plain_name(label),
                                         [](const auto& option) { return policies::plain_name(option.name); });
    const auto alike = std::ranges::find_if(given_, [&](const Knob& other) {
      return other.role == knob.role && other.role != Role::cap && other.value == knob.value;
    });
    // In a later stage, the label is the knob's name without the stage's number.
    const bool is_unlabelled = knob.name.starts_with(label);
    if (named != line_.options().end() && !policies::is_switch(knob.role)) {
      add_option(named->name, value);
    } else if (alike != given_.end()) {
      add(*alike, value);
    } else if (knob.role == Role::cap && knob.label.ends_with("max_length") && is_unlabelled) {
      // The adapters cut the batches themselves, and a stock Trainer has no such setting.
      words_.push_back(fmt::format("cut {} samples to {} tokens (max_length in a TRL config, or when you tokenize)",
                                   knob.name.starts_with("eval") ? "evaluation" : "training", value));
    } else if (knob.role == Role::eval_offload && is_unlabelled) {
      words_.emplace_back(
          "keep evaluation's outputs off the GPU (eval_accumulation_steps=1 for a Hugging Face Trainer)");
    } else {
      words_.push_back(policies::is_switch(knob.role) ? fmt::format("turn on the trainer's {}", label)
                                                      : fmt::format("set the trainer's {} to {}", label, value));
    }
    // A Sampler's own micro_batch leaves the global batch alone. A framework's setting is a factor of it.
    const bool is_own = knob.label.empty() && (named != line_.options().end() || alike == given_.end());
    if (knob.keeps_global_batch && !is_own) words_.emplace_back("keep the global batch as it is");
  }

  [[nodiscard]] std::string text() const {
    std::vector<std::string> parts = words_;
    if (!options_.empty()) parts.insert(parts.begin(), fmt::format("use {}", fmt::join(options_, " ")));
    return fmt::format("{}", fmt::join(parts, "; "));
  }

 private:
  void add_option(const std::string& name, std::int64_t value) {
    const policies::Option* typed = line_.find(name);
    const bool apart = typed != nullptr ? typed->value_follows : name.starts_with('-');
    const bool listed = typed != nullptr && typed->value.value_or("").starts_with('[');
    options_.push_back(name + (apart ? ' ' : '=') + (listed ? fmt::format("[{}]", value) : std::to_string(value)));
  }

  const std::vector<Knob>& given_;
  policies::CommandLine line_;
  std::vector<std::string> options_;
  std::vector<std::string> words_;
};

}  // namespace

std::map<Cause, std::int64_t> failures_by_cause(const History& history) {
  std::map<Cause, std::int64_t> counts;
  for (const PastFailure& failure : history.failures) ++counts[failure.diagnosis.cause];
  return counts;
}

std::string describe_failures(const History& history) {
  const auto counts = failures_by_cause(history);
  std::vector<std::string> causes;
  causes.reserve(counts.size());
  for (const auto& [cause, count] : counts)
    causes.push_back(fmt::format("{}{}", counts.size() > 1 ? fmt::format("{} ", count) : "", to_string(cause)));
  return fmt::format("{} ({})", counted(std::ssize(history.failures), "failure"), fmt::join(causes, ", "));
}

std::string describe_rescues(const History& history) {
  if (history.rescues == 0) return "";
  return fmt::format("{} within a step, for {} in all", history.rescues, time_in_words(history.lost_in_rescues));
}

std::string describe_adaptation_cost(double share) {
  const double percent = std::round(100 * share);
  return percent < 1 ? "no slower than with your own settings"
                     : fmt::format("{:.0f}% slower than with your own settings", percent);
}

std::string describe_untimed(const TimeSpent& spent) {
  if (spent.untimed_restarts == 0) return "";
  return fmt::format("{} of the trainer and the work since its last checkpoint, which supervise could not time",
                     counted(spent.untimed_restarts, "start-up"));
}

std::string describe_cost(const RunRecord& record, const TimeSpent& spent) {
  std::string untimed = describe_untimed(spent);
  if (!spent.cost_is_telling()) return untimed;
  std::string text = fmt::format("{} {} of {}", untimed.empty() ? "about" : "at least", time_in_words(spent.cost()),
                                 time_in_words(record.length));
  if (record.length.count() > 0) {
    const double percent = 100 * spent.cost() / record.length;
    text += fmt::format(" ({:.{}f}%)", percent, percent < 10 ? 1 : 0);
  }
  if (spent.presumed_from_start) text += ", unless the trainer resumed by itself";
  if (!untimed.empty()) text += ", plus " + untimed;
  return spent.lost_steps == 0 ? text : fmt::format("{}, with {} done again", text, counted(spent.lost_steps, "step"));
}

std::string describe_next_time(const History& history) {
  if (!history.started || history.started->command.empty() || history.failures.empty()) return "";
  Settings settings(*history.started);
  // The last failure lists every knob, in the order of the command.
  for (const Knob& knob : history.failures.back().knobs) {
    const auto adapted = history.adapted.find(knob.name);
    if (adapted == history.adapted.end() || !adapted->second) continue;
    const Knob* declared = history.linked ? policies::find_knob(history.linked->knobs, knob.name) : nullptr;
    declared != nullptr ? settings.add_declared(*declared, *adapted->second) : settings.add(knob, *adapted->second);
  }
  std::string text = settings.text();
  const RemedyRecord& remedies = history.remedies;
  if (!text.empty() && !policies::keeps_recipe(remedies.own_knobs(), remedies.knobs_with(history.adapted)))
    text += " (can change results)";
  // A kill or a crash with no evidence is only presumed to be for memory.
  const bool presumed = std::ranges::all_of(history.failures, [](const PastFailure& failure) {
    return failure.decision.changes.empty() || failure.diagnosis.cause == Cause::killed ||
           failure.diagnosis.cause == Cause::native_crash;
  });
  return presumed && !text.empty() ? "if the cause was memory, " + text : text;
}

std::string closing_summary(const History& history, const RunRecord& record) {
  if (history.restarts == 0) return "";
  const std::string next_time = describe_next_time(history);
  const char* verb = std::cmp_greater(history.failures.size(), history.restarts) ? "met" : "survived";
  std::string text =
      fmt::format("{} {}\n  cost: {}", verb, describe_failures(history), describe_cost(record, account_for(record)));
  for (const std::string& change : history.result_changes()) text += "\n  can change results: " + change;
  return next_time.empty() ? text : text + "\n  next time: " + next_time;
}

}  // namespace supervise::supervisor
