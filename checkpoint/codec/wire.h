// The encoding of manifests and slot tables: varints and strings, in a versioned, checksummed envelope.
#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/codec/hash.h"

namespace supervise::checkpoint {

class WireWriter {
 public:
  /// With `has_shards`, the envelope names the feature that releases with no sharded tensors refuse.
  explicit WireWriter(std::string_view magic, bool has_shards = false);

  template <typename T>
  void number(T value) {
    auto rest = static_cast<std::uint64_t>(value);
    for (; rest >= 0x80; rest >>= 7) bytes_.push_back(static_cast<char>(rest | 0x80));
    bytes_.push_back(static_cast<char>(rest));
  }
  void text(std::string_view value);
  void hash(const Hash& value);
  void numbers(const std::vector<std::int64_t>& values);
  void raw(std::string_view bytes) { bytes_ += bytes; }

  /// All that has been written so far.
  [[nodiscard]] std::string_view bytes() const { return bytes_; }

  /// Appends the checksum.
  [[nodiscard]] std::string seal() &&;

 private:
  std::string bytes_;
};

/// Throws Damaged for anything malformed. Bytes left unread are later, optional additions.
class WireReader {
 public:
  /// Checks the envelope, and throws Unsupported for a later version or feature. `source` is for messages.
  WireReader(std::string_view bytes, std::string_view magic, std::string source);
  /// For a part of an envelope, whose checksum is the caller's to check.
  static WireReader of_part(std::string_view bytes, std::string source) { return {bytes, std::move(source)}; }

  /// For a part that is the envelope's first: reads the magic, the version and the features.
  void header(std::string_view magic);
  [[nodiscard]] bool has_shards() const { return has_shards_; }

  template <typename T = std::uint64_t>
  T number(T max = std::numeric_limits<T>::max()) {
    const std::uint64_t value = varint();
    require(value <= static_cast<std::uint64_t>(max), "holds a number that is out of range");
    return static_cast<T>(value);
  }
  /// A member of a list that later versions may extend.
  template <typename Enum>
  Enum choice(Enum last, std::string_view what) {
    const std::uint64_t value = varint();
    if (value > static_cast<std::uint64_t>(last)) refuse(std::string(what) + " " + std::to_string(value));
    return static_cast<Enum>(value);
  }
  /// The length of a list whose items take at least `item_bytes` each, so a bad one cannot exhaust memory.
  std::size_t count(std::size_t item_bytes = 1);
  std::string_view text();
  Hash hash();
  std::vector<std::int64_t> numbers();

  [[nodiscard]] std::size_t remaining() const { return rest_.size(); }
  void require(bool condition, std::string_view problem) const;

 private:
  WireReader(std::string_view bytes, std::string source) : rest_(bytes), source_(std::move(source)) {}

  std::uint64_t varint();
  std::string_view take(std::size_t size);
  [[noreturn]] void refuse(const std::string& what) const;

  std::string_view rest_;
  std::string source_;
  bool has_shards_ = false;
};

}  // namespace supervise::checkpoint
