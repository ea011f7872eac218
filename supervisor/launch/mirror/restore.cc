#include "supervisor/launch/mirror/restore.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <set>

#include "checkpoint/store/folder.h"
#include "policies/diagnosis/wording.h"
#include "supervisor/agent/wrap/files/paths.h"
#include "supervisor/agent/wrap/resume/saved_files.h"
#include "supervisor/base/errors.h"
#include "supervisor/base/exit_codes.h"
#include "supervisor/launch/mirror/trainer_checkpoints.h"
#include "supervisor/launch/mirror/transfer.h"
#include "supervisor/run_dir/journal.h"
#include "supervisor/run_dir/own_files.h"

namespace supervise::supervisor::mirror {
namespace {

namespace fs = std::filesystem;

constexpr const char* staging_name = ".supervise-download";
constexpr const char* start_over_hint = "nothing was changed; --fresh starts over, and keeps the mirror's run";

/// A rename cannot leave its disk, so each file or folder is downloaded beside its place.
fs::path staged(const fs::path& entry) { return entry.parent_path() / staging_name / entry.filename(); }

bool is_taken(const fs::path& path) { return fs::exists(fs::symlink_status(path)); }

void set_modified(const fs::path& path, FileTime time) {
  constexpr FileTime second = 1'000'000'000;
  const std::array<timespec, 2> times{{{0, UTIME_OMIT}, {time / second, time % second}}};
  // Where this fails, the checkpoint is still known by its digest.
  ::utimensat(AT_FDCWD, path.c_str(), times.data(), 0);
}

/// The file or folder of the checkpoint that has this file in it.
const fs::path* entry_with(const File& file, const TrainerCheckpoint& one) {
  const auto found =
      std::ranges::find_if(one.entries, [&](const fs::path& each) { return is_within(file.path, each); });
  return found == one.entries.end() ? nullptr : &*found;
}

class Restore {
 public:
  Restore(const Setup& setup, ObjectStore& store, Index index, const Say& say)
      : setup_(setup), store_(store), index_(std::move(index)), say_(say) {}

  Index run(const Listing& listing) {
    list_run_files();
    std::erase_if(index_.trainer_checkpoints, [this](const auto& one) { return has_no_place(one); });
    for (const TrainerCheckpoint& one : index_.trainer_checkpoints) list_trainer_files(one);
    download_all(listing);
    const Replay journal = assemble_journal();
    drop_damaged(journal.history);
    close_journal(journal);
    install();
    return index_;
  }

 private:
  [[nodiscard]] fs::path staged_piece(std::size_t number) const {
    return staged(setup_.run_dir / fmt::format("journal-{}", number));
  }

  static Error out_of_bounds(const fs::path& path, const std::string& hint = start_over_hint) {
    return Error(fmt::format("it holds {}, which is not where this command keeps its checkpoints", path.string()),
                 hint);
  }

  void list_run_files() {
    for (std::size_t i = 0; i < index_.journal.size(); ++i) downloads_[staged_piece(i)] = index_.journal[i];
    for (const File& file : index_.other_files) {
      if (file.path.has_parent_path() || !is_tokenizer_archive(file.path.native())) throw out_of_bounds(file.path);
      downloads_[staged(setup_.run_dir / file.path)] = file;
    }
    for (const Checkpoint& one : index_.checkpoints) {
      for (const File& file : one.files) {
        namespace names = checkpoint::names;
        const std::string name = file.path.filename();
        if (file.path != names::shown(name) || (!names::owner_of_data(name) && name != names::manifest(one.info.id)))
          throw out_of_bounds(file.path);
        downloads_[staged(setup_.run_dir / file.path)] = file;
      }
    }
  }

  /// Throws instead if the run cannot resume without it.
  [[nodiscard]] bool has_no_place(const TrainerCheckpoint& one) const {
    const auto stray = std::ranges::find(one.entries, Placement::nowhere, [&](const fs::path& entry) {
      return placement_of(entry, one, setup_.wrapped);
    });
    if (stray == one.entries.end()) return false;
    const Error error = out_of_bounds(*stray, "if it is, name its folder with --knob resume=FLAG,from=FOLDER");
    if (!index_.linked || index_.checkpoints.empty()) throw Error(error);
    say_(Tone::warning, "one of the trainer's own checkpoints stays in the mirror: " + describe(error));
    return true;
  }

  void list_trainer_files(const TrainerCheckpoint& one) {
    for (const File& file : one.files) {
      if (entry_with(file, one) == nullptr || file.path != normal_path(file.path) ||
          std::ranges::count(file.path.lexically_relative(*entry_with(file, one)), "..") > 0) {
        throw out_of_bounds(file.path);
      }
    }
    for (const fs::path& entry : one.entries) {
      const auto is_in_place = [&](const File& file) {
        return !is_within(file.path, entry) || has_contents(file.path, file, store_.on_progress());
      };
      if (std::ranges::all_of(one.files, is_in_place)) continue;
      if (placement_of(entry, one, setup_.wrapped) == Placement::if_free && is_taken(entry))
        throw Error(fmt::format("{} is in the way of the run's own checkpoint", entry.string()), "move it away");
      missing_entries_.insert(entry);
      for (const File& file : one.files) {
        if (is_within(file.path, entry))
          downloads_[normal_path(staged(entry) / file.path.lexically_relative(entry))] = file;
      }
    }
  }

  void download_all(const Listing& listing) {
    std::uint64_t bytes = 0;
    disk_.make_folder(setup_.run_dir / staging_name);
    if (!index_.checkpoints.empty()) disk_.make_folder(setup_.run_dir / checkpoint::names::shown(""));
    for (const fs::path& entry : missing_entries_) remove_strays(staged(entry));
    for (const auto& [path, file] : downloads_) {
      fs::create_directories(path.parent_path());
      bytes += file.size;
    }
    say_(Tone::note, fmt::format("downloading the run from the mirror {}: {}", setup_.location.shown,
                                 policies::size_in_words(bytes)));
    const std::vector<std::pair<fs::path, File>> all(downloads_.begin(), downloads_.end());
    std::mutex mutex;
    in_parallel(all.size(), [&](std::size_t number) {
      const auto& [path, file] = all[number];
      const bool is_sound = download(store_, listing, file, path);
      if (is_sound && file.modified > 0) set_modified(path, file.modified);
      const std::scoped_lock lock(mutex);
      if (!is_sound) damaged_.insert(file.object);
    });
  }

  /// A restore that was cut short may have left the files of another checkpoint under the same name.
  void remove_strays(const fs::path& entry) const {
    for (const FileInfo& file : files_in(entry)) {
      if (!downloads_.contains(file.path)) disk_.remove(file.path);
    }
  }

  Replay assemble_journal() {
    std::string text;
    for (std::size_t i = 0; i < index_.journal.size(); ++i) {
      if (const std::string& object = index_.journal[i].object; damaged_.contains(object))
        throw Error(fmt::format("a part of its journal, {}, is missing or damaged", object), start_over_hint);
      const std::size_t start = text.size();
      text.resize(start + index_.journal[i].size);
      disk_.open(staged_piece(i), checkpoint::Access::read)
          ->read(0, std::as_writable_bytes(std::span(text)).subspan(start));
    }
    const fs::path path = staged(setup_.run_dir / journal_name);
    disk_.remove(path);
    const auto file = disk_.open(path, checkpoint::Access::create);
    file->write(0, std::as_bytes(std::span(text)));
    file->sync();
    return replay(text);
  }

  void drop_damaged(const History& history) {
    const auto is_damaged = [&](const File& file) { return damaged_.contains(file.object); };
    const auto passes_over = [&](const std::vector<File>& files, const std::string& what) {
      const auto file = std::ranges::find_if(files, is_damaged);
      if (file == files.end()) return false;
      say_(Tone::warning,
           fmt::format("passing over {} in the mirror: {} is missing or damaged there", what, file->path.string()));
      return true;
    };
    const bool had_trainers = index_.best_trainer_checkpoint() != nullptr;
    std::erase_if(index_.other_files, [&](const File& file) { return passes_over({file}, "a tokenizer"); });
    std::erase_if(index_.checkpoints,
                  [&](const Checkpoint& one) { return passes_over(one.files, fmt::format("step {}", one.info.step)); });
    // Weights must not be resumed from without the optimizer that was saved beside them.
    std::set<std::optional<std::int64_t>> incomplete;
    std::erase_if(index_.trainer_checkpoints, [&](const TrainerCheckpoint& one) {
      const bool damaged = passes_over(one.files, one.saved.path.string());
      if (damaged && one.is_part) incomplete.insert(one.counter);
      return damaged;
    });
    std::erase_if(index_.trainer_checkpoints, [&](const auto& one) { return incomplete.contains(one.counter); });

    const bool has_saved = history.linked ? history.newest.has_value() : had_trainers || has_usable_save(history.saves);
    const bool can_resume = history.linked ? !index_.checkpoints.empty() : index_.best_trainer_checkpoint() != nullptr;
    if (has_saved && !can_resume)
      throw Error("the run has saved checkpoints, but none in the mirror is sound", start_over_hint);
  }

  static bool has_usable_save(const SaveRecord& saves) {
    return std::ranges::any_of(saves.progress,
                               [&](const auto& saved) { return std::ranges::count(saves.rejected, saved.path) == 0; });
  }

  /// Adds what the run's last supervisor would have written, had it known that its machine was about to vanish.
  void close_journal(const Replay& replayed) const {
    const History& history = replayed.history;
    Journal journal(setup_.run_dir / staging_name, replayed.sound_bytes, Redactor(setup_.command));
    // File times mean nothing on this machine, so only the journal can say that these checkpoints are the run's.
    Saves saves;
    for (const TrainerCheckpoint& one : index_.trainer_checkpoints) {
      const auto is_its_record = [&](const SavedCheckpoint& saved) {
        return saved.path == one.saved.path && saved.digest == one.saved.digest && saved.doubt.empty();
      };
      if (one.saved.digest.empty() || std::ranges::any_of(history.saves.own, is_its_record)) continue;
      saves.checkpoints.push_back(one.saved);
      if (history.saves.open && &one == index_.best_trainer_checkpoint()) saves.progress = one.saved;
    }
    if (!saves.checkpoints.empty() || (history.saves.open && !history.linked))
      journal.append(event::Saved{.attempt = history.attempt, .saves = saves});
    // An attempt that is left open would be judged as a kill, which may adapt knobs.
    if (!history.ended) {
      journal.append(event::Ended{.state = RunState::stopped,
                                  .exit_code = exit_code::stopped,
                                  .step = index_.step(),
                                  .reason = "the run was taken up from its mirror"});
    }
  }

  void install_entry(const fs::path& entry) const {
    if (is_taken(entry)) {
      const fs::path folder = entry.parent_path() / ".set-aside" / ("before-mirror-" + set_aside_id_);
      fs::create_directories(folder);
      disk_.rename(entry, folder / entry.filename());
      say_(Tone::warning,
           fmt::format("{} differs from the mirror's, and was moved into {}", entry.string(), folder.string()));
    }
    std::set<fs::path> folders;
    for (const FileInfo& file : files_in(staged(entry))) folders.insert(file.path.parent_path());
    for (const fs::path& folder : folders) disk_.sync_folder(folder);
    disk_.rename(staged(entry), entry);
    disk_.sync_folder(parent_of(entry));
  }

  void install() {
    for (const TrainerCheckpoint& one : index_.trainer_checkpoints) {
      for (const fs::path& entry : one.entries) {
        if (missing_entries_.contains(entry) && is_taken(staged(entry))) install_entry(entry);
      }
    }
    if (const auto folder = set_aside(setup_.run_dir))
      say_(Tone::note, fmt::format("the run that was on this disk is now in {}", (setup_.run_dir / *folder).string()));
    std::set<fs::path> files;
    for (const File& file : index_.other_files) files.insert(setup_.run_dir / file.path);
    for (const Checkpoint& one : index_.checkpoints) {
      for (const File& file : one.files) files.insert(setup_.run_dir / file.path);
    }
    for (const fs::path& file : files) disk_.rename(staged(file), file);
    const fs::path checkpoints = setup_.run_dir / checkpoint::names::shown("");
    if (!index_.checkpoints.empty()) disk_.sync_folder(checkpoints);
    disk_.sync_folder(setup_.run_dir);
    disk_.rename(staged(setup_.run_dir / journal_name), setup_.run_dir / journal_name);
    disk_.sync_folder(setup_.run_dir);

    std::error_code ignored;
    for (const fs::path& folder : {setup_.run_dir, checkpoints}) fs::remove_all(folder / staging_name, ignored);
    for (const fs::path& entry : missing_entries_) fs::remove_all(staged(entry).parent_path(), ignored);
  }

  const Setup& setup_;
  ObjectStore& store_;
  Index index_;
  const Say& say_;
  checkpoint::FileSystem& disk_ = checkpoint::real_file_system();
  const std::string set_aside_id_ = random_hex(8);
  std::map<fs::path, File> downloads_;  ///< By where each is staged.
  std::set<fs::path> missing_entries_;  ///< The trainer's files and folders that are not already here.
  std::set<std::string> damaged_;       ///< Objects.
};

}  // namespace

Index restore(const Setup& setup, ObjectStore& store, const Listing& listing, Index index, const Say& say) {
  return Restore(setup, store, std::move(index), say).run(listing);
}

}  // namespace supervise::supervisor::mirror
