// The geometry of shards. A box is a rectangular part of a tensor, in elements.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace supervise::checkpoint {

using Extents = std::vector<std::int64_t>;

struct Box {
  Extents offset;
  Extents shape;

  /// The box that is all of a tensor.
  static Box all_of(const Extents& shape) { return {Extents(shape.size()), shape}; }
  /// The box of `count` consecutive elements of a tensor, which must form one, as a chunk's do.
  static Box of_range(const Extents& shape, std::int64_t first, std::int64_t count);

  [[nodiscard]] std::int64_t volume() const;
  [[nodiscard]] bool lies_in(const Extents& whole) const;
  /// The same elements, counted from `origin`.
  [[nodiscard]] Box seen_from(const Extents& origin) const;
  /// How many of its elements come before the one with this row-major index in a tensor of the shape `whole`.
  [[nodiscard]] std::int64_t count_before(const Extents& whole, std::int64_t index) const;
  /// Returns text such as "[4:8, 0:16]".
  [[nodiscard]] std::string text() const;

  bool operator==(const Box&) const = default;
};

/// Returns nothing if they have no element in common.
std::optional<Box> intersect(const Box& a, const Box& b);

/// In elements, for a contiguous tensor.
Extents row_major_strides(const Extents& shape);

}  // namespace supervise::checkpoint
