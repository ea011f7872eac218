#include "policies/diagnosis/diagnose.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <nlohmann/json.hpp>
#include <utility>

#include "policies/diagnosis/memory.h"
#include "policies/diagnosis/report.h"
#include "policies/diagnosis/root_cause.h"
#include "policies/diagnosis/wording.h"

namespace supervise::policies {
namespace {

/// Deaths this close may be seen in either order: a large process takes a while to free its memory.
constexpr std::chrono::seconds simultaneous_within{2};
/// A rank that lives this long after a descendant has died did not die of it.
constexpr std::chrono::seconds max_delay_after_child{60};

/// A trainer that has printed nothing for this long may well have got past the start-up that it last spoke of.
constexpr std::chrono::minutes long_silence{5};

/// A rank, and what its own output and ending say.
struct Suspect {
  const RankEvidence* rank = nullptr;
  RootCause root_cause;

  [[nodiscard]] bool failed() const { return rank->ending && !rank->ending->ok(); }
  [[nodiscard]] Cause cause() const { return root_cause.clue.meaning.cause; }
  [[nodiscard]] Weight weight() const { return root_cause.clue.meaning.weight; }
  [[nodiscard]] bool victim() const { return cause() == Cause::peer_lost || cause() == Cause::hang; }
};

/// The traceback in a torchelastic error file.
std::string recorded_error(const std::string& error_file) {
  const auto json = nlohmann::json::parse(error_file, nullptr, false);
  for (const char* path : {"/message/extraInfo/py_callstack", "/message/message", "/message"}) {
    const nlohmann::json::json_pointer pointer(path);
    if (json.contains(pointer) && json[pointer].is_string()) return json[pointer].get<std::string>();
  }
  return {};
}

/// Whether a descendant's death can explain the failure. Many cannot: trainers run helpers that exit with errors or
/// lose a pipe, and launchers end the surviving ranks with SIGTERM.
bool is_significant(const DescendantDeath& death, bool own_ranks) {
  if (!death.ending || death.ending->ok()) return false;
  const int signal = signal_of(*death.ending);
  if (signal == 0) return own_ranks && death.own_rank;
  return std::ranges::count(std::array{SIGKILL, SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT}, signal) > 0;
}

std::vector<Clue> clues_from_endings(const Evidence& evidence, const RankEvidence& rank, const LogReader& log) {
  auto deaths = evidence.descendants;
  std::erase_if(deaths, [&](const DescendantDeath& death) {
    return death.rank != rank.rank || !is_significant(death, evidence.own_ranks) ||
           death.ended + max_delay_after_child < rank.ended;
  });
  std::ranges::stable_sort(deaths, {}, &DescendantDeath::ended);
  std::vector<Clue> clues;
  for (const auto& death : deaths) {
    if (death.ended > deaths.front().ended + simultaneous_within) break;  // The launcher is ending the survivors.
    clues.push_back(clue_from(*death.ending, Process::descendant, log));
    clues.back().rank = death.own_rank;
  }
  if (rank.ending && !rank.ending->ok()) {
    clues.push_back(clue_from(*rank.ending, Process::started, log));
    // The signatures give a SIGKILL less weight after a lost peer, since launchers kill such ranks. But here the
    // supervisor is the launcher, and it knows that it sent no signal. Any message about a lost peer came from a
    // process that outlived the kill.
    if (rank.ending->signal == SIGKILL) clues.back().meaning.weight = Weight::death;
  }
  return clues;
}

/// Finds one rank's root cause, or nothing if it shows no failure. `log` must be unused, and is fed the rank's output.
std::optional<Suspect> examine(const Evidence& evidence, const RankEvidence& rank, LogReader& log,
                               const Finding* finding) {
  log.feed(rank.output);
  log.flush();
  log.feed(recorded_error(rank.error_file));
  log.flush();
  auto endings = clues_from_endings(evidence, rank, log);
  if (finding != nullptr) {
    // The supervisor's finding outweighs the output. A hang is the exception, since an error in the output may be what
    // led to it.
    const auto weight = finding->cause == Cause::hang ? Weight::death : Weight::user;
    endings = {{.meaning = {finding->cause, weight}, .text = finding->evidence, .position = log.position()}};
  }
  auto root_cause = find_root_cause(log, std::move(endings));
  if (!root_cause) return std::nullopt;
  return Suspect{&rank, std::move(*root_cause)};
}

/// The rank that a finding is about: the one it names, else the largest, which is the only one without -n.
const RankEvidence* subject_of(const Finding& finding, const Evidence& evidence) {
  const auto named = std::ranges::find(evidence.ranks, finding.rank.value_or(-1), &RankEvidence::rank);
  if (named != evidence.ranks.end()) return &*named;
  return &*std::ranges::max_element(evidence.ranks, {}, &RankEvidence::peak_memory);
}

/// How strongly a rank is suspected, strongest first. The `found` ones are the subject of the supervisor's Finding. A
/// rank that is `still_exiting` has printed an error but was not yet dead, and a `victim` only waited for another.
enum class Blame { found, failed, still_exiting, found_stuck, victim, bystander };

std::pair<Blame, Elapsed> blame_of(const Suspect& suspect, const RankEvidence* found) {
  const auto ended = suspect.rank->ended;
  if (suspect.rank == found) return {suspect.cause() == Cause::hang ? Blame::found_stuck : Blame::found, ended};
  if (!suspect.failed()) {
    const bool printed_error =
        !suspect.rank->ending && !suspect.root_cause.outlived && suspect.weight() >= Weight::death;
    return {printed_error ? Blame::still_exiting : Blame::bystander, ended};
  }
  // Where the supervisor has stepped in, it may have aborted ranks for their stacks.
  if (suspect.victim() || (found != nullptr && suspect.weight() <= Weight::faint)) return {Blame::victim, ended};
  // An error in another rank cannot have caused a SIGKILL or a proven cause, so these win over any failure at about the
  // same time.
  const bool independent = suspect.cause() == Cause::killed || suspect.weight() >= Weight::proof;
  return {Blame::failed, independent ? ended - simultaneous_within : ended};
}

std::uint64_t peak_of(const MemoryEvidence& memory) {
  return memory.history.empty() ? 0 : std::ranges::max(memory.history, {}, &MemorySample::bytes).bytes;
}

/// The kernel's OOM counts do not say which process was killed, so they explain only a death that has no better
/// explanation.
bool was_oom_killed(const Suspect& culprit, const MemoryEvidence& memory) {
  const bool sigkill =
      culprit.cause() == Cause::killed || (culprit.failed() && signal_of(*culprit.rank->ending) == SIGKILL);
  if (memory.cgroup_oom_kills > 0) return sigkill || culprit.weight() <= Weight::symptom;
  if (culprit.cause() != Cause::killed) return false;
  // A killer in user space, such as earlyoom, does not raise the kernel's counts. Memory near its limit is then the
  // only sign.
  const bool full =
      memory.limit && static_cast<double>(peak_of(memory)) >= full_fraction * static_cast<double>(*memory.limit);
  return memory.system_oom_kills > 0 || full;
}

/// Whether the memory history shows a leak. Steady growth alone is not enough: loading a data set also grows steadily,
/// and would do so again after the plain restart that a leak gets.
bool grew_over_many_steps(const Suspect& culprit, const MemoryEvidence& memory, const Diagnosis& diagnosis) {
  if (diagnosis.phase == Phase::startup || diagnosis.phase == Phase::eval || !is_leak(memory.history)) return false;
  // The imports of a short attempt grow steadily too. Such growth explains neither the refusal of one large request nor
  // a death far from the limit.
  const std::uint64_t peak = peak_of(memory);
  const bool lasted = memory.history.back().time >= std::chrono::minutes{1};
  if (diagnosis.memory.requested.value_or(0) > peak / 4) return false;
  if (!lasted && !culprit.rank->heartbeat && peak < memory.limit.value_or(0) / 2) return false;
  constexpr int many = 10;
  if (culprit.rank->heartbeat) return culprit.rank->heartbeat->step >= many;
  return culprit.root_cause.clue.position.progress >= many || lasted;
}

/// A policy reads these to tell whether a death with no explanation was far from any limit.
void add_memory_figures(const MemoryEvidence& memory, Diagnosis& diagnosis) {
  if (const auto peak = peak_of(memory); peak > 0) diagnosis.memory.used = peak;
  if (memory.limit) diagnosis.memory.limit = memory.limit;
  diagnosis.memory.slots = memory.slots;
}

void add_memory_evidence(const Suspect& culprit, const MemoryEvidence& memory, Diagnosis& diagnosis) {
  std::vector<std::string> facts;
  if (const auto peak = peak_of(memory); peak > 0) {
    facts.push_back(fmt::format("the job held {}{}", size_in_words(peak),
                                memory.limit ? " of " + size_in_words(*memory.limit) : ""));
  }
  if (memory.cgroup_oom_kills > 0) {
    facts.emplace_back("the kernel's OOM count rose");
  } else if (memory.system_oom_kills > 0) {
    facts.emplace_back("the machine's OOM count rose");
  }
  if (!facts.empty()) diagnosis.evidence.push_back(fmt::format("{}", fmt::join(facts, ", and ")));
  diagnosis.memory.leak = diagnosis.cause == Cause::host_memory && grew_over_many_steps(culprit, memory, diagnosis);
  if (diagnosis.memory.leak) diagnosis.evidence.emplace_back("memory grew steadily through the attempt, as in a leak");
}

void name_victims(const std::vector<Suspect>& suspects, const Suspect& culprit, Diagnosis& diagnosis) {
  std::vector<int> victims;
  for (const auto& suspect : suspects) {
    if (&suspect != &culprit && suspect.cause() == Cause::peer_lost) victims.push_back(suspect.rank->rank);
  }
  if (victims.empty() || diagnosis.cause == Cause::peer_lost) return;
  diagnosis.evidence.push_back(victims.size() == 1
                                   ? fmt::format("rank {} only lost its peer", victims.front())
                                   : fmt::format("{} other ranks only lost their peer", victims.size()));
}

/// Ranks move in step, and often only one of them prints its progress. So a rank whose output shows none takes
/// `furthest`, the position of the rank that showed the most.
void inherit_position(const Position& furthest, Elapsed silence, RootCause& root_cause) {
  Position& position = root_cause.clue.position;
  const bool follows = !position.under_way() && (furthest.under_way() || position.phase == Phase::unknown);
  if (follows && furthest.phase != Phase::unknown) position = furthest;
  const bool outdated = position.phase == Phase::startup && silence > long_silence;
  if (outdated) position.phase = Phase::unknown;
  if (follows || outdated) root_cause.phase = phase_of(root_cause, position, position);
}

/// After a collective has timed out: the one rank that was still running and reported no timeout, if there is just one.
const RankEvidence* only_straggler(const Evidence& evidence, const std::vector<Suspect>& suspects) {
  const RankEvidence* straggler = nullptr;
  for (const RankEvidence& rank : evidence.ranks) {
    const auto suspect = std::ranges::find(suspects, &rank, &Suspect::rank);
    if (suspect != suspects.end() && suspect->victim()) continue;
    if (straggler != nullptr || rank.ending) return nullptr;
    straggler = &rank;
  }
  return straggler;
}

/// Sets the rank to blame. Without -n only the output can name one, and `diagnosis` already has that.
void name_rank(const Evidence& evidence, const std::vector<Suspect>& suspects, const Suspect& culprit, bool was_found,
               Diagnosis& diagnosis) {
  if (was_found && evidence.finding->rank) {
    diagnosis.rank = evidence.finding->rank;
  } else if (evidence.own_ranks) {
    return;
  } else if (evidence.ranks.size() > 1 && only_waited(culprit.root_cause.clue)) {
    const RankEvidence* const straggler = only_straggler(evidence, suspects);
    if (!diagnosis.rank && straggler != nullptr) diagnosis.rank = straggler->rank;
  } else if (evidence.ranks.size() > 1 && was_found && diagnosis.cause == Cause::hang) {
    diagnosis.evidence.emplace_back("no rank stands out as the one that the others wait for");
  } else {
    diagnosis.rank = culprit.rank->rank;
  }
}

/// Says which node is to blame in a run on several. Without -n, each node's one process is a launcher, whose output may
/// give only a local rank. The rank is then taken from the environment of a descendant that failed, or left unknown.
void name_node(const Evidence& evidence, const RankEvidence& culprit, Diagnosis& diagnosis) {
  if (!evidence.own_ranks) {
    const auto blamed = std::ranges::find(evidence.ranks, diagnosis.rank.value_or(-1), &RankEvidence::rank);
    if (blamed != evidence.ranks.end()) diagnosis.node = blamed->node;
  } else if (!evidence.finding) {
    const auto death = std::ranges::find_if(evidence.descendants, [&](const DescendantDeath& one) {
      return one.rank == culprit.rank && one.own_rank && one.ending && !one.ending->ok();
    });
    diagnosis.rank = death != evidence.descendants.end() ? death->own_rank : std::nullopt;
    diagnosis.node = culprit.node;
  }
}

/// Whether the Worker went away without finish(), and nothing but the exit code that stands for that shows a failure.
bool is_unsaved_exit(const Suspect& culprit) {
  return culprit.rank->left_unsaved && culprit.cause() == Cause::program_error &&
         culprit.root_cause.clue.ending == Ending{.code = 1};
}

}  // namespace

Diagnosis diagnose(const Evidence& evidence, const std::vector<Signature>& extra_signatures) {
  const Signatures signatures(extra_signatures);
  const auto& finding = evidence.finding;
  const RankEvidence* found = finding && !evidence.ranks.empty() ? subject_of(*finding, evidence) : nullptr;
  std::vector<Suspect> suspects;
  Position furthest;
  for (const auto& rank : evidence.ranks) {
    LogReader log(signatures);
    auto suspect = examine(evidence, rank, log, &rank == found ? &*finding : nullptr);
    const auto shown = [](const Position& position) { return std::pair(position.progress, position.activity); };
    if (shown(log.position()) > shown(furthest)) furthest = log.position();
    if (suspect) suspects.push_back(std::move(*suspect));
  }
  if (suspects.empty()) {
    return describe({{.meaning = {finding ? finding->cause : Cause::program_error},
                      .text = finding ? finding->evidence : "the attempt failed, but no rank showed why"}});
  }

  Suspect& culprit =
      *std::ranges::min_element(suspects, {}, [&](const Suspect& suspect) { return blame_of(suspect, found); });
  const RankEvidence& rank = *culprit.rank;
  if (&rank != found && was_oom_killed(culprit, evidence.memory))
    culprit.root_cause.clue.meaning = {Cause::host_memory};
  inherit_position(furthest, evidence.silence, culprit.root_cause);
  if (!evidence.own_ranks)
    culprit.root_cause.clue.rank = only_waited(culprit.root_cause.clue) ? std::optional(rank.rank) : std::nullopt;
  auto diagnosis = describe(culprit.root_cause);
  name_rank(evidence, suspects, culprit, &rank == found, diagnosis);
  if (culprit.failed()) diagnosis.exit_code = rank.ending->shell_code();
  if (rank.heartbeat) {
    if (rank.heartbeat->phase != Phase::unknown) diagnosis.phase = rank.heartbeat->phase;
    diagnosis.step = rank.heartbeat->step;
    if (rank.heartbeat->epoch) diagnosis.epoch = rank.heartbeat->epoch;
  }
  const bool may_be_memory = diagnosis.cause == Cause::host_memory || diagnosis.cause == Cause::killed;
  if (may_be_memory || diagnosis.cause == Cause::native_crash) add_memory_figures(evidence.memory, diagnosis);
  if (may_be_memory) add_memory_evidence(culprit, evidence.memory, diagnosis);
  // Launchers on several nodes are numbered by node, so their numbers must not be shown as ranks.
  if (!evidence.own_ranks || evidence.nodes == 1) name_victims(suspects, culprit, diagnosis);
  if (evidence.nodes > 1) name_node(evidence, rank, diagnosis);
  if (is_unsaved_exit(culprit)) {
    diagnosis.kind = FailureKind::unsaved_exit;
    diagnosis.summary = "it ended without saving its last step";
    diagnosis.evidence.clear();
  }
  add_advice(culprit.root_cause, diagnosis);
  return diagnosis;
}

void validate(const Signature& signature) { const Signatures compiled({signature}); }

}  // namespace supervise::policies
