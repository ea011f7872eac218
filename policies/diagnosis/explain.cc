#include "policies/diagnosis/explain.h"

#include <fmt/ranges.h>

#include <utility>

#include "policies/diagnosis/advice.h"
#include "policies/diagnosis/report.h"
#include "policies/diagnosis/verdict.h"

namespace supervise::policies {
namespace {

constexpr std::size_t block_size = 256 << 10;
constexpr std::size_t closely_read_blocks = 8;  // The end of a log is always read in full.
constexpr std::size_t edge_size = 2 << 10;

/// Whether the rest of the log shows more than the supervisor could know: why a process or a node was killed.
bool knows_better(const Verdict& verdict, const Diagnosis& account) {
  const Meaning& meaning = verdict.clue.meaning;
  if (verdict.outlived) return false;
  if (meaning.weight == Weight::own) return true;
  const bool from_outside =
      account.cause == Cause::peer_lost || account.cause == Cause::preempted || account.cause == Cause::killed;
  return from_outside && meaning.weight == Weight::proof &&
         (meaning.cause == Cause::hardware || meaning.cause == Cause::host_memory);
}

/// The supervisor's account, with what only the trainer's output shows.
Diagnosis completed(Diagnosis account, const Diagnosis& read) {
  if (account.phase == Phase::unknown) account.phase = read.phase;
  if (!account.step) {
    account.step = read.step;
    account.epoch = read.epoch;
  }
  if (account.cause != read.cause) return account;
  account.memory = read.memory;
  account.location = read.location;
  // Slurm's own line says whether it was a time limit, a preemption or a person.
  if (account.cause == Cause::preempted && !read.evidence.front().ends_with(account.evidence.front()))
    account.evidence.push_back(read.evidence.front());
  return account;
}

std::optional<Diagnosis> conclude(const LogReader& log, const std::optional<Verdict>& verdict, bool succeeded) {
  if (auto account = log.own_account(); account && !(verdict && knows_better(*verdict, *account))) {
    if (verdict) account = completed(std::move(*account), describe(*verdict));
    const Circumstances circumstances{fmt::format("{}\n{}", account->summary, fmt::join(account->evidence, "\n")),
                                      log.batch_sizes()};
    account->transient = is_transient(account->cause, circumstances);
    if (account->advice.empty()) account->advice = advise(*account, circumstances);
    return account;
  }
  if (!verdict) return std::nullopt;
  // A program that succeeded may well have caught an exception, or had the word "error" in its last lines.
  if (succeeded && (verdict->outlived || verdict->clue.meaning.weight == Weight::mention)) return std::nullopt;
  return describe(*verdict);
}

}  // namespace

void Explainer::skim(std::string_view block) {
  if (skimmer_.has_news(block)) return log_.feed(block);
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
    if (unread_.size() > closely_read_blocks) {
      skim(unread_.front());
      unread_.pop_front();
    }
  }
}

std::optional<Diagnosis> Explainer::finish(std::optional<Ending> ending) {
  for (const auto& block : std::exchange(unread_, std::deque<std::string>{1})) log_.feed(block);
  log_.flush();
  std::vector<Clue> witnessed;
  if (ending && !ending->ok()) witnessed.push_back(clue_from(*ending, Process::started, log_));
  auto diagnosis = conclude(log_, judge(log_, std::move(witnessed)), ending && ending->ok());
  if (diagnosis && ending) diagnosis->exit_code = ending->shell_code();
  return diagnosis;
}

}  // namespace supervise::policies
