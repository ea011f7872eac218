#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "policies/diagnosis/text/pattern.h"

namespace supervise::policies {

/// A pattern in which "@" stands for a size, such as "1.5 GiB" or "4096 bytes".
class SizePhrase {
 public:
  explicit SizePhrase(std::string phrases);

  /// The size in bytes, at the first place where the pattern fits.
  [[nodiscard]] std::optional<std::uint64_t> find(std::string_view text) const;

 private:
  Pattern pattern_;
};

/// The decimal number that starts the text, or 0.
double number_at(std::string_view text);

}  // namespace supervise::policies
