// A batch that is cut differently is summed in another order, so the weights under a remedy seldom agree bit for bit.
// They are compared by distance instead, and the yardstick is how far training moved them over the same updates.
#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>

#include "checkpoint/state/snapshot.h"

namespace supervise::drill {

struct Drift {
  /// |found - expected| / |expected - start|, for the tracked object or the file in which it is largest.
  double ratio = 0;
  std::string where;
  bool half_precision = false;  ///< Some of the numbers that differ are stored in 16 bits.
};

/// Compares the floating-point tensors or, in a state that has none, its plain numbers. Values whose labels are in
/// `ignored` do not count. Returns nothing if training moved none of the rest.
std::optional<Drift> measure_drift(const checkpoint::Snapshot& start, const checkpoint::Snapshot& expected,
                                   const checkpoint::Snapshot& found, const std::set<std::string>& ignored);

/// The same for the safetensors files in three folders.
std::optional<Drift> measure_drift(const std::filesystem::path& start, const std::filesystem::path& expected,
                                   const std::filesystem::path& found);

}  // namespace supervise::drill
