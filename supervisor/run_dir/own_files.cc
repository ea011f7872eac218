#include "supervisor/run_dir/own_files.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <set>

#include "checkpoint/store/folder.h"
#include "supervisor/base/numbers.h"
#include "supervisor/run_dir/journal.h"
#include "supervisor/run_dir/layout.h"
#include "supervisor/run_dir/mirror_status.h"

namespace supervise::supervisor {
namespace {

namespace fs = std::filesystem;

/// Marks a folder in previous/ while a run is being moved into it.
constexpr const char* moving_marker = ".supervise-moving";

/// Empty if there is no such folder.
std::vector<std::string> names_in(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, absent))
    names.push_back(entry.path().filename());
  return names;
}

/// The rank whose log or error file this is.
std::optional<int> rank_of(std::string_view name) {
  constexpr std::string_view prefix = "rank-";
  const std::size_t dot = name.find('.');
  if (!name.starts_with(prefix) || dot == name.npos) return std::nullopt;
  const std::string_view ending = name.substr(dot);
  if (ending != ".log" && ending != ".log.1" && ending != ".error.json") return std::nullopt;
  return parse_integer<int>(name.substr(prefix.size(), dot - prefix.size()));
}

void add_checkpoint_files(const fs::path& run_dir, std::vector<fs::path>& files) {
  const fs::path folder = checkpoints_name;
  for (const auto& [id, entry] : checkpoint::Folder(run_dir, checkpoint::real_file_system()).list()) {
    for (const std::string& name : entry.data) files.push_back(folder / name);
    for (const std::string& name : entry.markers) files.push_back(folder / name);
    if (entry.manifest) files.push_back(folder / checkpoint::names::manifest(id));
  }
}

void add_attempt_files(const fs::path& run_dir, std::vector<fs::path>& files) {
  for (const std::string& attempt : names_in(run_dir / attempts_name)) {
    if (!parse_integer<std::int64_t>(attempt) || attempt.starts_with('0')) continue;
    const fs::path folder = fs::path(attempts_name) / attempt;
    for (const std::string& name : names_in(run_dir / folder)) {
      if (name == samples_name || name == log_tail_name || name == kept_name || rank_of(name))
        files.push_back(folder / name);
    }
  }
}

bool starts_like_a_journal(const fs::path& file) {
  std::ifstream in(file);
  std::string line;
  std::getline(in, line);
  const auto started = replay(line + '\n').history.started;
  return started && !started->run_id.empty() && !started->command.empty();
}

std::optional<fs::path> marked_folder(const fs::path& run_dir) {
  for (const std::string& name : names_in(run_dir / previous_name)) {
    fs::path folder = fs::path(previous_name) / name;
    if (std::error_code unreadable; fs::exists(run_dir / folder / moving_marker, unreadable)) return folder;
  }
  return std::nullopt;
}

fs::path make_marked_folder(const fs::path& run_dir) {
  checkpoint::FileSystem& disk = checkpoint::real_file_system();
  disk.make_folder(run_dir / previous_name);
  fs::path folder;
  for (int number = 1; folder.empty() || fs::exists(fs::symlink_status(run_dir / folder)); ++number)
    folder = fs::path(previous_name) / std::to_string(number);
  disk.make_folder(run_dir / folder);
  disk.open(run_dir / folder / moving_marker, checkpoint::Access::create);
  for (const fs::path& changed : {run_dir / folder, run_dir / previous_name, run_dir}) disk.sync_folder(changed);
  return folder;
}

dev_t device_of(const fs::path& path) {
  struct stat status{};
  checked(::stat(path.c_str(), &status), "inspect " + path.string());
  return status.st_dev;
}

/// Makes `to`, into which the files of `from` can be renamed. A rename cannot leave its disk, so where `from` is a link
/// or a mount to another one, `to` is a link to a new folder inside it.
void make_destination(const fs::path& from, const fs::path& to) {
  checkpoint::FileSystem& disk = checkpoint::real_file_system();
  if (fs::exists(to)) return;
  if (device_of(from) == device_of(to.parent_path())) return disk.make_folder(to);
  const fs::path inside = fs::canonical(from) / ("previous-" + random_hex(8));
  disk.make_folder(inside);
  fs::create_directory_symlink(inside, to);
}

}  // namespace

bool is_tokenizer_archive(std::string_view name) {
  return name.starts_with("supervise-tokenizer-") && name.ends_with(".zip");
}

std::vector<fs::path> run_files(const fs::path& run_dir) {
  std::vector<fs::path> files;
  add_checkpoint_files(run_dir, files);
  add_attempt_files(run_dir, files);
  for (const std::string& name : names_in(run_dir)) {
    if (is_tokenizer_archive(name) || name == mirror_status_name) files.emplace_back(name);
  }
  if (has_our_live(run_dir)) files.emplace_back(live_name);
  if (fs::exists(run_dir / journal_name)) files.emplace_back(journal_name);
  return files;
}

std::optional<fs::path> foreign_file(const fs::path& run_dir) {
  std::vector<fs::path> files = run_files(run_dir);
  if (starts_like_a_journal(run_dir / journal_name)) return std::nullopt;
  if (std::error_code absent; fs::file_size(run_dir / journal_name, absent) > 0 && !absent) return journal_name;
  // A run may have lost its journal.
  if (std::ranges::any_of(files, [](const fs::path& file) { return file.extension() == ".manifest"; }))
    return std::nullopt;
  // A node that shared no disk with node 0 has left the logs of its own ranks, and nothing else.
  std::erase_if(files, [](const fs::path& file) {
    return !file.has_parent_path() || rank_of(file.filename().native()).value_or(0) > 0;
  });
  // The edited copies of a trainer's files.
  for (const std::string& name : names_in(run_dir / wrap_name)) {
    if (name.starts_with(wrap_attempt_prefix)) files.push_back(fs::path(wrap_name) / name);
  }
  return files.empty() ? std::nullopt : std::optional(files.front());
}

bool is_partly_set_aside(const fs::path& run_dir) { return marked_folder(run_dir).has_value(); }

std::optional<fs::path> set_aside(const fs::path& run_dir) {
  const std::vector<fs::path> files = run_files(run_dir);
  std::optional<fs::path> folder = marked_folder(run_dir);
  if (!folder && files.empty()) return std::nullopt;
  if (!folder) folder = make_marked_folder(run_dir);

  checkpoint::FileSystem& disk = checkpoint::real_file_system();
  const fs::path target = run_dir / *folder;
  std::set<fs::path> levels{fs::path()};
  for (const fs::path& file : files) {
    fs::path level;
    for (const fs::path& part : file.parent_path()) {
      level /= part;
      if (levels.insert(level).second) make_destination(run_dir / level, target / level);
    }
    disk.rename(run_dir / file, target / file);
  }
  for (const fs::path& level : levels) {
    disk.sync_folder(target / level);
    disk.sync_folder(run_dir / level);
  }
  // This fails, as it should, where the user has files of their own.
  for (const fs::path& level : levels) {
    if (level.parent_path() == attempts_name) ::rmdir((run_dir / level).c_str());
  }
  disk.remove(target / moving_marker);
  disk.sync_folder(target);
  return folder;
}

}  // namespace supervise::supervisor
