#pragma once

#include <map>
#include <memory>

#include "checkpoint/io/progress.h"
#include "checkpoint/store/manifest.h"

namespace supervise::checkpoint {

/// Hashes each MiB, and then those hashes, so that several threads can work on one file.
Hash hash_of_file(File& file, std::uint64_t size, Meter& meter);

/// Throws Damaged if the file is missing or has another size.
std::unique_ptr<File> open_data(const Folder& folder, const DataFile& file);
/// Reads every byte, and throws Damaged unless the file is as it was written.
void check_data(const Folder& folder, const DataFile& file, Meter& meter);

enum class Health { sound, damaged, unreadable };

/// Checks files and remembers the results. Use one for a single operation only, since a file may be damaged later.
class FileCheck {
 public:
  FileCheck(const Folder& folder, Meter& meter) : folder_(folder), keepalive_(meter.keepalive()) {}

  Health health(const DataFile& file);
  /// Returns the health of the checkpoint's first file that is not sound, if it has one.
  Health health(const Summary& checkpoint);

 private:
  const Folder& folder_;
  Meter keepalive_;
  std::map<DataFile, Health> known_;
};

}  // namespace supervise::checkpoint
