#include "policies/diagnosis/explain.h"

#include <fmt/ranges.h>

#include <utility>

#include "policies/diagnosis/advice.h"
#include "policies/diagnosis/report.h"
#include "policies/diagnosis/root_cause.h"

namespace supervise::policies {
namespace {

constexpr std::size_t block_size = 256 << 10;
constexpr std::size_t fully_read_blocks = 8;  // The end of a log is always read in full.
constexpr std::size_t edge_size = 2 << 10;

/// Whether the rest of the log shows more than the supervisor could know: why a process or a node was killed.
bool overrides_supervisor(const RootCause& root_cause, const Diagnosis& logged) {
  const Meaning& meaning = root_cause.clue.meaning;
  if (root_cause.outlived) return false;
  if (meaning.weight == Weight::user) return true;
  const bool from_outside =
      logged.cause == Cause::peer_lost || logged.cause == Cause::preempted || logged.cause == Cause::killed;
  return from_outside && meaning.weight == Weight::proof &&
         (meaning.cause == Cause::hardware || meaning.cause == Cause::host_memory);
}

/// Adds to the diagnosis that the supervisor logged what only the trainer's output shows.
Diagnosis add_details(Diagnosis logged, const Diagnosis& read) {
  if (logged.phase == Phase::unknown) logged.phase = read.phase;
  if (!logged.step) {
    logged.step = read.step;
    logged.epoch = read.epoch;
  }
  if (logged.cause != read.cause) return logged;
  logged.memory = read.memory;
  logged.location = read.location;
  // Slurm's own line says whether it was a time limit, a preemption or a person.
  if (logged.cause == Cause::preempted && !read.evidence.front().ends_with(logged.evidence.front()))
    logged.evidence.push_back(read.evidence.front());
  return logged;
}

std::optional<Diagnosis> conclude(const LogReader& log, const std::optional<RootCause>& root_cause, bool succeeded) {
  if (auto logged = log.supervisor_diagnosis(); logged && !(root_cause && overrides_supervisor(*root_cause, *logged))) {
    if (root_cause) logged = add_details(std::move(*logged), describe(*root_cause));
    const FailureContext context{fmt::format("{}\n{}", logged->summary, fmt::join(logged->evidence, "\n")),
                                 log.batch_sizes()};
    logged->transient = is_transient(logged->cause, context);
    if (logged->advice.empty()) logged->advice = advise(*logged, context);
    return logged;
  }
  if (!root_cause) return std::nullopt;
  // A program that succeeded may well have caught an exception, or had the word "error" in its last lines.
  if (succeeded && (root_cause->outlived || root_cause->clue.meaning.weight == Weight::mention)) return std::nullopt;
  return describe(*root_cause);
}

}  // namespace

void Explainer::skim(std::string_view block) {
  if (skimmer_.has_new_failure(block)) return log_.feed(block);
  // The edges show the phase, and hold the ends of what straddles two blocks.
  log_.feed(block.substr(0, edge_size));
  log_.flush();
  log_.feed(block.substr(block.size() - edge_size));
}

void Explainer::feed(std::string_view bytes) {
  while (!bytes.empty()) {
    if (unread_.back().size() == block_size) unread_.emplace_back();
    const auto piece = bytes.substr(0, block_size - unread_.back().size());
    unread_.back().append(piece);
    bytes.remove_prefix(piece.size());
    if (unread_.size() > fully_read_blocks) {
      skim(unread_.front());
      unread_.pop_front();
    }
  }
}

std::optional<Diagnosis> Explainer::finish(std::optional<Ending> ending) {
  for (const auto& block : std::exchange(unread_, std::deque<std::string>{1})) log_.feed(block);
  log_.flush();
  std::vector<Clue> endings;
  if (ending && !ending->ok()) endings.push_back(clue_from(*ending, Process::started, log_));
  auto diagnosis = conclude(log_, find_root_cause(log_, std::move(endings)), ending && ending->ok());
  if (diagnosis && ending) diagnosis->exit_code = ending->shell_code();
  return diagnosis;
}

}  // namespace supervise::policies
