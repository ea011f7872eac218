#include "checkpoint/state/paths.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace supervise::checkpoint {
namespace {

constexpr std::string_view ranks_group = "ranks";

/// The length of the printable UTF-8 character that `text` starts with, or 0.
std::size_t printable_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7f ? 1 : 0;
  const std::size_t length = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
  if (lead < 0xc2 || lead > 0xf4 || text.size() < length) return 0;
  char32_t code = lead & (0x7fU >> length);
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xc0) != 0x80) return 0;
    code = code << 6 | (next & 0x3f);
  }
  const char32_t least = length == 2 ? 0xa0 : length == 3 ? 0x800 : 0x10000;
  return code >= least && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff) ? length : 0;
}

std::string percent(char byte) {
  constexpr std::string_view digits = "0123456789ABCDEF";
  return {'%', digits[static_cast<unsigned char>(byte) >> 4], digits[byte & 0xf]};
}

std::string escape(std::string_view name, std::string_view reserved) {
  std::string text;
  while (!name.empty()) {
    const std::size_t length = reserved.find(name.front()) == std::string_view::npos ? printable_length(name) : 0;
    text += length > 0 ? name.substr(0, length) : percent(name.front());
    name.remove_prefix(length > 0 ? length : 1);
  }
  return text;
}

std::string component(std::string_view name) { return name == "." ? percent('.') : escape(name, "%/"); }

}  // namespace

std::string path_of(const Catalog& catalog, const Value& value) {
  const std::string& tracked = catalog.tracked[value.tracked];
  const std::string group = tracked == ranks_group ? percent(tracked.front()) + tracked.substr(1) : component(tracked);
  std::string path = group + "/" + component(value.name);
  if (value.placement) path += fmt::format("/@{}", fmt::join(value.placement->offset, ","));
  return value.replicated() ? path : std::string(ranks_group) + "/" + std::to_string(value.rank) + "/" + path;
}

std::string quote(std::string_view name) {
  constexpr std::size_t max_length = 200;
  return "'" + escape(name.substr(0, max_length), "") + (name.size() > max_length ? "...'" : "'");
}

}  // namespace supervise::checkpoint
