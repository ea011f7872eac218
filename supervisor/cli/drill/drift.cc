#include "supervisor/cli/drill/drift.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>

#include "checkpoint/state/dtype.h"
#include "supervisor/cli/drill/compare.h"

namespace supervise::drill {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;
using Numbers = std::vector<double>;
using checkpoint::Value;

/// Squared distances, summed over the values of one tracked object or file.
struct Distances {
  double moved = 0;  ///< From the start to the expected weights.
  double error = 0;  ///< From the expected weights to those found.
  bool half_precision = false;

  void add(const Numbers& start, const Numbers& expected, const Numbers& found, DType dtype) {
    if (start.size() != expected.size() || found.size() != expected.size()) return;
    for (std::size_t i = 0; i < expected.size(); ++i) {
      if (!std::isfinite(start[i]) || !std::isfinite(expected[i])) continue;  // Such as the -inf of a mask.
      moved += std::pow(expected[i] - start[i], 2);
      error += std::isfinite(found[i]) ? std::pow(found[i] - expected[i], 2) : HUGE_VAL;
      half_precision |= found[i] != expected[i] && (dtype == DType::float16 || dtype == DType::bfloat16);
    }
  }
};

std::optional<Drift> largest(const std::map<std::string, Distances>& groups) {
  std::optional<Drift> worst;
  bool half_precision = false;
  for (const auto& [name, distances] : groups) {
    if (distances.moved == 0 && distances.error == 0) continue;
    const double ratio = distances.moved == 0 ? HUGE_VAL : std::sqrt(distances.error / distances.moved);
    if (!worst || ratio > worst->ratio) worst = {ratio, name};
    half_precision |= distances.half_precision;
  }
  if (worst) worst->half_precision = half_precision;
  return worst;
}

double from_float16(std::uint16_t bits) {
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  const double size = exponent == 0    ? std::ldexp(fraction, -24)
                      : exponent == 31 ? HUGE_VAL
                                       : std::ldexp(fraction + 1024, exponent - 25);
  return bits >> 15 != 0 ? -size : size;
}

template <typename Stored, typename Convert = std::identity>
Numbers convert(std::span<const std::byte> bytes, Convert widen = {}) {
  Numbers numbers(bytes.size() / sizeof(Stored));
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    Stored stored{};
    std::memcpy(&stored, &bytes[i * sizeof stored], sizeof stored);
    numbers[i] = widen(stored);
  }
  return numbers;
}

/// Empty for a type that weights are not trained in.
Numbers as_numbers(std::span<const std::byte> bytes, DType dtype) {
  switch (dtype) {
    case DType::float16:
      return convert<std::uint16_t>(bytes, from_float16);
    case DType::bfloat16:
      return convert<std::uint16_t>(bytes, [](std::uint32_t bits) { return std::bit_cast<float>(bits << 16); });
    case DType::float32:
    case DType::complex64:
      return convert<float>(bytes);
    case DType::float64:
    case DType::complex128:
      return convert<double>(bytes);
    default:
      return {};
  }
}

/// The floats in the JSON that holds a Python object's plain values.
Numbers floats_in(const StoredValue& structure) {
  std::string text;
  for (std::uint64_t chunk = 0; chunk < structure.chunks(); ++chunk) {
    for (const std::byte byte : structure.read(chunk)) text += static_cast<char>(byte);
  }
  Numbers numbers;
  const auto collect = [&](int /*depth*/, Json::parse_event_t /*event*/, const Json& parsed) {
    if (parsed.is_number_float()) numbers.push_back(parsed.get<double>());
    return true;
  };
  return Json::parse(text, collect, false).is_discarded() ? Numbers{} : numbers;
}

/// A safetensors file: eight bytes that give the length of a JSON header, the header, and the tensors' bytes.
class Safetensors {
 public:
  /// The header is empty if the file cannot be read.
  explicit Safetensors(const fs::path& path) : in_(path, std::ios::binary) {
    constexpr std::uint64_t max_header = 100'000'000;  // The format's own limit.
    std::uint64_t length = 0;
    if (!in_.read(reinterpret_cast<char*>(&length), sizeof length) || length > max_header) return;
    std::string text(length, ' ');
    in_.read(text.data(), std::ssize(text));
    if (Json parsed = Json::parse(text, nullptr, false); parsed.is_object()) header_ = std::move(parsed);
    header_.erase("__metadata__");
    data_ = sizeof length + length;
  }

  [[nodiscard]] const Json& header() const { return header_; }

  Numbers read(std::uint64_t begin, std::uint64_t end, DType dtype) {
    std::vector<std::byte> bytes(end - begin);
    in_.seekg(static_cast<std::streamoff>(data_ + begin));
    return in_.read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes)) ? as_numbers(bytes, dtype) : Numbers{};
  }

  [[nodiscard]] bool good() const { return in_.good(); }

 private:
  std::ifstream in_;
  Json header_ = Json::object();
  std::uint64_t data_ = 0;
};

Distances distances_between(Safetensors start, Safetensors expected, Safetensors found) try {
  static const std::map<std::string, DType> types{
      {"F16", DType::float16}, {"BF16", DType::bfloat16}, {"F32", DType::float32}, {"F64", DType::float64}};
  constexpr std::uint64_t piece = 1 << 20;
  Distances distances;
  if (start.header() != expected.header() || found.header() != expected.header()) return distances;
  for (const Json& tensor : expected.header()) {
    const auto type = types.find(tensor.at("dtype").get<std::string>());
    if (type == types.end()) continue;
    const auto [begin, end] = tensor.at("data_offsets").get<std::array<std::uint64_t, 2>>();
    for (std::uint64_t at = begin; at < end; at += piece) {
      const auto read = [&, to = std::min(end, at + piece)](Safetensors& file) {
        return file.read(at, to, type->second);
      };
      distances.add(read(start), read(expected), read(found), type->second);
      if (!start.good() || !expected.good() || !found.good()) return {};
    }
  }
  return distances;
} catch (const Json::exception&) {
  return {};
}

}  // namespace

std::optional<Drift> measure_drift(const checkpoint::Snapshot& start, const checkpoint::Snapshot& expected,
                                   const checkpoint::Snapshot& found, const std::set<std::string>& ignored) {
  const ValueIndex in_start = index_values(start.catalog());
  const ValueIndex in_found = index_values(found.catalog());
  const bool resized = found.info().ranks != expected.info().ranks;
  std::map<std::string, Distances> tensors;
  std::map<std::string, Distances> scalars;
  for (const auto& [key, index] : index_values(expected.catalog())) {
    if (!in_start.contains(key) || !in_found.contains(key)) continue;
    const StoredValue before{start, in_start.at(key)};
    const StoredValue right{expected, index};
    const StoredValue other{found, in_found.at(key)};
    const Value& value = right.value();
    // A rank's own values mean something else once the work is divided among fewer ranks.
    if ((resized && !value.replicated()) || ignored.contains(label_of(expected.catalog(), value))) continue;
    const std::string name = "'" + expected.catalog().tracked[value.tracked] + "'";
    const DType dtype = value.info.dtype;
    if (is_structure(value)) {
      scalars[name].add(floats_in(before), floats_in(right), floats_in(other), DType::float64);
    } else if (checkpoint::is_floating(dtype) && before.value().info == value.info &&
               other.value().info == value.info) {
      Distances& distances = (value.bytes > size_of(dtype) ? tensors : scalars)[name];
      for (std::uint64_t chunk = 0; chunk < right.chunks(); ++chunk) {
        distances.add(as_numbers(before.read(chunk), dtype), as_numbers(right.read(chunk), dtype),
                      as_numbers(other.read(chunk), dtype), dtype);
      }
    }
  }
  // In a state that has tensors, the scalars are counters such as a summed loss. Those may depend on the number of
  // micro-batches, so they are ignored.
  return largest(tensors.empty() ? scalars : tensors);
}

std::optional<Drift> measure_drift(const fs::path& start, const fs::path& expected, const fs::path& found) {
  std::map<std::string, Distances> files;
  for (const auto& entry : fs::recursive_directory_iterator(expected)) {
    if (entry.path().extension() != ".safetensors") continue;
    const fs::path name = entry.path().lexically_relative(expected);
    files[name.string()] =
        distances_between(Safetensors(start / name), Safetensors(expected / name), Safetensors(found / name));
  }
  return largest(files);
}

}  // namespace supervise::drill
