#include "policies/knobs/knob_spec.h"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

#include "policies/knobs/spelling.h"

namespace supervise::policies {
namespace {

constexpr std::int64_t max_value = 1'000'000'000'000;

[[noreturn]] void refuse(const std::string& why) { throw std::invalid_argument(why); }

std::string dashed(std::string_view name) {
  std::string text = plain_name(name);
  std::ranges::replace(text, '_', '-');
  return text;
}

std::vector<std::string> split_at_commas(std::string_view text) {
  std::vector<std::string> parts(1);
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == ',') {
      parts.emplace_back();
    } else {
      parts.back() += text[i] == '\\' && i + 1 < text.size() ? text[++i] : text[i];
    }
  }
  return parts;
}

Role read_role(std::string_view name) {
  const auto role = parse_role(dashed(name));
  if (role && role <= Role::resume) return *role;
  const std::vector<std::string> roles{"batch", "accumulation",   "eval-batch", "local-eval",
                                       "cap",   "loader-workers", "ranks",      "resume"};
  refuse(fmt::format("'{}' is not a role; {}", name, suggest(name, roles)));
}

Target read_target(std::string_view text) {
  if (text == "auto") return {Target::Kind::automatic, ""};
  if (text.ends_with('=')) text.remove_suffix(1);
  Target target{Target::Kind::option, std::string(text)};
  if (text.starts_with('$') || lower_case(text).starts_with("env:")) {
    target = {Target::Kind::environment, std::string(text.substr(text[0] == '$' ? 1 : 4))};
  } else if (const auto colon = text.rfind(':'); colon != std::string_view::npos) {
    target = {Target::Kind::file, std::string(text.substr(colon + 1)), std::string(text.substr(0, colon))};
    if (target.file.empty()) refuse("no file stands before the colon");
  }
  if (plain_name(target.name).empty()) refuse("it names no flag, variable or key");
  if (target.kind != Target::Kind::file && target.name.find_first_of("= \t") != std::string::npos) {
    refuse(fmt::format("'{}' is more than a name; a value goes in the command, or after ',first=' or ',on='", text));
  }
  return target;
}

std::int64_t read_number(std::string_view setting, std::string_view text) {
  const auto number = parse_integer(text);
  if (!number || *number < 0 || *number > max_value) {
    refuse(fmt::format("{} must be a whole number from 0 to {}, not '{}'", setting, max_value, text));
  }
  return *number;
}

bool read_truth(std::string_view setting, std::string_view text) {
  const std::string word = lower_case(text);
  if (word.empty() || word == "true" || word == "yes") return true;
  if (word == "false" || word == "no") return false;
  refuse(fmt::format("{} must be true or false, not '{}'", setting, text));
}

void read_setting(std::string_view text, KnobSpec& spec) {
  const auto equals = std::min(text.find('='), text.size());
  const std::string name = dashed(text.substr(0, equals));
  const std::string value(trimmed(text.substr(std::min(equals + 1, text.size()))));
  if (name == "value") {
    spec.value = read_number(name, value);
  } else if (name == "first") {
    spec.first = read_number(name, value);
  } else if (name == "floor") {
    spec.floor = read_number(name, value);
  } else if (name == "changes-results") {
    spec.changes_results = read_truth(name, value);
  } else if (name == "switch") {
    spec.is_switch = read_truth(name, value);
  } else if (name != "on" && name != "from" && name != "needs") {
    refuse(fmt::format("'{}' is not a setting of a knob; {}", name, suggest(name, knob_settings())));
  } else if (value.empty()) {
    refuse(fmt::format("{} needs a value", name));
  } else if (name == "on") {
    spec.on = value;
  } else {
    (name == "from" ? spec.from : spec.needs).push_back(value);
  }
}

void check(const KnobSpec& spec) {
  const bool resumes = spec.role == Role::resume;
  if (!resumes && !(spec.from.empty() && spec.needs.empty())) refuse("only a resume knob takes 'from' and 'needs'");
  if (resumes && (spec.value || spec.first || spec.floor)) refuse("a resume knob has no number to adapt");
  if (!resumes && spec.role != Role::local_eval && (spec.is_switch || spec.on)) {
    refuse("only local-eval and resume knobs take 'switch' and 'on'");
  }
  if (spec.target.kind == Target::Kind::automatic && !resumes && spec.role != Role::accumulation) {
    refuse("only accumulation and resume knobs can be 'auto'");
  }
  if (spec.first && spec.first < spec.floor) {
    refuse(fmt::format("first={} is below floor={}", *spec.first, *spec.floor));
  }
  const bool may_be_zero = spec.role == Role::loader_workers || spec.role == Role::local_eval || spec.role == Role::cap;
  if (!may_be_zero && (spec.floor == 0 || spec.first == 0 || spec.value == 0)) {
    refuse(fmt::format("{} cannot be 0", to_string(spec.role)));
  }
}

}  // namespace

KnobSpec parse_knob_spec(std::string_view text) {
  const auto parts = split_at_commas(text);
  const std::string_view head = parts.front();
  const auto equals = head.find('=');
  if (equals == std::string_view::npos) refuse("a knob is ROLE=FLAG, such as batch=--bs");
  KnobSpec spec{read_role(head.substr(0, equals)), read_target(trimmed(head.substr(equals + 1)))};
  for (std::size_t i = 1; i < parts.size(); ++i) {
    if (!trimmed(parts[i]).empty()) read_setting(parts[i], spec);
  }
  check(spec);
  return spec;
}

const std::vector<std::string>& knob_settings() {
  static const std::vector<std::string> names{"first",  "floor", "value", "changes-results",
                                              "switch", "on",    "from",  "needs"};
  return names;
}

std::string escape_for_knob_spec(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    if (letter == ',' || letter == '\\') escaped += '\\';
    escaped += letter;
  }
  return escaped;
}

std::string to_string(const Target& target) {
  switch (target.kind) {
    case Target::Kind::environment:
      return "env:" + target.name;
    case Target::Kind::file:
      return target.file + ":" + target.name;
    case Target::Kind::automatic:
      return "auto";
    default:
      return target.name;
  }
}

}  // namespace supervise::policies
