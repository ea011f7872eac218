// What a trainer with no Worker leaves behind, by which two of its runs can be compared.
#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "supervisor/cli/drill/compare.h"

namespace supervise::drill {

/// Only digests are kept, since the next run writes over the files.
class OutputDigests {
 public:
  /// Of a checkpoint that has safetensors files, only those count. Throws Error.
  OutputDigests(std::filesystem::path checkpoint, std::string last_line);

  /// A difference in a pickle does not count as a result, since its bytes vary even where its values do not.
  [[nodiscard]] std::vector<Difference> differences(const OutputDigests& found) const;
  /// What agrees and shows that training went the same way, in words.
  [[nodiscard]] std::vector<std::string> agreements(const OutputDigests& found) const;

 private:
  struct File {
    std::size_t digest = 0;
    bool pickled = false;

    bool operator==(const File&) const = default;
  };
  static File read(const std::filesystem::path& path);

  std::filesystem::path checkpoint_;
  std::map<std::string, File> files_;  ///< By their path within the checkpoint.
  bool only_tensors_ = false;
  std::string last_line_;
};

}  // namespace supervise::drill
