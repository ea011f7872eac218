#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

namespace supervise::checkpoint {

/// Finds items of a list by a key that the list itself holds. Unlike a std::unordered_map it allocates once, which
/// matters while training waits for a snapshot of 100,000 tensors.
class Index {
 public:
  explicit Index(std::size_t max_items) : cells_(std::bit_ceil(2 * max_items + 2), none) {}

  /// Returns the item with this hash that `matches`. If there is none, it adds `item`.
  template <typename Matches>
  std::optional<std::uint32_t> find_or_add(std::size_t hash, std::size_t item, Matches matches) {
    const std::size_t cell = probe(hash, matches);
    if (cells_[cell] != none) return cells_[cell];
    cells_[cell] = static_cast<std::uint32_t>(item);
    return std::nullopt;
  }

  template <typename Matches>
  [[nodiscard]] std::optional<std::uint32_t> find(std::size_t hash, Matches matches) const {
    const std::uint32_t item = cells_[probe(hash, matches)];
    return item == none ? std::nullopt : std::optional(item);
  }

 private:
  static constexpr std::uint32_t none = UINT32_MAX;

  template <typename Matches>
  [[nodiscard]] std::size_t probe(std::size_t hash, Matches matches) const {
    constexpr std::uint64_t golden_ratio = 0x9e37'79b9'7f4a'7c15;
    const std::size_t mask = cells_.size() - 1;
    std::size_t cell = hash * golden_ratio >> std::countl_zero(mask);
    while (cells_[cell] != none && !matches(cells_[cell])) cell = (cell + 1) & mask;
    return cell;
  }

  std::vector<std::uint32_t> cells_;
};

}  // namespace supervise::checkpoint
