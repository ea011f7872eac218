// The encoding of manifests and slot tables: varints and strings, in a versioned, checksummed envelope.
#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>

#include "checkpoint/codec/hash.h"

namespace supervise::checkpoint {

class WireWriter {
 public:
  explicit WireWriter(std::string_view magic);

  template <typename T>
  void number(T value) {
    auto rest = static_cast<std::uint64_t>(value);
    for (; rest >= 0x80; rest >>= 7) bytes_.push_back(static_cast<char>(rest | 0x80));
    bytes_.push_back(static_cast<char>(rest));
  }
  void text(std::string_view value);
  void hash(const Hash& value);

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

  [[nodiscard]] std::size_t remaining() const { return rest_.size(); }
  void require(bool condition, std::string_view problem) const;

 private:
  std::uint64_t varint();
  std::string_view take(std::size_t size);
  [[noreturn]] void refuse(const std::string& what) const;

  std::string_view rest_;
  std::string source_;
};

}  // namespace supervise::checkpoint
