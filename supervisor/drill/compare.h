#pragma once

#include <string>
#include <vector>

#include "checkpoint/state/contents.h"

namespace supervise::drill {

struct Difference {
  std::string value;  ///< Its label.
  std::string how;
  bool generator = false;  ///< One of the global ones, which a Python Worker tracks whether they are used or not.
};

/// The values that are not the same bit for bit, in the order in which they were saved. Throws as reading does.
std::vector<Difference> compare(const checkpoint::Contents& expected, const checkpoint::Contents& found);

}  // namespace supervise::drill
