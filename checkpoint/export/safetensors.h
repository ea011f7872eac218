#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "checkpoint/state/snapshot.h"

namespace supervise::checkpoint {

/// A value, and its name in the file.
struct NamedValue {
  std::string name;
  std::size_t value = 0;
};

struct SafetensorsLayout {
  std::string header;  ///< With its length in front.
  /// For each value, the offsets after the header where its bytes go: the format has no ties, so they are copied.
  std::vector<std::vector<std::uint64_t>> copies;
};

/// Throws std::invalid_argument if the header would be larger than readers accept.
SafetensorsLayout lay_out_safetensors(const Catalog& catalog, const SnapshotInfo& info, std::vector<NamedValue> values);

/// The text of the file that tells Hugging Face's libraries which of the `files` holds each value of the `parts`.
std::string index_of_safetensors(const Catalog& catalog, const std::vector<std::vector<NamedValue>>& parts,
                                 const std::vector<std::string>& files);

}  // namespace supervise::checkpoint
