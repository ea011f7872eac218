#include "policies/diagnosis/skimmer.h"

#include <bit>
#include <utility>

#include "policies/diagnosis/text/prefix.h"

namespace supervise::policies {
namespace {

/// Hashes the letters alone, which leaves out numbers, padding and the glyphs of a progress bar.
std::uint64_t hash_of_shape(std::string_view line) {
  std::uint64_t hash = 1;
  for (const char byte : line) {
    if (static_cast<signed char>(byte) >= 'A') hash = std::rotl(hash, 7) + static_cast<unsigned char>(byte);
  }
  return hash * 0x9e3779b97f4a7c15U;
}

}  // namespace

bool Skimmer::has_new_failure(std::string_view block) {
  ++block_;
  bool found = false;
  splitter_.feed(block, [&](std::string_view line) { found = is_new_failure(line) || found; });
  return found;
}

bool Skimmer::is_new_failure(std::string_view raw) {
  if (!signatures_.has_no_user_signatures() &&
      (signatures_.user_meaning(raw) || signatures_.user_meaning(without_prefix(raw).text))) {
    return true;
  }
  const auto hash = hash_of_shape(raw);
  auto& shape = shapes_[(hash >> 32) % shapes_.size()];
  if (shape.hash == hash) return std::exchange(shape.last_block, block_) + 1 < block_ && shape.failure;
  const auto text = without_prefix(raw).text;
  const auto meaning = Signatures::built_in_meaning(text, text);
  shape = {hash, block_, meaning && meaning->weight != Weight::harmless};
  return shape.failure;
}

}  // namespace supervise::policies
