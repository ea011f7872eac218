#include "supervisor/run_dir/run_directory.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/stat.h>

#include <algorithm>
#include <cctype>
#include <fstream>
#include <span>
#include <system_error>

#include "supervise/error.h"
#include "supervisor/base/descriptor_limit.h"
#include "supervisor/run_dir/own_files.h"

namespace supervise::supervisor {
namespace {

namespace fs = std::filesystem;

constexpr const char* writable_hint = "choose a writable folder with --run-dir";

/// FNV-1a. Later releases must find the same directory, so this can never change.
std::uint64_t stable_hash(const std::vector<std::string>& words) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const std::string& word : words) {
    for (const char c : word + '\0') hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001b3;
  }
  return hash;
}

std::string label(const std::vector<std::string>& command) {
  const auto script = std::ranges::find_if(command, [](const std::string& word) { return word.ends_with(".py"); });
  std::string name = fs::path(script != command.end() ? *script : command.front()).stem().string().substr(0, 40);
  std::ranges::replace_if(name, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return name;
}

Error in_the_way(const fs::path& file) {
  return Error(fmt::format("{} was not written by supervise, which needs that name", file.string()),
               "move it, or give --run-dir a folder of its own");
}

/// Gives a run directory a new journal with this text in one step, by way of its owner's folder.
void install_journal(const fs::path& run_dir, const fs::path& owner_folder, const std::string& text) {
  checkpoint::FileSystem& disk = checkpoint::real_file_system();
  const auto copy = disk.open(owner_folder / journal_name, checkpoint::Access::create);
  copy->write(0, std::as_bytes(std::span(text)));
  copy->sync();
  disk.rename(owner_folder / journal_name, run_dir / journal_name);
  disk.sync_folder(run_dir);
}

}  // namespace

fs::path default_run_dir(const std::vector<std::string>& command) {
  std::vector<std::string> words = command;
  // A requeued job keeps its id, and each task of an array has its own.
  words.push_back(environment("SLURM_JOB_ID").value_or(""));
  return fs::path(".supervise") / fmt::format("{}-{:012x}", label(command), stable_hash(words) >> 16);
}

bool starts_over(const History& history, bool is_default_dir) {
  return is_default_dir && history.ended && history.ended->state == RunState::finished;
}

bool has_owner(const fs::path& run_dir) { return RunLock::is_held(run_dir); }

bool make_private_folder(const fs::path& folder) {
  const fs::path path = (fs::absolute(folder) / "").parent_path();
  fs::create_directories(path.parent_path());
  // The mode is given at once. A later chmod() would clear the setgid bit that the folder inherits in a shared project
  // space, where quotas go by the files' group.
  if (::mkdir(path.c_str(), 0700) == 0) return true;
  const int error = errno;
  if (fs::is_directory(path)) return false;
  throw std::system_error(error == EEXIST ? ENOTDIR : error, std::generic_category());
}

RunDirectory::RunDirectory(const fs::path& path, const std::vector<std::string>& command)
    : command_(command), is_default_(path.empty()), name_(is_default_ ? default_run_dir(command) : path) {
  try {
    create();
    // The lock is looked at last: a supervisor that is starting at the same time signs it before it writes any file.
    if (!RunLock::is_ours(path_)) {
      if (const auto file = foreign_file(path_); file && !RunLock::is_ours(path_)) throw in_the_way(name_ / *file);
    }
    const RunLock& lock = locks_.emplace_back(path_, name_);
    identity_ = lock.identity();
    if (!lock.is_effective())
      notes_.emplace_back("this file system has no locks, so a second supervisor would take the run over");
    file_system_.emplace(owner_folder_.emplace(path_).folder());
    if (owner_folder_->displaced_another()) renew_journal();
  } catch (const std::system_error& error) {
    throw unusable(error);
  }
}

Error RunDirectory::unusable(const std::system_error& error) const {
  if (error.code() == std::errc::too_many_files_open) return out_of_descriptors();
  const auto* with_paths = dynamic_cast<const fs::filesystem_error*>(&error);
  const std::string why = with_paths != nullptr ? error.code().message() : error.what();
  return Error(fmt::format("cannot use the run directory {}: {}", name_, why), writable_hint);
}

void RunDirectory::create() {
  const bool created = make_private_folder(name_);
  path_ = fs::canonical(name_);
  // A folder that holds the user's own files keeps its mode. What we put in it is private all the same.
  struct stat status{};
  if (!created && ::access(path_.c_str(), W_OK) == 0 && fs::is_empty(path_) && ::stat(path_.c_str(), &status) == 0)
    ::chmod(path_.c_str(), (status.st_mode & S_ISGID) | 0700);
  const fs::path gitignore = path_.parent_path() / ".gitignore";
  if (created && is_default_ && !fs::exists(gitignore)) std::ofstream(gitignore) << "*\n";
  if (created) checkpoint::real_file_system().sync_folder(path_.parent_path());
}

void RunDirectory::renew_journal() try {
  // The last owner may still be alive. What it writes through its open journal must go to a file that has no name.
  if (const auto text = read_journal_text(path_)) install_journal(path_, owner_folder(), *text);
} catch (const std::system_error& error) {
  // A full disk must not keep a run from resuming.
  if (!is_disk_full(error.code().value())) throw;
}

std::optional<std::string> RunDirectory::recreate_if_gone() {
  if (!is_gone()) return std::nullopt;
  const std::string text = journal_->text();
  const auto found = read_journal_text(path_);
  if (found && !found->starts_with(text)) throw in_the_way(fs::path(name_) / journal_name);
  make_private_folder(path_);
  // The old lock is kept. Our processes are marked with its identity, so no other supervisor may come to have that.
  locks_.emplace_back(path_, name_);
  owner_folder_->rebuild();
  install_journal(path_, owner_folder(), text);
  journal_->reopen(path_);
  return fmt::format(
      "the run directory {} was deleted or moved, with the logs and checkpoints that were in it; it has "
      "been made again, and the run goes on there",
      name_);
}

void RunDirectory::record(const Event& event) {
  file_system_->check();
  journal_->append(event);
}

void RunDirectory::open(bool fresh, std::vector<Knob> knobs, const Keep& keep, int nodes) try {
  // The journal of a run that must be set aside may be one that cannot be read.
  const bool must_set_aside = fresh || is_partly_set_aside(path_);
  Replay past = must_set_aside ? Replay() : read_journal(path_);
  if (must_set_aside || (!keeps_finished_run_ && starts_over(past.history, is_default_))) {
    if (const auto folder = set_aside(path_))
      notes_.push_back(fmt::format("the earlier run is now in {}", (name_ / *folder).string()));
    past = read_journal(path_);
  }
  history_ = std::move(past.history);
  if (!past.damaged_lines.empty()) {
    notes_.push_back(fmt::format("line {} of {} is damaged, and was passed over", past.damaged_lines[0], journal_name));
  }
  // Snapshots are named by attempt, so a number must not come twice even if the journal has lost lines.
  if (const auto ids = checkpoint::Store(path_).ids(); !ids.empty()) {
    history_.attempt = std::max(history_.attempt, ids.back().attempt);
  }

  const Redactor redactor(command_);
  const event::Started started{.run_id = history_.started ? history_.started->run_id : random_hex(16),
                               .command = redactor.command(command_),
                               .host = host_name(),
                               .knobs = std::move(knobs),
                               .nodes = nodes,
                               .keep = keep};
  if (history_.started && history_.started->command != started.command) {
    notes_.push_back(fmt::format("the command has changed since this run was last started; it was: {}",
                                 fmt::join(history_.started->command, " ")));
  }
  journal_.emplace(path_, past.sound_bytes, redactor);
  journal_->append(started);
  history_.apply(started);
} catch (const std::system_error& error) {
  throw unusable(error);
}

void RunDirectory::reset_knobs() try {
  journal_.emplace(path_, read_journal(path_).sound_bytes, Redactor(command_));
  record(event::Reset{});
} catch (const std::system_error& error) {
  throw Error(fmt::format("cannot write to the journal in {}: {}", name_, error.code().message()));
}

}  // namespace supervise::supervisor
