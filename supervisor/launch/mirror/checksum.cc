#include "supervisor/launch/mirror/checksum.h"

#include <fmt/format.h>

#include <algorithm>

namespace supervise::supervisor::mirror {

std::string to_hex(const checkpoint::Hash& hash) {
  std::string text;
  for (const std::byte byte : hash) text += fmt::format("{:02x}", std::to_integer<int>(byte));
  return text;
}

std::string Checksum::of(std::string_view text) {
  Checksum checksum;
  checksum.add(std::as_bytes(std::span(text)));
  return checksum.finish();
}

void Checksum::add(checkpoint::Bytes bytes) {
  while (!bytes.empty()) {
    const checkpoint::Bytes part = bytes.first(std::min(bytes.size(), block_bytes - block_.size()));
    bytes = bytes.subspan(part.size());
    if (part.size() == block_bytes) {
      hashes_.push_back(checkpoint::hash_of(part));
      continue;
    }
    block_.insert(block_.end(), part.begin(), part.end());
    if (block_.size() < block_bytes) continue;
    hashes_.push_back(checkpoint::hash_of(block_));
    block_.clear();
  }
}

std::string Checksum::finish() {
  if (!block_.empty()) hashes_.push_back(checkpoint::hash_of(block_));
  block_.clear();
  return to_hex(checkpoint::hash_of(std::as_bytes(std::span(hashes_))));
}

}  // namespace supervise::supervisor::mirror
