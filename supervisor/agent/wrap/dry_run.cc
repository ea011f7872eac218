#include "supervisor/agent/wrap/dry_run.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "policies/decision/decide.h"
#include "policies/decision/memory.h"
#include "policies/decision/recipe.h"
#include "policies/knobs/shell.h"
#include "supervisor/agent/wrap/wrapped_command.h"
#include "supervisor/base/redactor.h"
#include "supervisor/protocol/own_knobs.h"

namespace supervise::supervisor {
namespace {

using policies::Knobs;

std::string describe_knob(const Knob& knob) {
  std::string text = knob.value ? std::to_string(*knob.value) : "unset";
  if (knob.role == Role::local_eval) {
    text = knob.value == 0 ? "off" : "on";
  } else if (knob.role != Role::accumulation) {
    if (!knob.value) text += fmt::format(", first {}", knob.first.value_or(0));
    text += fmt::format(", floor {}", knob.floor);
  }
  if (knob.changes_results)
    text += fmt::format(" (can change results{}{})", knob.caveat.empty() ? "" : ": ", knob.caveat);
  return fmt::format("  {:<15} {}: {}\n", to_string(knob.role), knob.name, text);
}

class DryRun {
 public:
  DryRun(const std::vector<std::string>& command, const Options& options)
      : wrapped_(command, options), options_(options), redact_(command), knobs_(wrapped_.knobs()) {
    std::erase_if(knobs_, [](const Knob& knob) { return knob.role == Role::resume; });
    if (options.ranks > 1 && wrapped_.allows_fewer_ranks())
      knobs_.push_back({own_knob::ranks, Role::ranks, *options.ranks});
    for (Knob& knob : knobs_) {
      if (knob.role != Role::ranks || knob.changes_results) continue;
      knob.changes_results = true;
      knob.caveat = policies::wrapped_ranks_caveat;
    }
  }

  [[nodiscard]] std::string text() const {
    const Launch first = launch(knobs_, 1);
    std::string text = fmt::format("command: {}\n", command_of(first));
    if (const auto presets = wrapped_.presets(); !presets.empty())
      text += fmt::format("preset: {}\n", fmt::join(presets, ", "));
    text += knobs_.empty() ? "settings that may be changed: none found; --knob or --preset can name some, and a linked "
                             "Worker declares its own\n"
                           : "settings that may be changed:\n";
    for (const auto& knob : knobs_) text += describe_knob(knob);
    const std::string resume = wrapped_.describe_resume();
    text +=
        fmt::format("resume: {}\n", resume.empty() ? "no flag for it is known, so a restart begins from zero unless "
                                                     "the trainer resumes by itself, is attached or links a Worker"
                                                   : resume);
    text += options_.adapt ? remedies() : "remedies: none, because of --no-adapt\n";
    for (const auto& warning : first.warnings) text += fmt::format("warning: {}\n", warning);
    if (options_.observe) {
      text += fmt::format(
          "note: this is what the command shows. Once a PyTorch trainer runs, supervise sees its real options{}\n",
          options_.attach
              ? ", and a Hugging Face or Lightning Trainer gets snapshots, and has its settings changed from inside"
              : "");
    }
    return redact_(text);
  }

 private:
  [[nodiscard]] Launch launch(const Knobs& knobs, std::int64_t attempt) const {
    const Knob* const ranks = policies::find_knob(knobs, own_knob::ranks);
    return wrapped_.preview({.attempt = attempt,
                             .ranks = ranks != nullptr ? static_cast<int>(*ranks->value) : options_.ranks,
                             .knobs = knobs,
                             .run_dir = options_.run_dir.empty() ? "RUN_DIR" : options_.run_dir});
  }

  [[nodiscard]] std::string command_of(const Launch& launch) const {
    std::vector<std::string> words;
    words.reserve(launch.environment.size() + launch.command.size());
    for (const auto& [name, value] : launch.environment) words.push_back(name + "=" + policies::shell_quote(value));
    for (const auto& word : redact_.command(launch.command)) words.push_back(policies::shell_quote(word));
    return fmt::format("{}", fmt::join(words, " "));
  }

  [[nodiscard]] std::string remedies() const {
    std::string text;
    for (const auto& [role, knobs, risks] : policies::first_remedies(knobs_)) {
      if (options_.keep_recipe && !risks.empty()) {
        text += fmt::format("  not {}, because of --keep-recipe\n", policies::describe_remedy(role));
        for (const auto& risk : risks) text += fmt::format("    {}\n", risk.text());
        continue;
      }
      // As the first attempt, so that the line shows this remedy and nothing that a restart would add.
      const Launch adapted = launch(knobs, 1);
      text +=
          fmt::format("  {}{}\n", policies::describe_remedy(role), risks.empty() ? "" : ", which can change results");
      for (const auto& change : policies::describe_changes(knobs_, knobs)) text += fmt::format("    {}\n", change);
      if (const Knob* ranks = policies::find_knob(knobs, own_knob::ranks); ranks != nullptr && role == Role::ranks) {
        text += fmt::format("    started as with -n {}\n", *ranks->value);
      }
      for (const auto& edit : adapted.edits) text += fmt::format("    {}\n", edit);
      text += fmt::format("    $ {}\n", command_of(adapted));
    }
    return text.empty() ? "remedies: none\n" : "remedies, each at its first step:\n" + text;
  }

  WrappedCommand wrapped_;
  const Options& options_;
  Redactor redact_;
  Knobs knobs_;
};

}  // namespace

std::string describe_dry_run(const std::vector<std::string>& command, const Options& options) {
  return DryRun(command, options).text();
}

}  // namespace supervise::supervisor
