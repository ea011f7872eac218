#include "supervisor/coordinator/narration.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <csignal>

#include "policies/decision/decide.h"
#include "policies/decision/recipe.h"
#include "policies/decision/remedies.h"
#include "policies/diagnosis/wording.h"
#include "supervisor/base/units.h"

namespace supervise::supervisor {
namespace {

std::string with_details(std::string line, const std::vector<std::string>& details) {
  for (const std::string& detail : details) {
    if (!detail.empty()) line += "\n  " + detail;
  }
  return line;
}

std::string_view fate(const Diagnosis& diagnosis) {
  if (diagnosis.cause == Cause::hang) return "hung";
  if (diagnosis.cause == Cause::native_crash) return "crashed";
  const bool killed = diagnosis.exit_code == 128 + SIGKILL || diagnosis.exit_code == 128 + SIGTERM;
  return killed || diagnosis.cause == Cause::killed ? "was killed" : "failed";
}

/// How a Worker's resume compares with a run that had not failed.
std::string fidelity(const History& history, const PastFailure& failure) {
  const std::vector<Knob> after = policies::with_changes(failure.knobs, failure.decision.changes);
  const auto changed = [&](Role role) {
    return !std::ranges::equal(failure.knobs, after,
                               [&](const Knob& a, const Knob& b) { return a.role != role || a == b; });
  };
  const auto bears_on_training = [&](const policies::ResultChange& change) {
    const Role role = policies::find_knob(after, change.knob)->role;
    return role != Role::local_eval && role != Role::eval_batch;
  };
  const bool resized = history.nodes != history.nodes_of_attempt;
  const bool regrouped = changed(Role::batch) || changed(Role::ranks) || resized;
  const auto depends_on_ranks = [](const Knob& knob) { return knob.role == Role::ranks && knob.changes_results; };
  if (resized && std::ranges::any_of(after, depends_on_ranks)) return "on other nodes, which can change results";
  if (failure.decision.skip_batch) return "with a remedy that can change results";
  if (regrouped && std::ranges::none_of(after, &Knob::keeps_global_batch)) return "data may be replayed";
  if (std::ranges::any_of(policies::result_changes(failure.knobs, after), bears_on_training))
    return "with a remedy that can change results";
  if (history.linked && !history.linked->inexact.empty()) return history.linked->inexact;
  if (regrouped || changed(Role::cap) || changed(Role::loader_workers)) return "same samples";
  const bool reorders_sums = history.linked && history.linked->reorders_sums;
  return reorders_sums ? "same samples; DDP on 3 or more ranks may round the first step differently" : "exact";
}

}  // namespace

std::string describe(const Diagnosis& diagnosis) {
  std::string line = diagnosis.rank ? fmt::format("rank {}", *diagnosis.rank) : "the trainer";
  line += fmt::format(" {}", fate(diagnosis));
  if (diagnosis.epoch) line += fmt::format(" in epoch {}", *diagnosis.epoch);
  if (diagnosis.step) line += fmt::format("{} step {}", diagnosis.epoch ? "," : " at", *diagnosis.step);
  if (diagnosis.phase != Phase::unknown) line += fmt::format(" ({})", to_string(diagnosis.phase));
  std::vector<std::string> evidence = diagnosis.evidence;
  std::erase(evidence, diagnosis.summary);
  return with_details(line + ": " + diagnosis.summary, evidence);
}

std::string headline(const Diagnosis& diagnosis) {
  const std::string text = describe(diagnosis);
  return text.substr(0, text.find('\n'));
}

std::string describe_resume(const History& history, const PastFailure& failure, std::optional<std::int64_t> step,
                            bool from_memory) {
  if (!step) return "from the start (no step had been saved yet)";
  std::string text =
      fmt::format("from step {} (from {}, {})", *step, from_memory ? "memory" : "disk", fidelity(history, failure));
  if (failure.diagnosis.step >= step)
    text += fmt::format(", {} lost", counted(*failure.diagnosis.step - *step, "step"));
  return text;
}

std::string describe_own_loss(const History& history, std::optional<std::int64_t> reached,
                              std::optional<std::int64_t> saved) {
  if (history.linked) return "";
  if (std::ranges::count(history.command_knobs(), Role::resume, &Knob::role) == 0)
    return "\n  all the work so far is lost, unless the trainer resumes by itself";
  if (!saved || reached < saved) return "\n  the work since the trainer's last checkpoint is lost";
  return fmt::format("\n  {} lost: the trainer was at step {}, and its last checkpoint is of step {}",
                     counted(reached.value() - *saved, "step"), reached.value(), *saved);
}

std::string describe_restart(const std::string& resume, const PastFailure& failure) {
  auto details =
      policies::describe_changes(failure.knobs, policies::with_changes(failure.knobs, failure.decision.changes));
  details.push_back(failure.decision.reason);
  return with_details("restarting " + resume, details);
}

std::string describe_ending(const PastFailure& failure, const std::string& logs) {
  const std::string& advice = failure.diagnosis.advice;
  return with_details(fmt::format("{}: {}", failure.decision.action == Action::requeue ? "stopping" : "giving up",
                                  failure.decision.reason),
                      {advice.empty() ? "" : "hint: " + advice, "each rank's output is in " + logs});
}

std::string describe(const Adapted& adapted, const std::vector<Knob>& knobs) {
  Adapted labelled;
  for (const auto& [name, value] : adapted) {
    const Knob* const knob = policies::find_knob(knobs, name);
    // The knobs of two stages may share a label.
    if (knob == nullptr || !labelled.emplace(policies::label_of(*knob), value).second) labelled[name] = value;
  }
  std::vector<std::string> settings;
  for (const auto& [name, value] : labelled) settings.push_back(name + '=' + (value ? std::to_string(*value) : "none"));
  return fmt::format("{}", fmt::join(settings, ", "));
}

std::string describe_knobs(const History& history) { return describe(history.adapted, history.remedies.own_knobs()); }

std::string describe_reconfiguration(const std::string& action, const std::string& reason,
                                     const std::vector<Knob>& knobs, const std::vector<Change>& changes) {
  std::vector<std::string> details;
  for (const Change& change : changes) {
    const Knob* const knob = policies::find_knob(knobs, change.knob);
    if (knob != nullptr)
      details.push_back(policies::describe_change(*knob, policies::with_changes({*knob}, {change})[0]));
  }
  return with_details(action + ": " + reason, details);
}

std::optional<std::string> describe_move(const History& history, const Move& move) {
  if (history.nodes == history.planned_nodes) return std::nullopt;
  std::string text =
      fmt::format("the run began on {} and is now on {}", counted(history.planned_nodes, "node"), history.nodes);
  const std::string risk = move.caveat ? " (can change results: " + *move.caveat + ")" : "";
  switch (move.global_batch) {
    case Move::GlobalBatch::follows_ranks:
      return text + risk;
    case Move::GlobalBatch::kept_by_worker:
      return text + ", with the same global batch" + risk;
    case Move::GlobalBatch::not_yet_known:
      return text + "; the global batch is kept if the trainer is attached or uses a Sampler";
    case Move::GlobalBatch::changes:
      return text + ": THE GLOBAL BATCH CHANGES, since no batch size or accumulation is known that could keep it";
    case Move::GlobalBatch::kept_by_knobs:
      break;
  }
  text += ", with the same global batch if its batch flag is for one rank" + risk;
  for (const Change& change : policies::changes_between(move.before, move.after)) {
    text += fmt::format("\n  {}: {} -> {}", change.knob,
                        policies::find_knob(move.before, change.knob)->value.value_or(1), change.value.value_or(1));
  }
  return text;
}

std::string describe_finish(const History& history) {
  std::string line = history.newest ? fmt::format("finished at step {}", history.newest->step) : "finished";
  if (history.restarts > 0) line += " after " + counted(history.restarts, "restart");
  if (history.rescues > 0) line += ", with " + counted(history.rescues, "rescue") + " within a step";
  if (!history.adapted.empty()) line += ", with " + describe_knobs(history);
  if (!history.result_changes().empty()) line += " (can change results)";
  return history.newest || history.restarts > 0 || history.rescues > 0 ? line : "";
}

std::string describe_stop_signal(const History& history, int signal) {
  // Whether a wrapped trainer saves is up to it.
  const std::string action = history.linked ? "saving and stopping" : "stopping the trainer";
  if (signal == SIGINT) return fmt::format("interrupted: {} (Ctrl-C again to kill)", action);
  if (signal == SIGALRM) return "the job's time limit is near: " + action;
  return fmt::format("got {}: {}", policies::signal_name(signal), action);
}

std::string describe_departure(const std::string& node, int signal, bool is_member) {
  const std::string cause = signal == SIGALRM ? "is near its time limit" : "got " + policies::signal_name(signal);
  return fmt::format("{} {}: {}", node, cause, is_member ? "stopping the trainer, to go on without it" : "it leaves");
}

std::string describe_stop(const History& history, bool in_slurm) {
  std::string line = history.newest ? fmt::format("stopped with step {} saved", history.newest->step) : "stopped";
  if (in_slurm) return line;
  line += "; run the same command again to go on";
  return history.linked ? line : line + ", from the trainer's last checkpoint if it can resume";
}

Error short_of_node(const std::string& message, bool in_slurm) {
  return Error(message, in_slurm ? "" : "run the same command again on every node to go on");
}

}  // namespace supervise::supervisor
