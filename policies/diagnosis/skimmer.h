#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "policies/diagnosis/signatures.h"
#include "policies/diagnosis/text/line_splitter.h"

namespace supervise::policies {

/// Tells quickly which blocks of a long log are worth reading. Most lines differ from an earlier one only in their
/// numbers, so each such shape is looked up once.
class Skimmer {
 public:
  explicit Skimmer(const Signatures& signatures) : signatures_(signatures) {}

  /// True if the next block shows a failure that the block before it did not.
  bool has_new_failure(std::string_view block);

 private:
  struct Shape {
    std::uint64_t hash = 0;
    std::uint64_t last_block = 0;
    bool failure = false;
  };

  bool is_new_failure(std::string_view line);

  const Signatures& signatures_;
  LineSplitter splitter_;
  std::vector<Shape> shapes_ = std::vector<Shape>(4096);
  std::uint64_t block_ = 0;
};

}  // namespace supervise::policies
