#include "policies/diagnosis/report.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <csignal>
#include <ranges>

#include "policies/diagnosis/advice.h"
#include "policies/diagnosis/device_figures.h"
#include "policies/diagnosis/memory.h"
#include "policies/diagnosis/wording.h"

namespace supervise::policies {
namespace {

constexpr std::size_t max_quote_size = 400;

/// Of the extension modules that Python had loaded, those from the package that was running, else the unusual ones.
std::vector<std::string_view> suspect_extensions(const Stack& stack, const Frame& innermost) {
  static const Pattern name(R"(^ *([\w.]+),?)");
  static const Pattern usual(
      R"(^(_|numpy|torch\.|scipy|pandas|pyarrow|PIL|yaml|sklearn|psutil|markupsafe|google|h5py|matplotlib|kiwisolver)"
      R"(|regex|charset_normalizer|requests|aiohttp|multidict|yarl|frozenlist|propcache|xxhash|zstandard|gmpy2|mkl))");
  std::vector<std::string_view> running;
  std::vector<std::string_view> unusual;
  std::string_view rest = stack.extensions;
  for (auto found = name.groups(rest); !found.empty(); found = name.groups(rest)) {
    const auto package = found[1].substr(0, found[1].find('.'));
    if (innermost.file.find(fmt::format("/{}/", package)) != std::string::npos) running.push_back(found[1]);
    if (!usual.found_in(found[1])) unusual.push_back(found[1]);
    rest.remove_prefix(found[0].size());
  }
  auto& suspects = running.empty() ? unusual : running;
  suspects.resize(std::min<std::size_t>(suspects.size(), 4));
  return suspects;
}

void add_location(const Stack& stack, Diagnosis& diagnosis) {
  const Frame* innermost = stack.innermost();
  // For a crash, even the library alone is a lead.
  if (innermost == nullptr || (innermost->function == "<unknown function>" && diagnosis.cause != Cause::native_crash))
    return;
  diagnosis.location = innermost->place();
  auto where = fmt::format("{} {}", diagnosis.cause == Cause::hang ? "waiting at" : "at", diagnosis.location);
  if (const Frame* own = stack.innermost_own(); own != nullptr && own != innermost) {
    where += ", called from " + own->place();
  }
  diagnosis.evidence.push_back(std::move(where));
  const auto extensions = suspect_extensions(stack, *innermost);
  if (diagnosis.cause == Cause::native_crash && !extensions.empty()) {
    diagnosis.evidence.push_back(fmt::format("extension modules to suspect: {}", fmt::join(extensions, ", ")));
  }
}

/// A clue's message for people to read, without the wrapping and the boilerplate that programs give it.
std::string quote(Clue clue) {
  static const Pattern wrapping(R"(^(?:what\(\):|error:) +(.+)|^supervise: (fatal signal \w+), stack:)");
  static const Pattern boilerplate(R"(^(.+?) +If reserved (?:but unallocated )?memory is )");
  for (const Pattern* pattern : {&wrapping, &boilerplate}) {
    if (const auto kept = pattern->capture(clue.text)) clue.text = std::string(*kept);
  }
  return printable(clue.shortened(max_quote_size), 2 * max_quote_size);
}

/// Some messages say on a later line what went wrong.
void add_continuation(const Clue& clue, Diagnosis& diagnosis) {
  static const Pattern refused_class(R"(\n(.*Unsupported (?:global|class).*))");
  static const Pattern next_line(R"(\n(.+))");
  const bool breaks_off = is_exception(clue.text) && clue.text.ends_with(':') && clue.meaning.weight > Weight::echo;
  if (const auto line = (breaks_off ? next_line : refused_class).capture(clue.continuation))
    diagnosis.evidence.push_back(quote({.text = std::string(*line)}));
  if (diagnosis.cause != Cause::device_memory || DeviceFigures::read(clue.text)) return;
  if (const auto figures = DeviceFigures::read(clue.text + clue.continuation)) {
    diagnosis.evidence.push_back(fmt::format("it asked for {}, with {} of {} free", size_in_words(figures->requested),
                                             size_in_words(figures->free), size_in_words(figures->capacity)));
  }
}

/// Whether the clue's stack shows where the failure happened. A launcher's stack does so only for the launcher's own
/// errors, such as a failed rendezvous.
bool has_usable_stack(const Clue& clue) {
  if (!clue.stack) return false;
  const Cause cause = clue.meaning.cause;
  // A SIGKILL leaves no stack, so one that was printed around it is another process's.
  const bool sigkill = clue.ending ? signal_of(*clue.ending) == SIGKILL : clue.text.ends_with("SIGKILL");
  if ((cause == Cause::killed || sigkill) && !is_exception(clue.text)) return false;
  const bool passed_on = cause == Cause::killed || cause == Cause::native_crash || cause == Cause::preempted ||
                         clue.meaning.weight <= Weight::echo || !is_exception(clue.text);
  return !(passed_on && clue.stack->is_of_launcher_or_watchdog());
}

std::optional<int> rank_to_blame(const RootCause& root_cause) {
  const Clue& clue = root_cause.clue;
  if (only_waited(clue)) {
    static const Pattern late(R"(Ranks? (\d{1,6}) failed to pass monitoredBarrier)");
    const auto rank = late.number(clue.text);
    return rank ? std::optional(static_cast<int>(*rank)) : std::nullopt;
  }
  if (clue.rank || clue.meaning.cause == Cause::hang) return clue.rank;
  for (const auto& other : root_cause.others) {
    // A launcher's report of a failed rank says nothing of the cause, but it has the number.
    const bool about_root = other.meaning.cause == clue.meaning.cause || other.meaning.weight <= Weight::echo;
    if (about_root && other.rank) return other.rank;
  }
  return std::nullopt;
}

/// The exception that a chain ends in is often the one that explains it to a person.
void add_last_of_chain(const RootCause& root_cause, Diagnosis& diagnosis) {
  const auto& stack = root_cause.clue.stack;
  if (!stack || !stack->chained) return;
  for (const auto& other : std::views::reverse(root_cause.others)) {
    if (other.stack != stack || !is_exception(other.text)) continue;
    if (other.text != root_cause.clue.text) diagnosis.evidence.push_back("with " + quote(other));
    return;
  }
}

}  // namespace

bool only_waited(const Clue& clue) {
  static const Pattern for_others(
      "collective|NCCL|HCCL|gloo|barrier|rendezvous|process group|waiting|wait timeout|Socket Timeout|store|"
      "dump signal|milliseconds before|pair closure|stalled ranks|ranks are stalled");
  return clue.meaning.cause == Cause::hang && clue.meaning.pattern != nullptr && for_others.found_in(clue.text);
}

void add_advice(const RootCause& root_cause, Diagnosis& diagnosis) {
  const Clue& clue = root_cause.clue;
  FailureContext context{clue.text, root_cause.batch_sizes};
  // What follows an exception is often other output, which must not make a bug look like an outage.
  if (diagnosis.cause != Cause::program_error || clue.meaning.weight <= Weight::echo)
    context.message += clue.continuation;
  for (const auto& other : root_cause.others) {
    const bool in_chain = clue.stack && clue.stack->chained && other.stack == clue.stack;
    const bool same_cause = other.meaning.cause == diagnosis.cause && diagnosis.cause != Cause::program_error;
    if (in_chain || same_cause) context.message.append("\n").append(other.text);
  }
  diagnosis.transient = is_transient(diagnosis.cause, context);
  diagnosis.advice = clue.meaning.advice.empty() ? advise(diagnosis, context) : clue.meaning.advice;
}

Diagnosis describe(const RootCause& root_cause) {
  const Clue& clue = root_cause.clue;
  Diagnosis diagnosis{.cause = clue.meaning.cause,
                      .phase = root_cause.phase,
                      .rank = rank_to_blame(root_cause),
                      .step = clue.position.step(),
                      .epoch = clue.position.epoch(),
                      .memory = memory_facts(clue)};
  const bool bug = diagnosis.cause == Cause::program_error;
  diagnosis.summary = bug ? quote(clue) : std::string(summary_of(diagnosis.cause));
  if (bug && clue.ending) diagnosis.silent_exit_code = clue.ending->shell_code();
  if (!bug) diagnosis.evidence.push_back(quote(clue));
  add_continuation(clue, diagnosis);
  if (has_usable_stack(clue)) add_location(*clue.stack, diagnosis);
  if (only_waited(clue) && clue.rank && !diagnosis.rank) {
    // A line's prefix may give only the local rank.
    const int waiter = rank_named_in(clue.text).value_or(*clue.rank);
    diagnosis.evidence.push_back(fmt::format("rank {} was only waiting for others", waiter));
  }
  if (bug) add_last_of_chain(root_cause, diagnosis);
  if (bug && clue.meaning.weight <= Weight::echo && !root_cause.last_line.empty() && root_cause.last_line != clue.text)
    diagnosis.evidence.push_back("its last line: " + quote({.text = root_cause.last_line}));
  if (diagnosis.evidence.empty()) diagnosis.evidence.push_back(diagnosis.summary);
  add_advice(root_cause, diagnosis);
  return diagnosis;
}

}  // namespace supervise::policies
