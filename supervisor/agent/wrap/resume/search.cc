#include "supervisor/agent/wrap/resume/search.h"

#include <fnmatch.h>

#include <algorithm>
#include <limits>
#include <map>
#include <queue>
#include <set>

#include "supervisor/agent/wrap/files/paths.h"
#include "supervisor/agent/wrap/resume/integrity.h"
#include "supervisor/base/system.h"
#include "supervisor/run_dir/layout.h"

namespace supervise::supervisor {
namespace {

namespace fs = std::filesystem;

/// On a busy machine, time may run out before any work has been done.
constexpr int min_entries_searched = 2'000;
constexpr std::size_t max_entries_sampled = 200;

bool is_run_directory(const fs::path& folder) {
  return path_exists(folder / journal_name) && is_folder(folder / owners_name);
}

bool is_skipped(const fs::path& folder, const fs::path& skipped) {
  static const std::set<std::string> names{"wandb", "site-packages", "node_modules", "venv", "__pycache__"};
  // The trainer may save into the run directory itself, beside these.
  static const std::set<std::string> ours{attempts_name, previous_name, wrap_name};
  return names.contains(folder.filename()) || is_same_file(folder, skipped) || is_run_directory(folder) ||
         (ours.contains(folder.filename()) && is_run_directory(folder.parent_path()));
}

/// On a cluster, `checkpoints` is often a link to a scratch disk. Other links lead to data, or to what is found anyway.
bool is_link_to_output(const fs::path& link) {
  static const std::set<std::string> names{"checkpoints", "ckpt",    "ckpts",   "logs", "out",
                                           "output",      "outputs", "results", "runs", "saves"};
  std::error_code ignored;
  const fs::path target = fs::relative(link, link.parent_path().empty() ? "." : link.parent_path(), ignored);
  return names.contains(link.filename()) && target.native().starts_with("../");
}

Likeness likeness_of(const fs::path& path, bool is_directory) {
  const std::string name = path.filename().string();
  if (!is_directory) return likeness_of_file(name);
  if (!may_name_checkpoint_folder(name)) return Likeness::none;
  std::vector<std::string> entries;
  std::error_code error;
  for (fs::directory_iterator entry(path, error), end; entry != end && entries.size() < max_entries_sampled;
       entry.increment(error)) {
    entries.push_back(entry->path().filename().string());
  }
  return likeness_of_folder(name, entries);
}

Candidate describe_candidate(const fs::path& path) {
  Candidate candidate{.path = normal_path(path), .is_folder = is_folder(path)};
  for (const FileInfo& file : candidate.files()) {
    candidate.modified = std::max(candidate.modified, file.modified);
    candidate.size += file.size;
  }
  if (candidate.modified == 0) candidate.modified = inspect(path).value_or(FileInfo{}).modified;
  candidate.counter = counter_in(candidate.path.filename().string());
  candidate.series = (candidate.folder() / name_template(candidate.path.filename())).string();
  return candidate;
}

/// Makes one candidate of files whose names differ only in a rank.
void join_shards(std::vector<Candidate>& candidates) {
  std::ranges::sort(candidates, {}, &Candidate::path);
  std::vector<Candidate> joined;
  std::map<fs::path, std::size_t> first_shards;
  for (Candidate& candidate : candidates) {
    if (const auto name = candidate.is_folder ? std::nullopt : without_rank(candidate.path.filename().string())) {
      const auto [first, is_first] = first_shards.emplace(candidate.folder() / *name, joined.size());
      if (!is_first) {
        Candidate& whole = joined[first->second];
        whole.shards.push_back(candidate.path);
        whole.modified = std::max(whole.modified, candidate.modified);
        whole.size += candidate.size;
        continue;
      }
    }
    joined.push_back(std::move(candidate));
  }
  candidates = std::move(joined);
}

class Search {
 public:
  explicit Search(const SearchOptions& options) : skipped_(options.skipped), deadline_(Clock::now() + options.time) {
    for (const SavedCheckpoint& saved : options.known) {
      fs::path folder = saved.path.parent_path();
      while (known_folders_.insert(folder.empty() ? "." : folder).second) folder = folder.parent_path();
    }
  }

  void add_place(const std::string& place) {
    if (const auto stars = place.find("/**/"); stars != std::string::npos)
      return walk(place.substr(0, stars), place.substr(stars + 4));
    if (is_folder(place)) return walk(place, "");
    // A folder that exists is meant as it stands, though its name may have brackets in it.
    const fs::path folder = fs::path(place).parent_path();
    const bool literal = !folder.empty() && is_folder(folder);
    for (const auto& path :
         glob(literal ? escape_for_glob(folder.string()) / fs::path(place).filename() : fs::path(place))) {
      if (place.ends_with('/') && !is_folder(path)) continue;
      const auto extension = path.extension();
      if (extension != ".tmp" && extension != ".done" && extension != ".partial") add(path, Likeness::named, {});
    }
  }

  Found finish() {
    join_shards(found_.candidates);
    return std::move(found_);
  }

 private:
  void add(const fs::path& path, Likeness likeness, const fs::path& subfolder) {
    if (!seen_.insert(fs::absolute(path).lexically_normal()).second) return;
    Candidate& candidate = found_.candidates.emplace_back(describe_candidate(path));
    candidate.likeness = likeness;
    candidate.subfolder = subfolder;
  }

  bool out_of_time() {
    found_.timed_out |= ++entries_ > min_entries_searched && Clock::now() > deadline_;
    return found_.timed_out;
  }

  /// With no pattern, names are judged by how much they look like a checkpoint's.
  void walk(const fs::path& root, const std::string& pattern) {
    constexpr FileTime first = std::numeric_limits<FileTime>::max();
    std::priority_queue<std::pair<FileTime, fs::path>> subfolders;
    for (subfolders.emplace(first, fs::path()); !subfolders.empty();) {
      const fs::path subfolder = subfolders.top().second;
      subfolders.pop();
      const fs::path folder = normal_path(root / subfolder);
      const bool is_known = known_folders_.contains(folder);
      if (!is_known && out_of_time()) continue;
      std::error_code error;
      for (fs::directory_iterator entry(folder, error), end; entry != end && (is_known || !out_of_time());
           entry.increment(error)) {
        const fs::path& path = entry->path();
        if (path.filename().string().starts_with('.') || names_mirror_object(path.filename())) continue;
        const bool is_directory = entry->is_directory(error);
        if (is_directory && is_skipped(path, skipped_)) continue;
        if (pattern.empty() ? visit(*entry, is_directory, subfolder) : visit(path, pattern, subfolder)) continue;
        if (!is_directory || (entry->is_symlink(error) && !(subfolder.empty() && is_link_to_output(path)))) continue;
        subfolders.emplace(inspect(path).value_or(FileInfo{}).modified, subfolder / path.filename());
      }
    }
  }

  /// Both return whether it is a candidate.
  bool visit(const fs::path& path, const std::string& pattern, const fs::path& subfolder) {
    const bool matches = fnmatch(pattern.c_str(), path.filename().c_str(), 0) == 0;
    if (matches) add(path, Likeness::named, subfolder);
    return matches;
  }

  bool visit(const fs::directory_entry& entry, bool is_directory, const fs::path& subfolder) {
    // torch.distributed.checkpoint writes a folder, whatever its name.
    if (entry.path().native().ends_with(".distcp")) {
      add(entry.path().parent_path(), Likeness::named, subfolder.parent_path());
      return true;
    }
    Likeness likeness = likeness_of(entry.path(), is_directory);
    if (likeness == Likeness::none) return false;
    std::error_code ignored;
    if (entry.is_symlink(ignored)) likeness = std::min(likeness, Likeness::doubtful);
    if (names_side_folder(subfolder.filename().string()))
      likeness = likeness == Likeness::tensors ? Likeness::part : std::min(likeness, Likeness::doubtful);
    add(entry.path(), likeness, subfolder);
    return true;
  }

  fs::path skipped_;
  Clock::time_point deadline_;
  std::set<fs::path> known_folders_;
  std::set<fs::path> seen_;
  std::int64_t entries_ = 0;
  Found found_;
};

/// `model_200.pt` beside `ckpt_200.pt` is usually only the weights, so it ranks lower. But if such a series is about as
/// large, and has been saved twice since the better-named one last was, it is the trainer's real checkpoint and gets
/// the same rank.
void promote_live_series(std::map<std::string, std::vector<Candidate>>& all_series) {
  const Candidate* named = nullptr;
  for (const auto& [name, series] : all_series) {
    const Candidate& newest = series.front();
    if (newest.likeness == Likeness::named && (named == nullptr || newest.written() > named->written()))
      named = &newest;
  }
  for (auto& [name, series] : all_series) {
    if (named == nullptr || series.size() < 2 || series[1].likeness != Likeness::tensors) continue;
    if (series[1].written() <= named->written() || series[1].size < named->size / 4 * 3) continue;
    for (Candidate& member : series) member.likeness = Likeness::named;
  }
}

}  // namespace

std::vector<fs::path> Candidate::entries() const {
  std::vector<fs::path> all{path};
  all.insert(all.end(), shards.begin(), shards.end());
  return all;
}

std::vector<FileInfo> Candidate::files() const {
  std::vector<FileInfo> all;
  for (const fs::path& entry : entries()) std::ranges::move(files_in(entry), std::back_inserter(all));
  return all;
}

Found search(const std::vector<std::string>& places, const SearchOptions& options) {
  Search search(options);
  for (const auto& place : places) search.add_place(place);
  return search.finish();
}

void sort_best_first(std::vector<Candidate>& candidates) {
  std::map<std::string, std::vector<Candidate>> all_series;
  for (Candidate& candidate : candidates) all_series[candidate.series].push_back(std::move(candidate));
  for (auto& [name, series] : all_series) {
    const bool counted = std::ranges::all_of(series, [](const Candidate& each) { return each.counter.has_value(); });
    std::ranges::sort(series, std::greater(), [&](const Candidate& each) {
      return std::tuple(counted ? each.counter->value : 0, each.written(), std::string_view(each.path.native()));
    });
    const Likeness best = std::ranges::max_element(series, {}, &Candidate::likeness)->likeness;
    for (Candidate& member : series) member.likeness = best;
  }
  promote_live_series(all_series);

  // Series are merged by time, but each must stay in the order of its counter. So a member counts as no newer than the
  // one ahead of it.
  std::vector<std::pair<std::pair<Likeness, FileTime>, Candidate*>> ranked;
  for (auto& [name, series] : all_series) {
    FileTime time = std::numeric_limits<FileTime>::max();
    for (Candidate& member : series) {
      time = std::min(time, member.written());
      ranked.push_back({{member.likeness, time}, &member});
    }
  }
  std::ranges::stable_sort(ranked, std::greater(), [](const auto& entry) { return entry.first; });
  candidates.clear();
  for (const auto& entry : ranked) candidates.push_back(std::move(*entry.second));
}

}  // namespace supervise::supervisor
