#include "supervisor/wrap/resume/search.h"

#include <fnmatch.h>
#include <re2/re2.h>
#include <sys/stat.h>

#include <algorithm>
#include <deque>
#include <functional>
#include <set>

#include "policies/knobs/spelling.h"
#include "supervisor/wrap/resume/integrity.h"

namespace supervise::supervisor {
namespace {

namespace fs = std::filesystem;

/// A data set may lie beside the checkpoints, so a search is bounded.
constexpr int deepest = 5;
constexpr int most_entries_in_a_folder = 5'000;
constexpr int most_entries = 50'000;

bool matches(const std::string& name, const RE2& pattern) { return RE2::PartialMatch(name, pattern); }

Likeness likeness_of(const fs::path& path, bool is_folder) {
  static const RE2 unfinished(R"((^|[._-])(tmp|temp|part|partial|lock|done|bak|incomplete)([._-]|$))");
  static const RE2 numbered_folder(
      R"(^((checkpoint|ckpt|chkpt|snapshot|(global_?)?step|epoch|iter(ation)?|state)[a-z_=-]*)?\d+(\.ckpt)?$|\.ckpt$)");
  static const RE2 other_state(
      R"(optim|sched|rng|scaler|cache|dataset|vocab|token|embed|feature|predict|args|config|metric|event)");
  static const RE2 tensors(R"(\.(pt|pth|ckpt|chkpt|pth\.tar|safetensors|pkl|pickle|npz|h5|keras|msgpack)$)");
  static const RE2 plain(R"(^[^.]*(\.\d+)?(\.(json|txt|bin|dat|npy|state|tar))?$)");
  static const RE2 named(R"(checkpoint|ckpt|chkpt|snapshot|(^|[_-])(last|latest|state|step|epoch|iter)([^a-z]|$))");
  static const RE2 numbered_or_checkpoint(R"(\d|ckpt|checkpoint)");
  static const RE2 doubtful(R"(best|(^|[_-])ema([^a-z]|$)|^(latest|checkpoint)$|^latest.*\.txt$)");

  const std::string name = policies::lower_case(path.filename().string());
  if (matches(name, unfinished)) return Likeness::none;
  if (is_folder) return matches(name, numbered_folder) ? Likeness::named : Likeness::none;
  const bool has_tensors = matches(name, tensors);
  const bool is_named = matches(name, named) && (has_tensors || matches(name, plain));
  if ((!has_tensors && !is_named) || matches(name, other_state)) return Likeness::none;
  std::error_code ignored;
  if (matches(name, doubtful) || fs::is_symlink(path, ignored)) return Likeness::doubtful;
  // state.json beside real tensors is only a note on them.
  if (!has_tensors) return matches(name, numbered_or_checkpoint) ? Likeness::tensors : Likeness::doubtful;
  return is_named ? Likeness::named : Likeness::tensors;
}

std::int64_t modified(const fs::path& path) {
  struct stat status{};
  return ::stat(path.c_str(), &status) == 0 ? status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec : 0;
}

void read_number(Candidate& candidate) {
  static const RE2 step(R"((?:(?:step|iter|iteration|update)s?[_=-]?|^checkpoint-)(\d{1,18}))");
  static const RE2 lone(R"(\D*(\d{1,18})\D*)");
  std::string name = policies::lower_case(candidate.path.filename().string());
  if (name.ends_with(".h5")) name.pop_back();
  std::int64_t number = 0;
  candidate.number_is_step = RE2::PartialMatch(name, step, &number);
  if (candidate.number_is_step || RE2::FullMatch(name, lone, &number)) candidate.number = number;
}

bool is_run_directory(const fs::path& folder) {
  std::error_code ignored;
  return fs::exists(folder / "events.jsonl", ignored) && fs::is_directory(folder / "owners", ignored);
}

bool is_skipped(const fs::path& folder, const fs::path& skipped) {
  static const std::set<std::string> names{"wandb", "site-packages", "node_modules", "venv", "__pycache__"};
  // The trainer may save into the run directory itself, beside these.
  static const std::set<std::string> ours{"attempts", "previous", "wrap"};
  std::error_code ignored;
  return names.contains(folder.filename()) || fs::equivalent(folder, skipped, ignored) || is_run_directory(folder) ||
         (ours.contains(folder.filename()) && is_run_directory(folder.parent_path()));
}

/// Breadth first, so that what is cut off is deep.
void walk(const fs::path& root, const fs::path& skipped, const std::function<Likeness(const fs::path&, bool)>& judge,
          std::vector<Candidate>& found) {
  std::deque<std::pair<fs::path, int>> folders{{root, 1}};
  for (int seen = 0; !folders.empty() && seen < most_entries; folders.pop_front()) {
    const auto [folder, depth] = folders.front();
    std::error_code error;
    const int last = seen + most_entries_in_a_folder;
    for (fs::directory_iterator entry(folder, error), end; entry != end && ++seen < last; entry.increment(error)) {
      if (entry->path().filename().string().starts_with('.')) continue;
      const bool is_folder = entry->is_directory(error);
      if (is_folder && is_skipped(entry->path(), skipped)) continue;
      if (const Likeness likeness = judge(entry->path(), is_folder); likeness != Likeness::none) {
        found.push_back(describe_candidate(entry->path()));
        found.back().likeness = likeness;
      } else if (is_folder && depth < deepest && !entry->is_symlink(error)) {
        folders.emplace_back(entry->path(), depth + 1);
      }
    }
  }
}

void search_place(const std::string& place, const fs::path& skipped, std::vector<Candidate>& found) {
  std::error_code ignored;
  if (const auto stars = place.find("/**/"); stars != std::string::npos) {
    const std::string pattern = place.substr(stars + 4);
    const auto judge = [&](const fs::path& path, bool) {
      return fnmatch(pattern.c_str(), path.filename().c_str(), 0) == 0 ? Likeness::named : Likeness::none;
    };
    return walk(place.substr(0, stars), skipped, judge, found);
  }
  if (fs::is_directory(place, ignored)) return walk(place, skipped, likeness_of, found);
  // A folder that exists is meant as it stands, though its name may have brackets in it.
  const fs::path folder = fs::path(place).parent_path();
  const bool literal = !folder.empty() && fs::is_directory(folder, ignored);
  for (const auto& path :
       glob(literal ? escape_for_glob(folder.string()) / fs::path(place).filename() : fs::path(place))) {
    if (place.ends_with('/') && !fs::is_directory(path, ignored)) continue;
    const auto extension = path.extension();
    if (extension != ".tmp" && extension != ".done" && extension != ".partial")
      found.push_back(describe_candidate(path));
  }
}

}  // namespace

Candidate describe_candidate(const fs::path& path) {
  std::error_code error;
  Candidate candidate{.path = path.lexically_normal(), .is_folder = fs::is_directory(path, error)};
  if (!candidate.path.has_filename()) candidate.path = candidate.path.parent_path();
  for (fs::directory_iterator entry(path, error), end; entry != end; entry.increment(error)) {
    candidate.modified = std::max(candidate.modified, modified(entry->path()));
  }
  if (candidate.modified == 0) candidate.modified = modified(path);
  read_number(candidate);
  candidate.family = candidate.path.string();
  std::erase_if(candidate.family, [](char letter) { return letter >= '0' && letter <= '9'; });
  return candidate;
}

std::vector<Candidate> search(const std::vector<std::string>& places, const fs::path& skipped) {
  std::vector<Candidate> found;
  for (const auto& place : places) search_place(place, skipped, found);
  std::set<fs::path> seen;
  std::erase_if(found, [&](const Candidate& candidate) { return !seen.insert(fs::absolute(candidate.path)).second; });
  return found;
}

void rank_candidates(std::vector<Candidate>& candidates) {
  if (candidates.empty()) return;
  const Likeness best = std::ranges::max(candidates, {}, &Candidate::likeness).likeness;
  std::erase_if(candidates, [&](const Candidate& candidate) { return candidate.likeness != best; });
  const bool by_number = std::ranges::all_of(candidates, [&](const Candidate& candidate) {
    return candidate.number && candidate.family == candidates.front().family;
  });
  std::ranges::sort(candidates, std::greater(), [&](const Candidate& candidate) {
    return std::tuple(by_number ? candidate.number : std::nullopt, candidate.modified, candidate.number,
                      candidate.path);
  });
}

}  // namespace supervise::supervisor
