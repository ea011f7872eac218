#include "supervisor/base/config/toml.h"

#include <re2/re2.h>

#include <algorithm>

namespace supervise::supervisor {

toml::table parse_toml(const std::string& text) {
  // toml++ limits how deeply values nest but not how long a key is, and it overflows the stack on a very long one.
  static const RE2 long_key(R"(((?:\.[ \t]*(?:[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')[ \t]*){32}))", RE2::Latin1);
  re2::StringPiece key;
  if (RE2::PartialMatch(text, long_key, &key)) {
    const auto start = text.begin() + (key.data() - text.data());
    const auto line = static_cast<toml::source_index>(1 + std::count(text.begin(), start, '\n'));
    throw toml::parse_error("a dotted key has more than 32 parts", toml::source_position{line, 1});
  }
  return toml::parse(text);
}

}  // namespace supervise::supervisor
