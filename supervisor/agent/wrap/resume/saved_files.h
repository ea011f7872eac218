// A trainer's own checkpoints as files to take to another machine, and where such files may be put when they arrive.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "supervisor/agent/wrap/resume/inventory.h"

namespace supervise::supervisor {

/// One of this run's checkpoints, or a file that goes with one.
struct SavedFiles {
  SavedCheckpoint saved;  ///< For a tracker file, it has no digest.
  std::vector<std::filesystem::path> entries;
  std::vector<FileInfo> files;
  std::string series;
  std::optional<std::int64_t> counter = {};
  std::optional<std::int64_t> step = {};
  bool is_part = false;  ///< It is nothing to resume from by itself.
  bool is_complete = true;
};

/// All that the run has written and not rejected, with the one to resume from first.
std::vector<SavedFiles> list_saved_files(const Inventory& inventory);

enum class Placement {
  nowhere,    ///< The command keeps no checkpoint there, or none with such a name.
  if_free,    ///< Its name could also be that of one of the user's own files.
  replacing,  ///< Whatever has that name is a checkpoint too, which the trainer itself would overwrite.
};

/// Whether a checkpoint from elsewhere, which holds `files`, may be put at `entry`. Only the command and the script
/// decide where checkpoints belong, since a journal that comes along with the checkpoint could claim any place.
Placement find_placement(const std::filesystem::path& entry, const std::vector<std::filesystem::path>& files,
                         const SavedCheckpoint& saved, const Trainer& trainer, const Resume& resume);

}  // namespace supervise::supervisor
