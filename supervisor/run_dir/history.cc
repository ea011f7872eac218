#include "supervisor/run_dir/history.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

namespace supervise::supervisor {
namespace {

bool same_settings(const std::vector<Knob>& a, const std::vector<Knob>& b) {
  return std::ranges::equal(a, b, [](const Knob& x, const Knob& y) { return x.name == y.name && x.value == y.value; });
}

}  // namespace

void History::apply(const Event& event) {
  std::visit([this](const auto& held) { on(held); }, event);
}

void History::on(const event::Started& event) {
  if (ended && (ended->state == RunState::failed || ended->state == RunState::finished)) forgiven = failures.size();
  if (ended && ended->state == RunState::failed) {
    // The user has had the chance to mend the real cause, so what was tried in vain is undone.
    adapted = proven_;
    saves.rejected.clear();
  }
  saves.orphaned = saves.open;
  const bool trained = newest || own_checkpoint || !ended || ended->step || ended->state == RunState::stopped;
  if (!started || !trained || !same_settings(started->knobs, event.knobs)) planned_nodes = std::max(event.nodes, 1);
  if (started && !same_settings(started->knobs, event.knobs)) {
    forget_remedies(started->knobs);
    forgiven = failures.size();
    settings_edited |= std::ranges::any_of(started->knobs, [&](const Knob& before) {
      const auto now = std::ranges::find(event.knobs, before.name, &Knob::name);
      return before.value && (now == event.knobs.end() || now->value != before.value);
    });
  }
  if (started && started->command != event.command && !attempt_open && linked) {
    linked.reset();
    // Nobody looked for the files of its last attempt, and what has been written since is not this run's.
    saves.open = saves.orphaned = false;
  }
  if (started && started->command != event.command && described) {
    if (!same_settings(command_knobs(), event.knobs)) forget_remedies(command_knobs());
    is_description_stale = true;
  }
  // The user may have edited a file, so that the updates are no longer the same.
  if (ended) baseline = {};
  if (started) pin_kept_steps(started->keep, event.keep);
  started = event;
  nodes = std::max(event.nodes, 1);
  ended.reset();
  gave_up = false;
}

void History::on(const event::Attempt& event) {
  attempt = event.attempt;
  attempt_open = true;
  ranks = event.ranks;
  nodes_of_attempt = nodes;
  own_checkpoint = event.own_checkpoint;
  resume = event.resume;
  saves.begin_attempt(event.attempt, event.baseline, event.kept);
  if (std::exchange(after_failure_, false)) ++restarts;
  highest_before_attempt = highest_step;
}

void History::on(const event::Linked& event) {
  if (!linked || linked->resizable != event.resizable)
    fixed_nodes = event.resizable ? std::nullopt : std::optional(nodes);
  linked = event;
}

void History::on(const event::Resized& event) {
  nodes = std::max(event.nodes, 1);
  // What the hook sees of one rank's updates changes with the number of ranks.
  baseline = {};
  correction_on_trial = false;
}

void History::on(const event::Saved& event) {
  saves.add(event.saves);
  longest_lifetime = std::max(longest_lifetime, event.lasted);
}

void History::on(const event::Restored& event) {
  // A snapshot in memory was the progress of the attempt that took it, even if it becomes durable only now.
  highest_step = std::max(highest_step, event.step);
  highest_before_attempt = highest_step;
  if (!event.from_memory) newest = {event.id, event.step};
  committed_steps_.erase(committed_steps_.upper_bound(event.step), committed_steps_.end());
  for (auto& [name, values] : metrics_) values.erase(values.upper_bound(event.step), values.end());
}

void History::on(const event::Committed& event) {
  newest = event.info;
  committed_steps_.insert(event.info.step);
  highest_step = std::max(highest_step, event.info.step);
  if (event.info.id.attempt != attempt) highest_before_attempt = std::max(highest_before_attempt, event.info.step);
}

void History::on(const event::Failure& event) {
  failures.push_back(event.failure);
  attempt_open = false;
  after_failure_ = true;
  lifted_since_failure = false;
  if (adapted != event.adapted) correction_on_trial = false;
  if (adapted != event.adapted && !std::exchange(before_lift, {}).empty()) ++failed_lifts;
  gave_up = event.failure.decision.action != Action::restart;
  last_lifetime = event.lasted;
  if (event.failure.made_progress) prove_knobs();
  remedies.on_change(event.failure.knobs, adapted);
  adapted = event.adapted;
  if (event.rejected) rejected.insert(*event.rejected);
  if (event.rejected_path) saves.rejected.push_back(*event.rejected_path);
}

void History::on(const event::Reconfigured& event) {
  attempt_open = false;
  if (event.trained) prove_knobs();
  remedies.on_change(event.knobs, adapted);
  adapted = event.adapted;
  correction_on_trial = event.is_correction;
  if (event.is_correction) remedies.on_corrected(adapted);
  for (const auto& [name, finding] : event.findings) findings[name] = finding;
}

void History::on(const event::Rescued& event) {
  ++rescues;
  lost_in_rescues += event.lost;
  last_rescue = event;
}

void History::on(const event::Lifted& event) {
  remedies.on_change(event.knobs, adapted);
  prove_knobs();
  before_lift = std::exchange(adapted, event.adapted);
  lifted_since_failure = true;
  if (event.by_user) failed_lifts = 0;
}

void History::on(const event::Detached& event) {
  if (linked) forget_remedies(linked->knobs);
  linked.reset();
  newest.reset();
  stages.clear();
  if (event.lasting) detached = event;
}

void History::on(const event::Described& event) {
  const std::vector<Knob> before = command_knobs();
  described = event;
  is_description_stale = false;
  if (same_settings(before, command_knobs())) return;
  forget_remedies(before);
}

void History::on(const event::Updates& event) {
  observed = true;
  if (event.updates.empty()) return;
  baseline = event;
  correction_on_trial = false;
}

std::vector<std::string> History::result_changes() const {
  std::vector<std::string> lines = remedies.result_changes(adapted);
  lines.insert(lines.end(), other_changes.begin(), other_changes.end());
  if (!skipped.empty()) lines.push_back(fmt::format("a batch was skipped at step {}", fmt::join(skipped, ", ")));
  return lines;
}

bool History::accepts_change(const std::string& reason) const {
  constexpr std::size_t max_reasons = 8;
  return !other_changes.contains(reason) && other_changes.size() < max_reasons;
}

const std::vector<Knob>& History::command_knobs() const {
  // A damaged journal may lack its first line.
  static const std::vector<Knob> none;
  return has_description() ? described->knobs : started ? started->knobs : none;
}

std::string_view History::mode() const {
  if (linked) return linked->attached ? "attached" : "linked";
  return observed ? "observed" : "wrapped";
}

void History::forget_remedies(const std::vector<Knob>& knobs) {
  for (const Knob& knob : knobs) {
    adapted.erase(knob.name);
    proven_.erase(knob.name);
    before_lift.erase(knob.name);
  }
}

void History::on(const event::Stopping& /*event*/) {
  if (std::exchange(attempt_open, false)) prove_knobs();
}

void History::on(const event::Ended& event) {
  ended = event;
  if (attempt_open && event.state != RunState::failed) prove_knobs();
  attempt_open = false;
}

void History::on(const event::Reset& /*event*/) {
  // Otherwise the next owner would take a killed supervisor for a failure, and adapt again at once.
  attempt_open = false;
  adapted.clear();
  proven_.clear();
  before_lift.clear();
  failed_lifts = 0;
  findings.clear();
  forgiven = failures.size();
}

void History::prove_knobs() {
  proven_ = adapted;
  remedies.on_trained(adapted);
}

void History::pin_kept_steps(const Keep& before, const Keep& now) {
  if (before.every != now.every) {
    std::int64_t previous = 0;
    for (const std::int64_t step : committed_steps_) {
      if (checkpoint::crosses_multiple(std::exchange(previous, step), step, before.every)) pinned_steps_.insert(step);
    }
  }
  const auto lowest = before.lowest == now.lowest ? std::nullopt : best_step(before.lowest, 1);
  const auto highest = before.highest == now.highest ? std::nullopt : best_step(before.highest, -1);
  for (const auto& step : {lowest, highest}) {
    if (step) pinned_steps_.insert(*step);
  }
}

std::optional<std::int64_t> History::best_step(const std::string& metric, double sign) const {
  const auto values = metrics_.find(metric);
  if (values == metrics_.end()) return std::nullopt;
  std::optional<std::pair<double, std::int64_t>> best;
  for (const auto& [step, value] : values->second) {
    if (committed_steps_.contains(step) && (!best || sign * value < best->first)) best = {sign * value, step};
  }
  return best ? std::optional(best->second) : std::nullopt;
}

checkpoint::Retention History::retention(const Keep& keep) const {
  checkpoint::Retention retention{.last = keep.last, .every = keep.every, .steps = pinned_steps_};
  for (const auto& step : {best_step(keep.lowest, 1), best_step(keep.highest, -1)}) {
    if (step) retention.steps.insert(*step);
  }
  // A restarted program loads the results of its finished stages again.
  for (const auto& [index, stage] : stages) {
    if (stage.last) retention.ids.insert(stage.last->id);
  }
  return retention;
}

}  // namespace supervise::supervisor
