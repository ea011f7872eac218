#include "supervisor/cli/drill/compare.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "checkpoint/state/dtype.h"

namespace supervise::drill {
namespace {

using checkpoint::Catalog;
using checkpoint::Contents;
using checkpoint::Value;

bool is_weights(const Value& value) {
  return value.kind == checkpoint::Kind::tensor && checkpoint::is_floating(value.info.dtype);
}

ValueIndex::key_type key_of(const Catalog& catalog, const Value& value) {
  return {catalog.tracked[value.tracked], value.name, value.replicated() ? -1 : value.rank};
}

template <typename Number>
std::string as(const std::byte* element) {
  Number number{};
  std::memcpy(&number, element, sizeof number);
  return fmt::format("{}", number);
}

std::string show(const std::byte* element, DType dtype) {
  switch (dtype) {
    case DType::float32:
      return as<float>(element);
    case DType::float64:
      return as<double>(element);
    case DType::int32:
      return as<std::int32_t>(element);
    case DType::int64:
      return as<std::int64_t>(element);
    default:
      std::string hex = "0x";
      for (std::size_t i = size_of(dtype); i-- > 0;) hex += fmt::format("{:02x}", std::to_integer<int>(element[i]));
      return hex;
  }
}

/// Quotes the first JSON entry that differs, such as `["lr",0.01], not ["lr",0.007]`. Returns an empty string if the
/// difference is too far from the entry's name to be quoted with it.
std::string first_other_entry(const StoredValue& expected, const StoredValue& found) {
  const auto text_of = [](const StoredValue& side) {
    const std::vector<std::byte> bytes = side.read(0);
    std::string text(bytes.size(), ' ');
    std::memcpy(text.data(), bytes.data(), bytes.size());
    return text;
  };
  constexpr std::size_t max_width = 80;
  const std::string right = text_of(expected);
  const std::string other = text_of(found);
  const auto at = static_cast<std::size_t>(std::ranges::mismatch(right, other).in1 - right.begin());
  const std::size_t begin = right.rfind("[\"", at);
  if (at >= std::min(right.size(), other.size()) || begin == right.npos || at - begin > max_width / 2) return "";
  const auto entry = [&](const std::string& text) {
    return text.substr(begin, std::min(text.find(']', at) - begin, max_width)) + ']';
  };
  return fmt::format("{}, not {}", entry(other), entry(right));
}

/// Empty if they are the same.
std::string how_they_differ(const StoredValue& expected, const StoredValue& found) {
  const Value& value = expected.value();
  if (is_structure(value) && is_structure(found.value())) {
    if (std::string entry = first_other_entry(expected, found); !entry.empty()) return entry;
  }
  if (value.kind != found.value().kind || value.info != found.value().info) {
    const auto size = [](const Value& one) {
      return one.kind == checkpoint::Kind::bytes ? fmt::format("{} bytes", one.bytes)
                                                 : describe_type(one.kind, one.info);
    };
    return fmt::format("{}, not {}", size(found.value()), size(value));
  }
  const std::size_t width = size_of(value.info.dtype);
  std::uint64_t offset = 0;
  std::uint64_t count = 0;
  std::uint64_t first = 0;
  std::string example;
  for (std::uint64_t chunk = 0; chunk < expected.chunks(); ++chunk) {
    const std::vector<std::byte> right = expected.read(chunk);
    const std::vector<std::byte> other = found.read(chunk);
    const bool same = right == other;
    for (std::size_t at = 0; !same && at < std::min(right.size(), other.size()); at += width) {
      if (std::memcmp(&right[at], &other[at], width) == 0 || count++ > 0) continue;
      first = (offset + at) / width;
      example = fmt::format("{}, not {}", show(&other[at], value.info.dtype), show(&right[at], value.info.dtype));
    }
    offset += right.size();
  }
  if (count == 0 || value.bytes == width) return example;
  if (value.kind == checkpoint::Kind::bytes)
    return fmt::format("{} of {} bytes, from byte {}", count, value.bytes, first);
  return fmt::format("{} of {} elements; element {} is {}", count, value.bytes / width, first, example);
}

/// Orders the values by tracked object, and then as its `save` wrote them. The catalog's own order depends on which
/// rank copied what.
std::vector<std::size_t> in_saved_order(const Catalog& catalog) {
  std::vector<std::size_t> order(catalog.values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t index) {
    const Value& value = catalog.values[index];
    return std::tuple(value.tracked, value.position, value.rank);
  });
  return order;
}

}  // namespace

std::vector<std::byte> StoredValue::read(std::uint64_t chunk) const {
  const checkpoint::Part part = contents.catalog().part(value().tied.value_or(index), chunk);
  std::vector<std::byte> bytes(part.size);
  contents.read(part, bytes);
  return bytes;
}

ValueIndex index_values(const Catalog& catalog) {
  ValueIndex values;
  for (std::size_t index = 0; const Value& value : catalog.values) values[key_of(catalog, value)] = index++;
  return values;
}

bool is_structure(const Value& value) { return value.name == "python:structure" && value.bytes > 0; }

std::string label_of(const Catalog& catalog, const Value& value) {
  const std::string& tracked = catalog.tracked[value.tracked];
  const char* example = tracked == "rng" ? "Python's generator" : "a learning rate";
  return (is_structure(value) ? fmt::format("the plain values in '{}' (such as {})", tracked, example)
                              : catalog.label(value)) +
         (value.replicated() ? "" : fmt::format(" of rank {}", value.rank));
}

bool has_weights(const Catalog& catalog) { return std::ranges::any_of(catalog.values, is_weights); }

std::vector<Difference> compare(const Contents& expected, const Contents& found) {
  ValueIndex unmatched = index_values(found.catalog());
  const ValueIndex expected_names = index_values(expected.catalog());
  // A name may hold something that each run has anew, as when a dict of scores has checkpoint paths for its keys. Such
  // a value's counterpart is the one that was saved in its place.
  const auto renamed = [&](const Value& value) {
    const auto& [tracked, name, rank] = key_of(expected.catalog(), value);
    return std::ranges::find_if(unmatched, [&, place = std::tuple(tracked, value.position, rank)](const auto& other) {
      const auto& [key, index] = other;
      return std::tuple(std::get<0>(key), found.catalog().values[index].position, std::get<2>(key)) == place &&
             !expected_names.contains(key);
    });
  };
  std::vector<Difference> differences;
  for (const std::size_t index : in_saved_order(expected.catalog())) {
    const Value& value = expected.catalog().values[index];
    auto match = unmatched.extract(key_of(expected.catalog(), value));
    if (const auto other = match ? unmatched.end() : renamed(value); other != unmatched.end())
      match = unmatched.extract(other);
    std::string how = match ? how_they_differ({expected, index}, {found, match.mapped()}) : "missing";
    const bool generator = expected.catalog().tracked[value.tracked] == "rng";
    if (!how.empty())
      differences.push_back({label_of(expected.catalog(), value), std::move(how), generator, is_weights(value)});
  }
  for (const auto& [key, index] : unmatched)
    differences.push_back({label_of(found.catalog(), found.catalog().values[index]), "not in the undisturbed run"});
  return differences;
}

}  // namespace supervise::drill
