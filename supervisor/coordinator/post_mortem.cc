#include "supervisor/coordinator/post_mortem.h"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>

#include "policies/diagnosis/diagnose.h"

namespace supervise::supervisor {
namespace {

// Of its memory limit, when a node was last heard of.
constexpr double nearly_full = 0.9;
constexpr std::string_view was_lost = " was lost";

/// Kubernetes kills the whole container on one OOM, and all that shows from here is a connection that closes.
Cause cause_of(const NodeLoss& loss, const policies::MemoryEvidence& memory, bool again) {
  if (!loss.died) return Cause::peer_lost;
  const auto held = static_cast<double>(memory.history.empty() ? 0 : memory.history.back().bytes);
  if (memory.limit && held >= nearly_full * static_cast<double>(*memory.limit)) return Cause::host_memory;
  return again ? Cause::killed : Cause::peer_lost;
}

/// Without -n, each node's one process is a launcher, whose report may give only a local rank.
void name_launchers_node(const Run& run, const policies::Evidence& evidence, Diagnosis& diagnosis) {
  std::erase_if(diagnosis.evidence, [](const std::string& line) { return line.find(" only lost ") != line.npos; });
  if (evidence.finding) return;
  diagnosis.rank.reset();
  policies::Evidence alone{.own_ranks = true, .descendants = evidence.descendants, .memory = evidence.memory};
  const auto shows_it = [&](const policies::RankEvidence& launcher) {
    alone.ranks = {launcher};
    const Diagnosis own = policies::diagnose(alone, run.options.signatures);
    return own.cause == diagnosis.cause && own.summary == diagnosis.summary;
  };
  const auto culprit = std::ranges::find_if(evidence.ranks, shows_it);
  if (culprit == evidence.ranks.end()) return;
  diagnosis.evidence.push_back("on " + run.node_map.name(culprit->rank));
  const auto death = std::ranges::find_if(evidence.descendants, [&](const policies::DescendantDeath& one) {
    return one.rank == culprit->rank && one.own_rank && one.ending && !one.ending->ok();
  });
  if (death != evidence.descendants.end()) diagnosis.rank = death->own_rank;
}

}  // namespace

Diagnosis diagnose_attempt(const Run& run, const Attempt& attempt, std::optional<int> ranks,
                           const policies::Evidence& evidence) {
  Diagnosis diagnosis = policies::diagnose(evidence, run.options.signatures);
  if (evidence.finding && evidence.finding->cause == Cause::host_memory) {
    diagnosis.exit_code = policies::Ending{.signal = SIGKILL}.shell_code();
  }
  if (attempt.failed_silently() && diagnosis.summary.ends_with("exited with code 1")) {
    diagnosis.summary = "it ended without saving its last step";
    diagnosis.evidence.clear();
    diagnosis.advice = "End the trainer with `return worker.finish();`.";
  }
  if (run.node_map.nodes() == 1) return diagnosis;
  if (evidence.own_ranks) name_launchers_node(run, evidence, diagnosis);
  if (diagnosis.rank && !evidence.own_ranks) {
    const int node = run.node_map.node_of(*diagnosis.rank, ranks);
    diagnosis.evidence.push_back(fmt::format("rank {} is on {}", *diagnosis.rank, run.node_map.name(node)));
  }
  return diagnosis;
}

Diagnosis diagnose_recovered(const Run& run, policies::Evidence evidence) {
  // The supervisor may have died before it had published a sample.
  if (!evidence.memory.limit) evidence.memory.limit = run.options.memory_limit;
  Diagnosis diagnosis = policies::diagnose(evidence, run.options.signatures);
  // An error that a rank printed is not what killed the supervisor.
  if (diagnosis.cause != Cause::killed && diagnosis.cause != Cause::host_memory &&
      diagnosis.cause != Cause::preempted) {
    for (policies::RankEvidence& rank : evidence.ranks) rank.output.clear();
    diagnosis = policies::diagnose(evidence);
  }
  diagnosis.rank.reset();
  diagnosis.evidence.emplace_back("the supervisor died with it, as when a whole container is killed");
  return diagnosis;
}

Diagnosis diagnose_loss(const Run& run, const NodeLoss& loss, bool made_progress, std::optional<int> ranks,
                        policies::Evidence evidence) {
  const std::string node = run.node_map.name(loss.node);
  const auto& past = run.history.failures;
  const bool again = !made_progress && !past.empty() && past.back().diagnosis.summary.ends_with(was_lost);
  const Cause cause = cause_of(loss, evidence.memory, again);
  const Seat seat = run.node_map.seats(ranks).at(static_cast<std::size_t>(loss.node));
  evidence.finding = {cause, seat.first, fmt::format("{} {}", node, loss.how)};
  Diagnosis diagnosis = policies::diagnose(evidence);
  if (cause != Cause::host_memory) diagnosis.summary = node + std::string(was_lost);
  if (evidence.own_ranks) diagnosis.rank.reset();
  return diagnosis;
}

}  // namespace supervise::supervisor
