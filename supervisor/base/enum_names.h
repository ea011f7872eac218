#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <string_view>

namespace supervise::supervisor {

/// The stored names of an enumeration, in the order of its values.
template <typename Enum, std::size_t Count>
struct EnumNames {
  std::array<std::string_view, Count> names;

  [[nodiscard]] std::string_view of(Enum value) const { return names.at(static_cast<std::size_t>(value)); }
  /// An unknown name leaves the value as it is.
  void parse(std::string_view name, Enum& value) const {
    if (const auto found = std::ranges::find(names, name); found != names.end())
      value = static_cast<Enum>(found - names.begin());
  }
};

}  // namespace supervise::supervisor
