#pragma once

#include <string>
#include <vector>

#include "checkpoint/state/contents.h"

namespace supervise::drill {

struct Difference {
  std::string value;  ///< Its label.
  std::string how;
  bool generator = false;  ///< One of the global ones, which a Python Worker tracks whether they are used or not.
  bool decisive = true;    ///< It is a result of training, as weights are, and not a generator's state or a clock.
};

/// Whether any value is a floating-point tensor.
bool has_weights(const checkpoint::Catalog& catalog);

/// The values that are not the same bit for bit, in the order in which they were saved. Throws as reading does.
std::vector<Difference> compare(const checkpoint::Contents& expected, const checkpoint::Contents& found);

}  // namespace supervise::drill
