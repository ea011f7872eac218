#include "supervisor/base/config/values.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <map>
#include <optional>
#include <string>

#include "policies/knobs/spelling.h"
#include "supervise/error.h"

namespace supervise::supervisor {
namespace {

/// Leaves room to add durations to a clock's nanoseconds.
constexpr double max_milliseconds = 1e12;
constexpr double max_size = 0x1p62;

struct Quantity {
  double number = 0;
  std::string unit;
};

/// Takes a number and its unit from the front of the text.
std::optional<Quantity> take_quantity(std::string_view& text) {
  constexpr std::string_view digits = "0123456789.";
  const auto number = text.substr(0, text.find_first_not_of(digits));
  Quantity quantity;
  const auto [end, error] = std::from_chars(number.data(), number.data() + number.size(), quantity.number);
  if (error != std::errc() || end != number.data() + number.size()) return std::nullopt;
  text.remove_prefix(number.size());
  const auto unit = text.substr(0, text.find_first_of(digits));
  text.remove_prefix(unit.size());
  quantity.unit = policies::lower_case(policies::trimmed(unit));
  return quantity;
}

std::optional<double> bytes_in(std::string_view unit) {
  if (unit.empty() || unit == "b") return 1;
  const auto power = std::string_view("kmgtp").find(unit.front());
  unit.remove_prefix(1);
  if (power == std::string_view::npos || !(unit.empty() || unit == "b" || unit == "i" || unit == "ib")) return {};
  return std::pow(1024.0, static_cast<double>(power + 1));
}

std::optional<std::chrono::milliseconds> duration_in(std::string_view text) {
  static const std::map<std::string, double> units{{"ms", 1},        {"s", 1e3},    {"sec", 1e3},    {"second", 1e3},
                                                   {"seconds", 1e3}, {"m", 6e4},    {"min", 6e4},    {"minute", 6e4},
                                                   {"minutes", 6e4}, {"h", 3.6e6},  {"hr", 3.6e6},   {"hour", 3.6e6},
                                                   {"hours", 3.6e6}, {"d", 8.64e7}, {"day", 8.64e7}, {"days", 8.64e7}};
  double total = 0;
  bool first = true;
  for (text = policies::trimmed(text); first || !text.empty(); first = false) {
    const auto quantity = take_quantity(text);
    if (!quantity) return std::nullopt;
    const auto unit = units.find(first && text.empty() && quantity->unit.empty() ? "s" : quantity->unit);
    if (unit == units.end()) return std::nullopt;
    total += quantity->number * unit->second;
  }
  if (total > max_milliseconds) return std::nullopt;
  return std::chrono::milliseconds(std::max<long long>(std::llround(total), total > 0 ? 1 : 0));
}

}  // namespace

std::uint64_t parse_size(std::string_view text) {
  auto rest = policies::trimmed(text);
  const auto quantity = take_quantity(rest);
  const auto unit = quantity && rest.empty() ? bytes_in(quantity->unit) : std::nullopt;
  const double bytes = unit ? quantity->number * *unit : 0;
  if (bytes < 1 || bytes > max_size) {
    throw Error(fmt::format("'{}' is not a size", text), "give a positive number and a unit, such as 512M or 1.5GiB");
  }
  return static_cast<std::uint64_t>(bytes);
}

std::chrono::milliseconds parse_duration(std::string_view text) {
  if (const auto duration = duration_in(text)) return *duration;
  throw Error(fmt::format("'{}' is not a duration", text), "give a number and a unit, such as 500ms, 30s, 5m or 1h");
}

Interval parse_interval(std::string_view text) {
  const auto word = policies::lower_case(policies::trimmed(text));
  if (word == "auto") return Automatic{};
  if (const auto steps = policies::parse_integer(word); steps > 0) return Steps{*steps};
  const bool has_unit = word.find_first_not_of("0123456789.") != std::string::npos;
  if (const auto duration = duration_in(word); has_unit && duration && duration->count() > 0) return *duration;
  throw Error(fmt::format("'{}' is not an interval", text),
              "give a number of steps such as 50, a duration such as 5m, or auto");
}

void read_nodes(std::string_view text, Cluster& cluster) {
  std::vector<int> counts;
  for (const std::string& part : policies::split(std::string(text) + ' ', ':')) {
    const std::int64_t count = policies::parse_integer(policies::trimmed(part)).value_or(0);
    counts.push_back(static_cast<int>(std::clamp<std::int64_t>(count, 0, std::numeric_limits<int>::max())));
  }
  if (counts.size() > 2 || counts.front() < 1 || counts.front() > counts.back()) {
    throw Error(fmt::format("'{}' is not a number of nodes", text),
                "give 1 or more, or a range with the smaller number first, such as 2:4");
  }
  cluster.nodes = counts.back();
  cluster.min_nodes = counts.size() == 2 ? std::optional(counts.front()) : std::nullopt;
}

}  // namespace supervise::supervisor
