#include "policies/diagnosis/supervisor_log.h"

#include <csignal>
#include <utility>

#include "policies/diagnosis/evidence.h"
#include "policies/diagnosis/text/line_splitter.h"
#include "policies/diagnosis/text/pattern.h"
#include "policies/diagnosis/wording.h"
#include "policies/knobs/spelling.h"

namespace supervise::policies {
namespace {

constexpr std::size_t max_message_size = 600;
constexpr std::size_t max_evidence_lines = 8;
/// Other nodes may print this many steps before they hear that the run has ended.
constexpr std::uint64_t max_steps_after_end = 20;

bool tells_of_missing_node(std::string_view message) {
  static const Pattern missing(
      R"(^(stopping: )?(node|task) \d+ \(|did not join within |^could not join (node|task) 0 )");
  return missing.found_in(message);
}

Cause cause_named_by(std::string_view summary) {
  for (int number = 0; number <= static_cast<int>(Cause::disk_full); ++number) {
    if (const auto cause = static_cast<Cause>(number); summary == summary_of(cause)) return cause;
  }
  return tells_of_missing_node(summary) ? Cause::peer_lost : Cause::program_error;
}

/// As in "rank 1 failed in epoch 4, step 50 (train): out of host memory".
std::optional<Diagnosis> parse_diagnosis(std::string_view message) {
  static const Pattern whole(R"(^((?:rank \d{1,6}|the trainer) (failed|hung|crashed|was killed))"
                             R"((?: in epoch \d+)?(?:(?:,| at) step \d+)?)(?: \((\w+)\))?: (.+))");
  static const Pattern rank(R"(^rank (\d+))");
  static const Pattern epoch(R"(epoch (\d+))");
  static const Pattern step(R"(step (\d+))");
  const auto found = whole.groups(message);
  if (found.empty()) return std::nullopt;
  Diagnosis diagnosis{.cause = cause_named_by(found[4]), .phase = parse_phase(found[3]).value_or(Phase::unknown)};
  if (const auto number = rank.number(found[1])) diagnosis.rank = static_cast<int>(*number);
  diagnosis.step = step.number(found[1]);
  diagnosis.epoch = epoch.number(found[1]);
  if (found[2] == "was killed") diagnosis.exit_code = Ending{.signal = SIGKILL}.shell_code();
  diagnosis.summary = printable(found[4], max_message_size);
  return diagnosis;
}

/// A lost peer or a request to stop may only follow from another failure, once a node has left or the job is being
/// requeued.
bool is_side_effect(Cause cause) { return cause == Cause::peer_lost || cause == Cause::preempted; }

}  // namespace

void SupervisorLogReader::read(std::string_view line, std::uint64_t progress) {
  constexpr std::string_view name = "supervise: ";
  if (line.starts_with(name)) {
    if (outlived(progress)) diagnosis_.reset();
    progress_ = progress;
    details_ = Details::nothing;
    read_message(trimmed(line.substr(name.size())));
  } else if (details_ != Details::nothing && line.starts_with("  ")) {
    read_detail(trimmed(line));
  } else {
    details_ = Details::nothing;
  }
}

void SupervisorLogReader::read_message(std::string_view message) {
  static const Pattern goes_on(R"(^((warning: )?restarting |resuming |finished\b|the run directory is ))");
  static const Pattern stops(": (saving and stopping|stopping the trainer)");
  static const Pattern ends("^(giving up|stopping): ");
  static const Pattern saved(R"(^stopped with step (\d+) saved)");
  constexpr std::string_view relay = "from node 0: ";
  const bool relayed = message.starts_with(relay) || message.starts_with("from task 0: ");
  if (relayed && diagnosis_) return;
  if (relayed) message.remove_prefix(relay.size());

  if (goes_on.found_in(message)) {
    diagnosis_.reset();
  } else if (auto diagnosis = parse_diagnosis(message)) {
    diagnosis_ = std::move(diagnosis);
    details_ = Details::diagnosis;
  } else if (tells_of_missing_node(message)) {
    if (record_cause(Cause::peer_lost, message)) details_ = Details::ending;
  } else if (stops.found_in(message)) {
    record_cause(Cause::preempted, message);
  } else if (const auto step = saved.number(message)) {
    if (diagnosis_ && diagnosis_->cause == Cause::preempted) diagnosis_->step = step;
  } else if (ends.found_in(message)) {
    if (diagnosis_) details_ = Details::ending;
  } else if (relayed) {
    record_cause(Cause::program_error, message);
  } else if (!message.starts_with("warning: ")) {
    // Of the other messages, only errors have a hint.
    last_message_ = message.substr(0, max_message_size);
    details_ = Details::possible_error;
  }
}

void SupervisorLogReader::read_detail(std::string_view detail) {
  constexpr std::string_view hint = "hint: ";
  const bool is_hint = detail.starts_with(hint);
  if (details_ == Details::possible_error && is_hint) record_cause(Cause::program_error, last_message_);
  if (!diagnosis_) return;
  if (is_hint) {
    diagnosis_->advice = printable(detail.substr(hint.size()), max_message_size);
  } else if (details_ == Details::diagnosis && diagnosis_->evidence.size() < max_evidence_lines) {
    diagnosis_->evidence.push_back(printable(detail, max_message_size));
  }
}

bool SupervisorLogReader::record_cause(Cause cause, std::string_view message) {
  const std::string text = printable(message, max_message_size);
  if (diagnosis_ && is_side_effect(cause)) {
    // A node that could not join knows why, and node 0 does not.
    const bool adds = cause == Cause::peer_lost && diagnosis_->cause == cause;
    if (adds && diagnosis_->evidence.size() < max_evidence_lines) diagnosis_->evidence.push_back(text);
    return false;
  }
  diagnosis_ = Diagnosis{.cause = cause};
  diagnosis_->summary = cause == Cause::preempted ? std::string(summary_of(cause)) : text;
  diagnosis_->evidence.push_back(text);
  return true;
}

bool SupervisorLogReader::outlived(std::uint64_t progress) const { return progress - progress_ > max_steps_after_end; }

std::optional<Diagnosis> SupervisorLogReader::diagnosis(std::uint64_t progress) const {
  if (!diagnosis_ || outlived(progress)) return std::nullopt;
  Diagnosis diagnosis = *diagnosis_;
  if (diagnosis.evidence.empty()) diagnosis.evidence.push_back(diagnosis.summary);
  return diagnosis;
}

}  // namespace supervise::policies
