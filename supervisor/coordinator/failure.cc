#include "supervisor/coordinator/failure.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "policies/decision/advice.h"
#include "policies/decision/decide.h"
#include "policies/diagnosis/diagnose.h"

namespace supervise::supervisor {
namespace {

// Of its memory limit, when a node was last heard of.
constexpr double nearly_full = 0.9;

Diagnosis diagnose_process(const Run& run, const policies::Evidence& evidence) {
  Diagnosis diagnosis = policies::diagnose(evidence, run.options.signatures);
  if (evidence.finding && evidence.finding->cause == Cause::host_memory)
    diagnosis.exit_code = policies::Ending{.signal = SIGKILL}.shell_code();
  if (!diagnosis.node) return diagnosis;
  const std::string node = run.nodes.name(*diagnosis.node);
  const bool is_our_rank = diagnosis.rank && !evidence.own_ranks;
  diagnosis.evidence.push_back(is_our_rank ? fmt::format("rank {} is on {}", *diagnosis.rank, node) : "on " + node);
  return diagnosis;
}

Diagnosis diagnose_killed_supervisor(const Run& run, policies::Evidence evidence) {
  // The supervisor may have died before it had published a sample.
  if (!evidence.memory.limit) evidence.memory.limit = run.options.memory_limit;
  Diagnosis diagnosis = policies::diagnose(evidence, run.options.signatures);
  // An error that a rank printed is not what killed the supervisor.
  const Cause cause = diagnosis.cause;
  if (cause != Cause::killed && cause != Cause::host_memory && cause != Cause::preempted) {
    for (policies::RankEvidence& rank : evidence.ranks) rank.output.clear();
    diagnosis = policies::diagnose(evidence);
  }
  diagnosis.kind = FailureKind::supervisor_killed;
  diagnosis.rank.reset();
  diagnosis.evidence.emplace_back("the supervisor died with it, as when a whole container is killed");
  return diagnosis;
}

/// Kubernetes kills the whole container on one OOM, and all that shows from here is a connection that closes.
Cause cause_of_loss(const Run& run, const NodeLoss& loss, const policies::MemoryEvidence& memory, bool made_progress) {
  if (!loss.lost.died) return Cause::peer_lost;
  const auto held = static_cast<double>(memory.history.empty() ? 0 : memory.history.back().bytes);
  if (memory.limit && held >= nearly_full * static_cast<double>(*memory.limit)) return Cause::host_memory;
  const Diagnosis* last = run.history.failures.empty() ? nullptr : &run.history.failures.back().diagnosis;
  const bool repeats = last != nullptr && last->kind == FailureKind::node_lost && last->cause != Cause::host_memory;
  // An elastic run expects to lose machines, and one after another is nothing unusual.
  const bool is_unusual = repeats && (!run.options.cluster.min_nodes || last->node == loss.node);
  return is_unusual && !made_progress ? Cause::killed : Cause::peer_lost;
}

Diagnosis diagnose_loss(const Membership& members, const NodeLoss& loss, Cause cause, policies::Evidence evidence) {
  const std::string node = members.name(loss.node);
  evidence.finding = {cause, members.assignment(loss.node).first_rank, node + ' ' + loss.lost.how};
  Diagnosis diagnosis = policies::diagnose(evidence);
  diagnosis.kind = FailureKind::node_lost;
  diagnosis.node = loss.node;
  // The lost node's last heartbeat may be some steps old, which would make the loss look smaller than it is.
  for (const policies::RankEvidence& rank : evidence.ranks) {
    if (diagnosis.step && rank.heartbeat && rank.heartbeat->step > diagnosis.step)
      diagnosis.step = rank.heartbeat->step;
  }
  if (cause != Cause::host_memory) diagnosis.summary = node + " was lost";
  if (evidence.own_ranks) diagnosis.rank.reset();
  return diagnosis;
}

Diagnosis diagnose(const Run& run, const policies::Evidence& evidence, const Membership* members,
                   const std::optional<NodeLoss>& loss, bool made_progress) {
  if (members == nullptr) return diagnose_killed_supervisor(run, evidence);
  Diagnosis diagnosis = diagnose_process(run, evidence);
  // Ranks may notice a lost node before we do.
  const bool is_symptom = diagnosis.cause == Cause::peer_lost || diagnosis.cause == Cause::hang;
  if (!loss || (loss->blameless && !is_symptom)) return diagnosis;
  return diagnose_loss(*members, *loss, cause_of_loss(run, *loss, evidence.memory, made_progress), evidence);
}

/// Adds the batch that the failure came in to the diagnosis. Returns its step, if it is one of training.
std::optional<std::int64_t> name_batch(const AttemptResult& result, Diagnosis& diagnosis) {
  const auto add = [&](const std::string& batch, std::int64_t step, bool in_training) {
    diagnosis.batch = batch;
    if (!batch.empty())
      diagnosis.evidence.push_back(
          fmt::format("the batch{}: {}", in_training ? fmt::format(" of step {}", step) : "", batch));
    return in_training ? std::optional(step) : std::nullopt;
  };
  if (diagnosis.cause == Cause::diverged) {
    // The other ranks' losses follow a step later, once they have taken in that gradient.
    const RankPulse* first = nullptr;
    for (const auto& [rank, pulse] : result.pulses) {
      if (pulse.first_bad_step > 0 && (first == nullptr || pulse.first_bad_step < first->first_bad_step))
        first = &pulse;
    }
    return first != nullptr ? add(first->bad_batch, first->first_bad_step, true) : std::nullopt;
  }
  constexpr std::array of_a_batch{Cause::device_memory, Cause::host_memory, Cause::killed, Cause::native_crash,
                                  Cause::program_error};
  const auto rank = result.pulses.size() == 1 ? 0 : diagnosis.rank ? diagnosis.rank : result.first_to_fail;
  if (!rank || !result.pulses.contains(*rank) || std::ranges::count(of_a_batch, diagnosis.cause) == 0 ||
      diagnosis.kind != FailureKind::process)
    return std::nullopt;
  const RankPulse& pulse = result.pulses.at(*rank);
  const bool is_refusal = diagnosis.cause == Cause::device_memory ||
                          (diagnosis.cause == Cause::host_memory && diagnosis.exit_code != 128 + SIGKILL);
  // A kill says nothing about this rank's pass: the memory may have gone to another rank's, or to an earlier one.
  diagnosis.memory.one_sample = pulse.samples == 1 && is_refusal;
  return add(pulse.batch, pulse.heartbeat.step + 1, pulse.heartbeat.phase == Phase::train);
}

/// What would take the knobs back to where they were before the last lift.
std::vector<Change> undoing_of_lift(const History& history, const std::vector<Knob>& knobs) {
  std::vector<Change> changes;
  for (const auto& [name, value] : history.before_lift) {
    const Knob* const knob = policies::find_knob(knobs, name);
    if (knob != nullptr && knob->value != value) changes.push_back({name, value});
  }
  return changes;
}

Exclusion whom_to_exclude(const Elasticity& elasticity, const Diagnosis& diagnosis, const Decision& decision) {
  const std::optional<int>& node = diagnosis.node;
  if (decision.action != Action::give_up) {
    if (diagnosis.cause != Cause::hardware || !node || !elasticity.can_do_without(*node)) return {};
    return {{*node}, "it had a hardware fault"};
  }
  std::set<int> suspects = elasticity.newcomers();
  if (node && suspects.contains(*node)) suspects = {*node};
  if (elasticity.obstacle(suspects)) return {};
  return {suspects, "the trainer failed before its first step there"};
}

/// The policies decide as if the nodes were fixed. This changes their decision where other nodes are the answer.
Exclusion fit_to_elastic_run(const Run& run, const Elasticity& elasticity, const Diagnosis& diagnosis,
                             Decision& decision) {
  const bool is_lost = decision.action != Action::give_up && diagnosis.kind == FailureKind::node_lost &&
                       diagnosis.cause == Cause::peer_lost;
  // The signal that told the node to stop has reached its ranks first.
  const bool is_leaving =
      diagnosis.cause == Cause::preempted && diagnosis.node && elasticity.is_leaving(*diagnosis.node);
  Exclusion exclusion = whom_to_exclude(elasticity, diagnosis, decision);
  if (!exclusion.nodes.empty()) {
    std::vector<std::string> names(exclusion.nodes.size());
    std::ranges::transform(exclusion.nodes, names.begin(), [&](int node) { return run.nodes.name(node); });
    decision = {.reason = fmt::format("going on without {}, since {}", fmt::join(names, " and "), exclusion.why)};
  } else if (decision.action == Action::give_up && elasticity.has_shrunk()) {
    decision = {.action = Action::requeue,
                .reason = "the trainer fails on fewer nodes; run it again on as many as before"};
  } else if ((is_lost || is_leaving) && !elasticity.obstacle()) {
    decision = {.reason = "going on without " + run.nodes.name(diagnosis.node.value())};
  }
  return exclusion;
}

}  // namespace

Judgement judge_failure(const Run& run, const KnobSet& knobs, RestartStrategy& strategy, const AttemptResult& result,
                        const Membership* members, const std::optional<NodeLoss>& loss, const Elasticity& elasticity) {
  const History& history = run.history;
  const bool made_progress = strategy.made_progress(result);
  const auto forgiven = static_cast<std::ptrdiff_t>(history.forgiven);
  Situation situation{.diagnosis = diagnose(run, result.evidence, members, loss, made_progress),
                      .made_progress = made_progress,
                      .knobs = knobs.offered(history),
                      .history = {history.failures.begin() + forgiven, history.failures.end()},
                      .adapt = run.options.adapt,
                      .keep_recipe = run.options.keep_recipe};
  Diagnosis& diagnosis = situation.diagnosis;
  const auto step = name_batch(result, diagnosis);
  if (step && history.linked && history.linked->can_skip)
    situation.skips_left = std::max(0, run.options.skip_batches - static_cast<int>(history.skipped.size()));
  situation.lifted = undoing_of_lift(history, situation.knobs);
  diagnosis.advice = strategy.advice(situation) + policies::advice_for(diagnosis, situation.knobs);

  Decision decision = policies::decide(situation, run.options.max_restarts, run.options.policy);
  // Whoever has run the command again wants an attempt.
  if (members == nullptr && decision.action != Action::restart) decision = {.reason = "trying again unchanged"};
  // A command line that was written for torchrun often allows no restart, and means only those within the job.
  if (loss && diagnosis.cause == Cause::peer_lost && run.options.max_restarts == 0)
    decision = {.action = Action::requeue, .reason = "a node was lost; run the same command again on every node"};
  const Exclusion exclusion = fit_to_elastic_run(run, elasticity, diagnosis, decision);

  event::Failure failure{.attempt = history.attempt,
                         .lasted = result.lasted,
                         .failure = {diagnosis, made_progress, situation.knobs, decision},
                         .adapted = knobs.after(history, decision.changes)};
  if (decision.roll_back) strategy.roll_back(result, failure);
  if (!decision.skip_batch || decision.action != Action::restart) return {.failure = failure, .exclusion = exclusion};
  return {failure, event::Skipped{step.value(), diagnosis.summary, diagnosis.batch}};
}

}  // namespace supervise::supervisor
