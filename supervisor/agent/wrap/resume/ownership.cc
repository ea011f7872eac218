#include "supervisor/agent/wrap/resume/ownership.h"

#include <fmt/format.h>

#include <algorithm>
#include <ctime>
#include <map>
#include <set>

#include "supervisor/agent/wrap/files/paths.h"
#include "supervisor/run_dir/journal.h"
#include "supervisor/run_dir/layout.h"
#include "supervisor/run_dir/run_directory.h"

namespace supervise::supervisor {
namespace {

namespace fs = std::filesystem;

constexpr FileTime second = 1'000'000'000;
/// The kernel stamps files with a clock that is up to one tick behind.
constexpr FileTime clock_tick = second / 100;
/// A file server's clock may be a little behind ours, and some file systems round times down.
constexpr FileTime clock_skew = 2 * second;
/// live.json is written twice a second, and the ranks die with their supervisor.
constexpr FileTime time_to_die = 3 * second;
/// live.json is never synced, so after a power cut it may be as old as the kernel's write-back allows.
constexpr FileTime time_to_write_back = 60 * second;

// These keep a line of the journal short, whatever the trainer writes.
constexpr std::size_t max_foreign = 50;
constexpr std::size_t max_saved = 100;
constexpr int max_saved_per_series = 20;

FileTime modified(const fs::path& file) { return inspect(file).value_or(FileInfo{}).modified; }

FileTime boot_time() {
  timespec up{};
  ::clock_gettime(CLOCK_BOOTTIME, &up);
  return file_time_now() - up.tv_sec * second;
}

const SavedCheckpoint* at_path(const std::vector<SavedCheckpoint>& all, const fs::path& path) {
  const auto found = std::ranges::find(all, path, &SavedCheckpoint::path);
  return found == all.end() ? nullptr : &*found;
}

/// Whether an old checkpoint merely got new file times, as from `touch` or a copy of the project. An unchanged digest
/// is not enough to tell, because a deterministic trainer writes the same bytes again.
bool was_only_touched(const SavedCheckpoint& now, const std::vector<FileInfo>& files, const Window& window,
                      const SaveRecord& record) {
  const bool as_touched = std::ranges::all_of(files, [&](const FileInfo& file) {
    return file.modified <= window.after || (file.times_equal && file.created.value_or(0) <= window.after);
  });
  if (!as_touched && !window.times_lost) return false;
  const std::vector<SavedCheckpoint>& foreign = record.baseline->foreign;
  const SavedCheckpoint* before = at_path(foreign, now.path);
  if (before == nullptr) before = at_path(record.own, now.path);
  if (before != nullptr) return before->digest == now.digest;
  // It may be one of those for which the baseline had no room.
  return foreign.size() == max_foreign && (window.times_lost || (!files.empty() && files.front().created));
}

std::optional<SavedCheckpoint> record_if_written(const Candidate& candidate, const Window& window,
                                                 const SaveRecord& record) {
  const std::vector<FileInfo> files = candidate.files();
  const FileTime began = record.baseline->began;
  SavedCheckpoint saved{.path = candidate.path,
                        .digest = digest_of(files),
                        .modified = candidate.modified,
                        .attempt = record.attempt,
                        .into_attempt = std::chrono::nanoseconds(std::max<FileTime>(candidate.modified - began, 0))};
  if (was_only_touched(saved, files, window, record)) return std::nullopt;

  const SavedCheckpoint* const earlier = at_path(record.own, candidate.path);
  bool has_new_state = files.empty() || !candidate.is_folder;
  for (const FileInfo& file : files) {
    if (candidate.is_folder && names_report(file.path.filename().string())) continue;
    has_new_state |= file.modified > window.after;
    // A trainer may link or copy an old file, such as its config, into each checkpoint.
    const bool is_old = file.changed <= window.after && !is_link(file.path);
    const bool was_ours = earlier != nullptr && earlier->doubt.empty() && file.modified <= earlier->modified;
    if (is_old && !was_ours) saved.doubt = fmt::format("this run did not write its {}", file.path.filename().string());
  }
  if (window.until && candidate.modified > *window.until)
    saved.doubt = "it was written after this run's supervisor had been killed";
  return has_new_state ? std::optional(saved) : std::nullopt;
}

bool is_unchanged(const Candidate& candidate, const SavedCheckpoint& saved) {
  if (candidate.modified == saved.modified && candidate.path == saved.path) return true;
  std::vector<FileInfo> files = candidate.files();
  if (digest_of(files) == saved.digest) return true;
  // Something may have been added to a folder since, such as the results of an evaluation.
  std::erase_if(files, [&](const FileInfo& file) { return file.modified > saved.modified; });
  return digest_of(files) == saved.digest;
}

}  // namespace

Baseline take_baseline(const Found& found, const SaveRecord& record, FileTime began) {
  Baseline baseline{.began = began, .newest = began - (found.timed_out ? clock_tick : clock_skew)};
  for (const SavedCheckpoint& saved : record.own) baseline.newest = std::max(baseline.newest, saved.modified);
  for (const Candidate& candidate : found.candidates) {
    baseline.newest = std::max(baseline.newest, candidate.modified);
    if (candidate.is_ours() || baseline.foreign.size() == max_foreign) continue;
    baseline.foreign.push_back(
        {.path = candidate.path, .digest = digest_of(candidate.files()), .modified = candidate.modified});
  }
  return baseline;
}

Window window_of(const SaveRecord& record, const fs::path& run_dir) {
  const Baseline& baseline = *record.baseline;
  if (!record.orphaned) return {.after = baseline.newest};
  const FileTime last_alive = std::max(modified(run_dir / live_name), baseline.began);
  return {.after = baseline.newest,
          .until = last_alive + (boot_time() > last_alive ? time_to_write_back : time_to_die),
          // The lock file was written before the attempt began. If it seems newer, a copy has reset the files' times.
          .times_lost = modified(run_dir / lock_name) > baseline.began};
}

std::optional<fs::path> other_run_alive_at(FileTime time, const fs::path& run_dir) {
  if (!is_within(fs::absolute(run_dir), fs::current_path())) return std::nullopt;
  std::error_code ignored;
  for (const fs::path& other : fs::directory_iterator(parent_of(run_dir), ignored)) {
    const auto journal = inspect(other / journal_name);
    if (!journal || is_same_file(other, run_dir) || journal->created.value_or(0) > time) continue;
    if (std::max(journal->modified, modified(other / live_name)) > time || has_owner(other)) return other;
  }
  return std::nullopt;
}

Window without_baseline(Window window, const SaveRecord& record) {
  window.after = std::max(window.after, record.baseline->began - clock_tick);
  return window;
}

std::vector<SavedCheckpoint> written_in(const Window& window, std::vector<Candidate> candidates,
                                        const SaveRecord& record) {
  std::erase_if(candidates, [&](const Candidate& candidate) { return candidate.modified <= window.after; });
  sort_best_first(candidates);
  std::vector<SavedCheckpoint> written;
  std::map<std::string, int> counts;
  for (const Candidate& candidate : candidates) {
    if (written.size() == max_saved || counts[candidate.series] == max_saved_per_series) continue;
    if (auto saved = record_if_written(candidate, window, record)) {
      written.push_back(std::move(*saved));
      ++counts[candidate.series];
    }
  }
  return written;
}

void mark_own(std::vector<Candidate>& candidates, const std::vector<SavedCheckpoint>& own) {
  std::set<fs::path> folders;
  for (const Candidate& candidate : candidates) folders.insert(candidate.folder());
  std::map<fs::path, const SavedCheckpoint*> by_path;
  // A command that gives absolute paths gives others once the project has moved.
  std::multimap<fs::path, const SavedCheckpoint*> moved_by_name;
  for (const SavedCheckpoint& saved : own) {
    by_path[saved.path] = &saved;
    if (!folders.contains(saved.path.parent_path())) moved_by_name.emplace(saved.path.filename(), &saved);
  }
  for (Candidate& candidate : candidates) {
    if (const auto found = by_path.find(candidate.path); found != by_path.end()) {
      candidate.saved = *found->second;
      if (!is_unchanged(candidate, *candidate.saved)) candidate.saved->doubt = "it has changed since this run wrote it";
    }
    for (auto [moved, end] = moved_by_name.equal_range(candidate.path.filename()); moved != end; ++moved) {
      if (!candidate.saved && is_unchanged(candidate, *moved->second)) candidate.saved = *moved->second;
    }
  }
}

}  // namespace supervise::supervisor
