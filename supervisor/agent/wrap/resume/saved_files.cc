#include "supervisor/agent/wrap/resume/saved_files.h"

#include <fnmatch.h>

#include <algorithm>
#include <set>

#include "supervisor/agent/wrap/files/paths.h"

namespace supervise::supervisor {
namespace {

namespace fs = std::filesystem;

SavedFiles files_of(const Candidate& candidate, const std::vector<Candidate>& own, const Criteria& criteria) {
  const auto& counter = candidate.counter;
  SavedFiles found{.saved = *candidate.saved,
                   .entries = candidate.entries(),
                   .files = candidate.files(),
                   .series = candidate.series,
                   .counter = counter ? std::optional(counter->value) : std::nullopt,
                   .step = candidate.step(),
                   .is_part = candidate.likeness == Likeness::part};
  // The trainer is still running, so the files must not have changed since the search described them.
  const auto is_newer = [&](const FileInfo& file) { return file.modified > candidate.modified; };
  found.is_complete = candidate.is_ours() && !found.files.empty() && std::ranges::none_of(found.files, is_newer) &&
                      !find_flaw(candidate, own, criteria);
  return found;
}

bool is_tracker(const fs::path& name, const Trainer& trainer) {
  return std::ranges::any_of(trainer.presets(), [&](const auto* preset) { return preset->tracker == name; });
}

fs::path from_root(const fs::path& path) { return normal_path(fs::absolute(path)); }

/// Whether the path lies under the folder, and in nothing hidden there, such as `.git` or `.ssh`.
bool is_visible_under(const fs::path& path, const fs::path& folder) {
  const auto is_hidden = [](const fs::path& part) { return part.native().starts_with('.'); };
  return is_within(path, folder) && std::ranges::none_of(path.lexically_relative(folder), is_hidden);
}

/// The part of a place before any wildcard.
fs::path fixed_part(const std::string& place) {
  const std::size_t wildcard = place.find_first_of("*?[");
  if (wildcard == std::string::npos) return from_root(place);
  const fs::path folder = fs::path(place.substr(0, wildcard)).parent_path();
  return from_root(folder.empty() ? "." : folder);
}

/// Whether the place is this very file, or a pattern that it matches.
bool is_named_by(const std::string& place, const fs::path& path) {
  std::string pattern = from_root(place);
  if (const std::size_t stars = pattern.find("/**/"); stars != std::string::npos) pattern.replace(stars, 4, "/*");
  return !place.ends_with('/') && ::fnmatch(pattern.c_str(), path.c_str(), 0) == 0;
}

}  // namespace

std::vector<SavedFiles> list_saved_files(const Inventory& inventory) {
  const std::vector<Candidate> own = inventory.own().empty() ? inventory.own_anywhere() : inventory.own();
  const std::optional<Candidate>& chosen = inventory.choice().checkpoint;
  std::vector<SavedFiles> all;
  for (const Candidate& candidate : own) {
    if (inventory.is_rejected(candidate)) continue;
    const bool is_chosen = chosen && chosen->path == candidate.path;
    all.insert(is_chosen ? all.begin() : all.end(), files_of(candidate, own, inventory.criteria()));
  }
  for (const auto* preset : inventory.criteria().trainer.presets()) {
    const auto file = chosen && !preset->tracker.empty() ? inspect(chosen->folder() / preset->tracker) : std::nullopt;
    if (!file || !file->is_regular) continue;
    std::erase_if(all, [&](const SavedFiles& each) { return each.saved.path == file->path; });
    all.push_back({.saved = {.path = file->path, .modified = file->modified},
                   .entries = {file->path},
                   .files = {*file},
                   .series = file->path,
                   .is_part = true});
  }
  return all;
}

Placement find_placement(const fs::path& entry, const std::vector<fs::path>& files, const SavedCheckpoint& saved,
                         const Trainer& trainer, const Resume& resume) {
  if (entry.empty() || entry != normal_path(entry) || entry.filename().native().starts_with('.'))
    return Placement::nowhere;
  const fs::path path = from_root(entry);
  if (is_within(fs::current_path(), path)) return Placement::nowhere;
  const bool is_named =
      std::ranges::any_of(resume.places(), [&](const auto& place) { return is_named_by(place, path); });
  const auto holds_it = [&](const std::string& place) { return is_visible_under(path, fixed_part(place)); };
  // A script may name a folder outside the working directory that its command does not.
  const bool is_in_script = entry.is_absolute() && std::ranges::distance(entry.parent_path()) > 2 &&
                            trainer.source_has(entry.parent_path().native());
  if (!is_named && !is_in_script && !holds_it(".") && std::ranges::none_of(resume.places(), holds_it) &&
      std::ranges::none_of(resume.other_places(), holds_it)) {
    return Placement::nowhere;
  }

  const std::string name = entry.filename();
  const bool is_one_file = std::ranges::count(files, entry) > 0;
  if (is_one_file ? likeness_of_file(name) != Likeness::none || is_tracker(name, trainer)
                  : may_name_checkpoint_folder(name)) {
    return Placement::replacing;
  }
  if (is_named) return Placement::if_free;
  // The hook may have seen a whole state saved under any name, and torch.distributed.checkpoint names no folder.
  static const std::set<fs::path> plain_endings{"", ".bin", ".dat", ".model", ".state", ".tar", ".th", ".torch"};
  const auto is_distcp = [](const fs::path& file) { return file.extension() == ".distcp"; };
  const bool is_state = is_one_file ? saved.whole == true && plain_endings.contains(entry.extension())
                                    : std::ranges::any_of(files, is_distcp);
  return is_state ? Placement::if_free : Placement::nowhere;
}

}  // namespace supervise::supervisor
