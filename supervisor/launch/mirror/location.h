#pragma once

#include <string>
#include <vector>

namespace supervise::supervisor::mirror {

/// Where a mirror is: what the user gave to --mirror, taken apart.
struct Location {
  enum class Kind { folder, s3, gcs, remote };

  /// Touches no file. Throws Error, which repeats no credential.
  static Location parse(const std::string& given);

  /// Takes the credentials of a connection string out of one of rclone's messages.
  [[nodiscard]] std::string mask(std::string text) const;

  Kind kind = Kind::folder;
  std::string remote;  ///< As rclone takes it, with its last colon. It may hold credentials. Empty for a folder.
  std::string path;    ///< Within the remote, or the folder's absolute path.
  std::string shown;   ///< For messages and files.
  std::vector<std::string> secrets = {};
};

}  // namespace supervise::supervisor::mirror
