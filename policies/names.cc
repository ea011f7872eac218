// The names of the public enumerations, as JSON and config files spell them.
#include <algorithm>
#include <array>
#include <span>

#include "supervise/policy.h"

namespace supervise {
namespace {

// Each list is in the order of its enumeration.
constexpr auto cause_names = std::to_array<std::string_view>(
    {"device-memory", "host-memory", "killed", "native-crash", "shared-memory", "file-limit", "hang", "peer-lost",
     "port-in-use", "bad-checkpoint", "diverged", "preempted", "hardware", "program-error", "disk-full"});
constexpr auto phase_names = std::to_array<std::string_view>({"unknown", "startup", "train", "eval", "save"});
constexpr auto kind_names =
    std::to_array<std::string_view>({"process", "unsaved-exit", "node-lost", "supervisor-killed"});
constexpr auto role_names = std::to_array<std::string_view>(
    {"batch", "accumulation", "eval-batch", "local-eval", "cap", "loader-workers", "ranks", "resume", "slots",
     "open-files", "gradient-checkpointing", "eval-offload", "expandable-segments"});

using Names = std::span<const std::string_view>;

template <typename Enum>
std::string_view name_of(Names names, Enum value) {
  const auto index = static_cast<std::size_t>(value);
  return index < names.size() ? names[index] : "unknown";
}

template <typename Enum>
std::optional<Enum> parse(Names names, std::string_view name) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) return std::nullopt;
  return static_cast<Enum>(found - names.begin());
}

}  // namespace

std::string_view to_string(Cause cause) { return name_of(cause_names, cause); }
std::string_view to_string(Phase phase) { return name_of(phase_names, phase); }
std::string_view to_string(FailureKind kind) { return name_of(kind_names, kind); }
std::string_view to_string(Role role) { return name_of(role_names, role); }

std::optional<Cause> parse_cause(std::string_view name) { return parse<Cause>(cause_names, name); }
std::optional<Phase> parse_phase(std::string_view name) { return parse<Phase>(phase_names, name); }
std::optional<FailureKind> parse_failure_kind(std::string_view name) { return parse<FailureKind>(kind_names, name); }
std::optional<Role> parse_role(std::string_view name) { return parse<Role>(role_names, name); }

}  // namespace supervise
