#include "checkpoint/codec/wire.h"

#include <cstring>
#include <utility>

#include "checkpoint/state/paths.h"
#include "checkpoint/state/snapshot.h"

namespace supervise::checkpoint {
namespace {

constexpr std::uint64_t version = 1;
constexpr std::string_view shards_feature = "shards";

}  // namespace

WireWriter::WireWriter(std::string_view magic, bool has_shards) : bytes_(magic) {
  number(version);
  number(has_shards ? 1 : 0);  // Required features.
  if (has_shards) text(shards_feature);
}

void WireWriter::numbers(const std::vector<std::int64_t>& values) {
  number(values.size());
  for (const std::int64_t value : values) number(value);
}

void WireWriter::text(std::string_view value) {
  number(value.size());
  bytes_ += value;
}

void WireWriter::hash(const Hash& value) { bytes_.append(reinterpret_cast<const char*>(value.data()), value.size()); }

std::string WireWriter::seal() && {
  hash(hash_of(std::as_bytes(std::span(bytes_))));
  return std::move(bytes_);
}

WireReader::WireReader(std::string_view bytes, std::string_view magic, std::string source)
    : rest_(bytes), source_(std::move(source)) {
  // The checksum comes first, so that a flipped bit never passes for a later version.
  require(bytes.size() >= magic.size() + sizeof(Hash), "is cut short");
  const std::string_view body = take(bytes.size() - sizeof(Hash));
  require(hash() == hash_of(std::as_bytes(std::span(body))), "fails its checksum");
  rest_ = body;
  header(magic);
}

void WireReader::header(std::string_view magic) {
  require(take(magic.size()) == magic, "is another kind of file");
  if (const auto found = number(); found != version) refuse("format version " + std::to_string(found));
  for (std::size_t left = count(); left > 0; --left) {
    if (const std::string_view feature = text(); feature != shards_feature) refuse("the feature " + quote(feature));
    has_shards_ = true;
  }
}

std::vector<std::int64_t> WireReader::numbers() {
  std::vector<std::int64_t> values(count());
  for (std::int64_t& value : values) value = number<std::int64_t>();
  return values;
}

std::size_t WireReader::count(std::size_t item_bytes) {
  const std::uint64_t value = varint();
  require(value <= rest_.size() / item_bytes, "is cut short");
  return value;
}

std::string_view WireReader::text() { return take(count()); }

Hash WireReader::hash() {
  Hash value;
  std::memcpy(value.data(), take(value.size()).data(), value.size());
  return value;
}

void WireReader::require(bool condition, std::string_view problem) const {
  if (!condition) throw Damaged(source_ + " " + std::string(problem));
}

std::uint64_t WireReader::varint() {
  std::uint64_t value = 0;
  for (int shift = 0;; shift += 7) {
    const auto byte = static_cast<std::uint8_t>(take(1).front());
    require(shift < 63 || byte <= 1, "holds a number that is out of range");
    value |= std::uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return value;
  }
}

std::string_view WireReader::take(std::size_t size) {
  require(size <= rest_.size(), "is cut short");
  const std::string_view taken = rest_.substr(0, size);
  rest_.remove_prefix(size);
  return taken;
}

void WireReader::refuse(const std::string& what) const {
  throw Unsupported(source_ + " needs " + what + ", which this version of supervise does not know");
}

}  // namespace supervise::checkpoint
