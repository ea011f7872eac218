#include "supervisor/launch/scheduler/host_list.h"

#include <fmt/format.h>

#include <cstdint>
#include <utility>

#include "policies/knobs/spelling.h"
#include "supervise/error.h"

namespace supervise::supervisor {
namespace {

using Names = std::vector<std::string>;

constexpr std::size_t max_hosts = 65536;

Error unreadable(std::string_view list) {
  return Error(fmt::format("'{:.80}' is not a Slurm list of 1 to {} hosts", list, max_hosts),
               "name node 0 with --master-addr");
}

/// What stands between brackets. Leading zeros set the width.
Names expand_ranges(std::string_view ranges, std::string_view list) {
  Names numbers;
  for (const std::string& range : policies::split(ranges, ',')) {
    const std::size_t dash = range.find('-');
    const std::string low = range.substr(0, dash);
    const auto first = policies::parse_integer(low);
    const auto last = dash == std::string::npos ? first : policies::parse_integer(range.substr(dash + 1));
    if (!first || !last || *first > *last || std::cmp_greater_equal(*last - *first, max_hosts - numbers.size()))
      throw unreadable(list);
    for (std::int64_t i = 0; i <= *last - *first; ++i) numbers.push_back(fmt::format("{:0{}}", *first + i, low.size()));
  }
  if (numbers.empty()) throw unreadable(list);
  return numbers;
}

}  // namespace

Names expand_hosts(std::string_view list) {
  Names hosts;
  Names stems{""};
  const std::string text = std::string(policies::trimmed(list)) + ',';
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] == ',') {
      if (stems.front().empty() || hosts.size() + stems.size() > max_hosts) throw unreadable(list);
      hosts.insert(hosts.end(), stems.begin(), stems.end());
      stems = {""};
    } else if (text[at] == '[') {
      const std::size_t close = text.find(']', at);
      if (close == std::string::npos) throw unreadable(list);
      const Names numbers = expand_ranges(std::string_view(text).substr(at + 1, close - at - 1), list);
      if (stems.size() * numbers.size() > max_hosts) throw unreadable(list);
      for (const std::string& stem : std::exchange(stems, {})) {
        for (const std::string& number : numbers) stems.push_back(stem + number);
      }
      at = close;
    } else if (text[at] == ']') {
      throw unreadable(list);
    } else {
      for (std::string& stem : stems) stem += text[at];
    }
  }
  return hosts;
}

}  // namespace supervise::supervisor
