#include "checkpoint/state/box.h"

#include <fmt/core.h>

#include <algorithm>

namespace supervise::checkpoint {

Box Box::of_range(const Extents& shape, std::int64_t first, std::int64_t count) {
  Box box = all_of(shape);
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    box.offset[axis] = first % shape[axis];
    box.shape[axis] = std::min(shape[axis], count);
    first /= shape[axis];
    count /= box.shape[axis];
  }
  return box;
}

std::int64_t Box::volume() const {
  if (std::ranges::count(shape, 0) > 0) return 0;
  std::int64_t elements = 1;
  for (const std::int64_t extent : shape) elements *= extent;
  return elements;
}

bool Box::lies_in(const Extents& whole) const {
  if (offset.size() != whole.size() || shape.size() != whole.size()) return false;
  for (std::size_t axis = 0; axis < whole.size(); ++axis) {
    if (offset[axis] < 0 || shape[axis] < 0 || offset[axis] > whole[axis] || shape[axis] > whole[axis] - offset[axis])
      return false;
  }
  return true;
}

Box Box::seen_from(const Extents& origin) const {
  Box moved = *this;
  for (std::size_t axis = 0; axis < origin.size(); ++axis) moved.offset[axis] -= origin[axis];
  return moved;
}

std::int64_t Box::count_before(const Extents& whole, std::int64_t index) const {
  // From the innermost axis outwards, `count` is the answer for the axes so far, and `slice` the box's volume in them.
  std::int64_t count = 0;
  std::int64_t slice = 1;
  for (std::size_t axis = whole.size(); axis-- > 0;) {
    const std::int64_t at = index % whole[axis] - offset[axis];
    index /= whole[axis];
    count = at < 0 ? 0 : at >= shape[axis] ? shape[axis] * slice : at * slice + count;
    slice *= shape[axis];
  }
  return index > 0 ? slice : count;
}

std::string Box::text() const {
  std::string ranges;
  for (std::size_t axis = 0; axis < std::min(offset.size(), shape.size()); ++axis) {
    const auto end = static_cast<std::uint64_t>(offset[axis]) + static_cast<std::uint64_t>(shape[axis]);
    ranges += fmt::format("{}{}:{}", axis > 0 ? ", " : "", offset[axis], static_cast<std::int64_t>(end));
  }
  return "[" + ranges + "]";
}

std::optional<Box> intersect(const Box& a, const Box& b) {
  const auto begin = [&](std::size_t axis) { return std::max(a.offset[axis], b.offset[axis]); };
  const auto end = [&](std::size_t axis) {
    return std::min(a.offset[axis] + a.shape[axis], b.offset[axis] + b.shape[axis]);
  };
  for (std::size_t axis = 0; axis < a.shape.size(); ++axis) {
    if (begin(axis) >= end(axis)) return std::nullopt;
  }
  Box common = a;
  for (std::size_t axis = 0; axis < a.shape.size(); ++axis) {
    common.offset[axis] = begin(axis);
    common.shape[axis] = end(axis) - begin(axis);
  }
  return common;
}

Extents row_major_strides(const Extents& shape) {
  Extents strides(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

}  // namespace supervise::checkpoint
