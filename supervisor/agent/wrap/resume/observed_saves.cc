#include "supervisor/agent/wrap/resume/observed_saves.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "supervisor/agent/wrap/files/paths.h"
#include "supervisor/agent/wrap/resume/integrity.h"

namespace supervise::supervisor {
namespace {

namespace fs = std::filesystem;
using from_observer::Saved;

bool is_whole(const Saved& save) { return save.weights && save.optimizer; }

/// As a search of the working directory would name it, so that the run can be moved.
fs::path as_found(const fs::path& path) {
  return is_within(path, fs::current_path()) ? normal_path(path.lexically_relative(fs::current_path())) : path;
}

/// By its size and time, so that it is also known after it has been renamed, copied, or written from a buffer.
const Saved* save_of(const FileInfo& file, const ObservedSaves& saves) {
  const auto found = std::ranges::find_if(saves.rbegin(), saves.rend(), [&](const Saved& save) {
    return save.size == file.size && save.modified <= file.modified;
  });
  return found == saves.rend() ? nullptr : &*found;
}

}  // namespace

std::vector<std::string> observed_places(const ObservedSaves& saves, const std::vector<SavedCheckpoint>& own) {
  std::set<fs::path> folders;
  std::set<fs::path> files;
  const auto add = [&](const fs::path& path) {
    // A file in a folder such as `step_40` is a part of that checkpoint, which is found from the folder above.
    const fs::path folder = parent_of(path);
    const bool is_part =
        counter_in(folder.filename().string()) && may_name_checkpoint_folder(folder.filename().string());
    if (is_part || is_folder(folder)) folders.insert(is_part ? parent_of(folder) : folder);
    return !is_part;
  };
  for (const Saved& save : saves) {
    if (save.optimizer && !save.path.empty() && add(as_found(save.path)) && is_whole(save))
      files.insert(as_found(save.path));
  }
  for (const SavedCheckpoint& saved : own) {
    if (saved.step && add(saved.path) && saved.whole == true) files.insert(saved.path);
  }
  std::vector<std::string> places(folders.begin(), folders.end());
  for (const fs::path& file : files) {
    if (is_file(file)) places.push_back(escape_for_glob(file.string()));
  }
  return places;
}

void apply_observed(const ObservedSaves& saves, std::vector<SavedCheckpoint>& written) {
  const auto has_path = [](const Saved& save) { return !save.path.empty(); };
  const bool knows_folders = std::ranges::any_of(saves, is_whole) && std::ranges::all_of(saves, has_path);
  std::erase_if(written, [&](const SavedCheckpoint& saved) {
    const auto file = inspect(saved.path);
    const auto accounts_for_it = [&](const Saved& save) {
      return is_same_file(parent_of(save.path), parent_of(saved.path)) ||
             (save.size == file->size && save.modified == file->modified);
    };
    return knows_folders && file && file->is_regular && std::ranges::none_of(saves, accounts_for_it);
  });
  for (SavedCheckpoint& saved : written) {
    for (const FileInfo& file : files_in(saved.path)) {
      const Saved* const save = save_of(file, saves);
      if (save == nullptr) continue;
      saved.step = std::max(saved.step.value_or(0), save->step);
      if (!is_folder(saved.path)) saved.whole = is_whole(*save);
    }
  }
}

void rank_by_contents(std::vector<Candidate>& candidates) {
  const auto holds_all = [](const Candidate& each) { return each.is_ours() && each.saved->whole == true; };
  if (std::ranges::none_of(candidates, holds_all)) return;
  const bool has_usual_name = std::ranges::any_of(
      candidates, [&](const Candidate& each) { return holds_all(each) && each.likeness > Likeness::doubtful; });
  for (Candidate& candidate : candidates) {
    // A best.pt is saved in the middle of the trainer's bookkeeping, so last.pt stays ahead of it.
    if (holds_all(candidate) && (candidate.likeness > Likeness::doubtful || !has_usual_name))
      candidate.likeness = Likeness::named;
    if (candidate.is_ours() && candidate.saved->whole == false)
      candidate.likeness = std::min(candidate.likeness, Likeness::doubtful);
  }
}

}  // namespace supervise::supervisor
