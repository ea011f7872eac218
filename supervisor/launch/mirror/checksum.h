#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/codec/hash.h"

namespace supervise::supervisor::mirror {

std::string to_hex(const checkpoint::Hash& hash);

/// Computes the hash that a manifest gives a file, from bytes that come in order.
class Checksum {
 public:
  static constexpr std::size_t block_bytes = 1 << 20;

  static std::string of(std::string_view text);

  void add(checkpoint::Bytes bytes);
  /// In hexadecimal.
  [[nodiscard]] std::string finish();

 private:
  std::vector<std::byte> block_;
  std::vector<checkpoint::Hash> hashes_;
};

}  // namespace supervise::supervisor::mirror
