#include "policies/diagnosis/stack_phase.h"

#include <fmt/format.h>

namespace supervise::policies {
namespace {

/// "test" for "void app::test<Loader>(Net&)", and "forward" for "Linear.forward".
std::string_view bare_name(std::string_view function) {
  static const Pattern name(R"((<module>|\w+)(?:<.*>)?(?:\(|$))");
  return name.capture(function).value_or(function);
}

void note(const std::string& text, StackPhase& shown) {
  const auto* section = built_in_frames().first_match(text).section;
  if (section == nullptr) return;
  const Phase phase = parse_phase(section->subject).value();
  const auto degree = section->kind;
  if (phase == Phase::unknown) return;
  if (degree == "shared") {
    if (shown.sure != Phase::eval && shown.sure != Phase::startup) shown.sure = phase;
  } else if (degree == "sure") {
    shown.sure = phase;
  } else if (degree == "plain") {
    if (shown.plain == Phase::unknown) shown.plain = phase;
  } else if (shown.weak == Phase::unknown || phase != Phase::startup) {
    shown.weak = phase;
  }
}

}  // namespace

const Table& built_in_frames() {
  static const Table table(
#include "tables/frames.inc"
  );
  return table;
}

StackPhase phase_shown_by(const Stack* stack, std::string_view message) {
  StackPhase shown;
  if (stack != nullptr) {
    for (const auto* frames : {&stack->main_thread, &stack->frames}) {
      for (const auto& frame : *frames) {
        note(fmt::format("in {} of {} {}", bare_name(frame.function), frame.file, frame.function), shown);
        note("at " + frame.source, shown);
      }
    }
  }
  // Every launcher has a main() and something that it calls to train.
  if (stack != nullptr && stack->is_of_launcher_or_watchdog()) shown.weak = Phase::unknown;
  note(fmt::format("says {}", message), shown);
  return shown;
}

StackPhase phase_of_largest_task(std::string_view listing) {
  static const Pattern task(R"((?m)^ *\d+ +[\d.]+ +ray::(?:\w+\.)?(\w+))");
  StackPhase shown;
  if (const auto function = task.capture(listing)) note(fmt::format("in {} of ray", *function), shown);
  return shown;
}

}  // namespace supervise::policies
