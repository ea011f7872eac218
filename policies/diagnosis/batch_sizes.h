#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace supervise::policies {

/// The batch sizes that a trainer printed among its settings. Where it printed several, the largest counts, since the
/// others may belong to another loader.
class BatchSizes {
 public:
  void read(std::string_view line);

  [[nodiscard]] std::optional<std::int64_t> training() const { return per_device_ ? per_device_ : unqualified_; }
  [[nodiscard]] std::optional<std::int64_t> evaluation() const { return evaluation_; }

 private:
  std::optional<std::int64_t> per_device_;
  std::optional<std::int64_t> unqualified_;  ///< A plain "batch size", which some trainers use for the global batch.
  std::optional<std::int64_t> evaluation_;
};

}  // namespace supervise::policies
