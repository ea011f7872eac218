#pragma once

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "checkpoint/state/contents.h"

namespace supervise::drill {

/// One value of a snapshot.
struct StoredValue {
  const checkpoint::Contents& contents;
  std::size_t index = 0;

  [[nodiscard]] const checkpoint::Value& value() const { return contents.catalog().values[index]; }
  /// Two values of the same type and shape have the same chunks, so they can be compared chunk by chunk.
  [[nodiscard]] std::uint64_t chunks() const {
    return contents.catalog().values[value().tied.value_or(index)].chunks();
  }
  [[nodiscard]] std::vector<std::byte> read(std::uint64_t chunk) const;
};

/// Finds a value's counterpart in another snapshot: by tracked object, name and rank, which is -1 if it is replicated.
using ValueIndex = std::map<std::tuple<std::string, std::string, int>, std::size_t>;
ValueIndex index_values(const checkpoint::Catalog& catalog);

/// Whether it is the JSON in which the Python package keeps all of an object that is not an array.
bool is_structure(const checkpoint::Value& value);
std::string label_of(const checkpoint::Catalog& catalog, const checkpoint::Value& value);

struct Difference {
  std::string value;  ///< As label_of() names it.
  std::string how;
  bool generator = false;  ///< It is a global random generator, which a Python Worker tracks even if unused.
  bool is_result = true;   ///< It is a result of training, as weights are, and not a generator's state or a clock.
};

/// Whether any value is a floating-point tensor.
bool has_weights(const checkpoint::Catalog& catalog);

/// The values that are not the same bit for bit, in the order in which they were saved. Throws as reading does.
std::vector<Difference> compare(const checkpoint::Contents& expected, const checkpoint::Contents& found);

}  // namespace supervise::drill
