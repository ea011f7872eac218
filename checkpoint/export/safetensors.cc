#include "checkpoint/export/safetensors.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <stdexcept>

#include "checkpoint/state/dtype.h"

namespace supervise::checkpoint {
namespace {

struct Type {
  std::string_view name;
  bool pairs = false;  ///< A complex type that readers lack becomes a last dimension of 2, as in torch.view_as_real.
};

// Types that safetensors lacks, or that its PyTorch reader does, are stored as their bits.
constexpr auto types = std::to_array<Type>({
    {"BOOL"},    {"U8"}, {"I8"}, {"U16"}, {"I16"},  {"U32"}, {"I32"}, {"U64"},       {"I64"}, {"F8_E4M3"},   {"U8"},
    {"F8_E5M2"}, {"U8"}, {"U8"}, {"F16"}, {"BF16"}, {"F32"}, {"F64"}, {"F16", true}, {"C64"}, {"F64", true},
});
static_assert(types.size() == static_cast<std::size_t>(last_dtype) + 1);

std::string json_string(std::string_view path) {
  std::string text = "\"";
  for (const char c : path) {
    if (c == '"' || c == '\\') text += '\\';
    text += static_cast<unsigned char>(c) < ' ' ? fmt::format("\\u{:04x}", c) : std::string(1, c);
  }
  return text + '"';
}

}  // namespace

SafetensorsLayout lay_out_safetensors(const Catalog& catalog, const SnapshotInfo& info,
                                      std::vector<NamedValue> values) {
  constexpr std::uint64_t max_header_bytes = 100'000'000;
  // Widest first keeps every tensor aligned, and the format allows no padding.
  std::stable_sort(values.begin(), values.end(), [&](const NamedValue& a, const NamedValue& b) {
    return size_of(catalog.values[a.value].info.dtype) > size_of(catalog.values[b.value].info.dtype);
  });

  SafetensorsLayout layout;
  layout.copies.resize(catalog.values.size());
  std::string json =
      fmt::format(R"({{"__metadata__":{{"format":"pt","step":"{}","ranks":"{}"}})", info.step, info.ranks);
  std::uint64_t offset = 0;
  for (const auto& [name, index] : values) {
    const Value& value = catalog.values[index];
    const Type& type = types.at(static_cast<std::size_t>(value.info.dtype));
    auto shape = value.info.shape;
    if (type.pairs) shape.push_back(2);
    json += fmt::format(R"(,{}:{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})", json_string(name), type.name,
                        fmt::join(shape, ","), offset, offset + value.bytes);
    layout.copies[value.tied ? *value.tied : index].push_back(offset);
    offset += value.bytes;
  }
  json += '}';
  json.append(-json.size() % 8, ' ');
  const std::uint64_t length = json.size();
  if (length > max_header_bytes) throw std::invalid_argument("safetensors cannot list this many values: export to .h5");
  layout.header = std::string(reinterpret_cast<const char*>(&length), sizeof length) + json;
  return layout;
}

std::string index_of_safetensors(const Catalog& catalog, const std::vector<std::vector<NamedValue>>& parts,
                                 const std::vector<std::string>& files) {
  std::uint64_t total = 0;
  std::vector<std::string> entries;
  for (std::size_t part = 0; part < parts.size(); ++part) {
    for (const auto& [name, value] : parts[part]) {
      total += catalog.values[value].bytes;
      entries.push_back(json_string(name) + ": " + json_string(files[part]));
    }
  }
  return fmt::format("{{\"metadata\": {{\"total_size\": {}}}, \"weight_map\": {{\n{}\n}}}}\n", total,
                     fmt::join(entries, ",\n"));
}

}  // namespace supervise::checkpoint
