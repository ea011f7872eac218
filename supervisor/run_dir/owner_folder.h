// A lock on a shared file system can lapse while its holder lives on, and a check before each change would leave a
// gap. So an owner changes the run through a folder of its own, RUN_DIR/owners/NAME, and the next owner first removes
// that folder: from then on the file system itself refuses every rename and deletion of the old one.
#pragma once

#include <filesystem>
#include <string>
#include <system_error>

#include "checkpoint/io/file_system.h"

namespace supervise::supervisor {

/// Another process has become the run's owner.
class Superseded : public std::system_error {
 public:
  Superseded() : std::system_error(ESTALE, std::generic_category(), "another supervisor has taken over the run") {}
};

/// Someone has deleted or moved the run directory.
class RunDirectoryGone : public std::system_error {
 public:
  RunDirectoryGone() : std::system_error(ESTALE, std::generic_category(), "the run directory was deleted or moved") {}
};

/// Makes this process the run's only owner, for as long as no other does the same.
class OwnerFolder {
 public:
  /// Throws std::system_error.
  explicit OwnerFolder(const std::filesystem::path& run_dir);
  OwnerFolder(const OwnerFolder&) = delete;
  OwnerFolder& operator=(const OwnerFolder&) = delete;
  ~OwnerFolder();

  /// Makes the folder again, in a run directory that has been made again. Throws std::system_error.
  void rebuild() const;

  [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }
  /// Whether an earlier owner had not left, and so may still hold files open.
  [[nodiscard]] bool displaced_another() const { return displaced_another_; }

 private:
  std::filesystem::path folder_;
  pid_t creator_;
  bool displaced_another_ = false;
};

/// The real file system, for the owner of `owner_folder`. What would change anything throws once that is gone.
/// Files that are open stay writable, but a new owner uses none of them.
class OwnedFileSystem final : public checkpoint::FileSystem {
 public:
  explicit OwnedFileSystem(std::filesystem::path owner_folder) : owner_folder_(std::move(owner_folder)) {}

  /// Throws Superseded or RunDirectoryGone.
  void check() const;
  /// Whether the owner folder has gone along with the folder that holds it, which no new owner would remove.
  [[nodiscard]] bool is_gone() const;

  std::unique_ptr<checkpoint::File> open(const std::filesystem::path& path, checkpoint::Access access) override;
  std::vector<std::string> list(const std::filesystem::path& folder) override { return real_.list(folder); }
  void make_folder(const std::filesystem::path& folder) override;
  /// A crash may leave the file under both names.
  void rename(const std::filesystem::path& from, const std::filesystem::path& to) override;
  void remove(const std::filesystem::path& path) override;
  void sync_folder(const std::filesystem::path& folder) override { real_.sync_folder(folder); }

 private:
  [[nodiscard]] std::filesystem::path passage() const;

  std::filesystem::path owner_folder_;
  checkpoint::FileSystem& real_ = checkpoint::real_file_system();
};

}  // namespace supervise::supervisor
