#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "supervise/error.h"
#include "supervisor/run_dir/journal.h"
#include "supervisor/run_dir/layout.h"
#include "supervisor/run_dir/owner_folder.h"
#include "supervisor/run_dir/run_lock.h"

namespace supervise::supervisor {

/// The same for the same working directory, command and Slurm job.
std::filesystem::path default_run_dir(const std::vector<std::string>& command);

/// Whether the same command begins a new run rather than resume this one, as it does after a run that has finished in
/// the default directory.
bool starts_over(const History& history, bool is_default_dir);

/// Whether a live process owns the run. It must not be called by the owner: closing the lock file would unlock it.
bool has_owner(const std::filesystem::path& run_dir);

/// Makes a folder that only the user can enter, and its parents. Returns false if it exists. Throws std::system_error.
bool make_private_folder(const std::filesystem::path& folder);

/// Ownership of a run directory, for as long as this lives.
class RunDirectory {
 public:
  /// Creates and locks the directory; an empty path means the default one. Throws Error, also if a file of the user's
  /// has a name that the run needs.
  RunDirectory(const std::filesystem::path& path, const std::vector<std::string>& command);

  /// Reads the run, or begins a new one, and journals its new owner. A run that is `fresh`, or has finished in the
  /// default directory, is first set aside. No process of an earlier owner may be alive. Throws Error.
  void open(bool fresh, std::vector<Knob> knobs, const Keep& keep, int nodes = 1);
  /// Has open() go on with the run even if it has finished, since it has only just been brought here.
  void keep_finished_run() { keeps_finished_run_ = true; }
  /// In place of open(): has the next owner start from the user's own values. Throws Error.
  void reset_knobs();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  /// As the user would type it.
  [[nodiscard]] const std::string& name() const { return name_; }
  /// Tells this directory from any other on the machine, a copy of it included.
  [[nodiscard]] const std::string& identity() const { return identity_; }
  [[nodiscard]] const std::filesystem::path& owner_folder() const { return owner_folder_->folder(); }
  /// Through which the owner changes the run's checkpoints.
  [[nodiscard]] OwnedFileSystem& file_system() { return *file_system_; }

  // Valid after open().
  [[nodiscard]] const History& history() const { return history_; }
  /// Appends to the journal, as Journal::append() does. Also throws Superseded and RunDirectoryGone.
  void record(const Event& event);
  /// Whether someone has deleted or moved the directory. Until it is made again, nothing can be written to it.
  [[nodiscard]] bool is_gone() const { return file_system_->is_gone(); }
  /// If so, makes it again with the whole journal, and returns a warning for the user. Throws Error and
  /// std::system_error.
  std::optional<std::string> recreate_if_gone();
  /// What the user should know about how the run was opened.
  [[nodiscard]] const std::vector<std::string>& notes() const { return notes_; }

 private:
  void create();
  void renew_journal();
  [[nodiscard]] Error unusable(const std::system_error& error) const;

  std::vector<std::string> command_;
  bool is_default_;
  bool keeps_finished_run_ = false;
  std::string name_;
  std::filesystem::path path_;
  std::string identity_;
  std::vector<RunLock> locks_;  ///< One more each time that the directory is made again.
  std::optional<OwnerFolder> owner_folder_;
  std::optional<OwnedFileSystem> file_system_;
  History history_;
  std::optional<Journal> journal_;
  std::vector<std::string> notes_;
};

}  // namespace supervise::supervisor
