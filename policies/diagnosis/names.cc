#include <algorithm>
#include <array>

#include "supervise/diagnosis.h"

namespace supervise {
namespace {

// In the order of the enumerations.
constexpr auto cause_names = std::to_array<std::string_view>(
    {"device-memory", "host-memory", "killed", "native-crash", "shared-memory", "file-limit", "hang", "peer-lost",
     "port-in-use", "bad-checkpoint", "diverged", "preempted", "hardware", "program-error", "disk-full"});
constexpr auto phase_names = std::to_array<std::string_view>({"unknown", "startup", "train", "eval", "save"});
constexpr auto kind_names =
    std::to_array<std::string_view>({"process", "unsaved-exit", "node-lost", "supervisor-killed"});

template <typename Enum, typename Names>
std::optional<Enum> parse(const Names& names, std::string_view name) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) return std::nullopt;
  return static_cast<Enum>(found - names.begin());
}

}  // namespace

std::string_view to_string(Cause cause) { return cause_names.at(static_cast<std::size_t>(cause)); }
std::string_view to_string(Phase phase) { return phase_names.at(static_cast<std::size_t>(phase)); }
std::string_view to_string(FailureKind kind) { return kind_names.at(static_cast<std::size_t>(kind)); }
std::optional<Cause> parse_cause(std::string_view name) { return parse<Cause>(cause_names, name); }
std::optional<Phase> parse_phase(std::string_view name) { return parse<Phase>(phase_names, name); }
std::optional<FailureKind> parse_failure_kind(std::string_view name) { return parse<FailureKind>(kind_names, name); }

}  // namespace supervise
