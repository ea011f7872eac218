#include "supervisor/agent/wrap/resume/set_aside.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "policies/knobs/spelling.h"
#include "supervise/error.h"
#include "supervisor/agent/wrap/files/paths.h"
#include "supervisor/run_dir/journal.h"
#include "supervisor/run_dir/layout.h"

namespace supervise::supervisor {
namespace {

namespace fs = std::filesystem;

/// Each run has folders of its own, since several may save in one place.
fs::path set_aside_folder(const fs::path& folder, std::string_view what, std::string run_id) {
  std::ranges::replace(run_id, '/', '-');
  return folder / ".set-aside" / fmt::format("{}-{}", what, run_id.substr(0, 8));
}

/// Fails, rather than replace an entry of the same name.
std::error_code move_into(const fs::path& entry, const fs::path& folder) {
  std::error_code error;
  const fs::path to = folder / entry.filename();
  if (fs::exists(fs::symlink_status(to, error))) return std::make_error_code(std::errc::file_exists);
  fs::create_directories(folder.empty() ? "." : folder, error);
  if (!error) fs::rename(entry, to, error);
  return error;
}

std::error_code move_into(const Candidate& checkpoint, const fs::path& folder) {
  for (const fs::path& entry : checkpoint.entries()) {
    if (const auto error = move_into(entry, folder)) return error;
  }
  return {};
}

/// Whether a trainer that takes the highest number would prefer it to the chosen one.
bool has_higher_counter(const Candidate& candidate, const std::optional<Candidate>& chosen) {
  return chosen && candidate.series == chosen->series && candidate.counter && chosen->counter &&
         candidate.counter->value > chosen->counter->value;
}

/// A request that describes the previous run in this run directory: the last one that was set aside after it had
/// started its trainer.
std::optional<LaunchRequest> earlier_run(const fs::path& run_dir) {
  // By time first, since a number is used again once the user has deleted its folder.
  std::map<std::pair<FileTime, std::int64_t>, fs::path, std::greater<>> folders;
  std::error_code error;
  for (fs::directory_iterator entry(run_dir / previous_name, error), end; entry != end; entry.increment(error)) {
    const auto number = policies::parse_integer(entry->path().filename().string());
    const auto journal = inspect(entry->path() / journal_name);
    if (number && journal) folders[{journal->modified, *number}] = *entry;
  }
  try {
    for (const auto& [order, folder] : folders) {
      History history = read_journal(folder).history;
      if (!history.started || history.attempt == 0) continue;
      history.saves.orphaned = history.saves.open;
      return LaunchRequest{.saves = std::move(history.saves),
                           .run_dir = folder,
                           .run_id = history.started->run_id,
                           .linked = history.linked.has_value()};
    }
  } catch (const std::exception&) {
    return std::nullopt;  // A run that cannot be read is a reason to start over, so it must not prevent that.
  }
  return std::nullopt;
}

bool is_named_by_command(const Candidate& candidate, const Trainer& trainer) {
  return std::ranges::any_of(trainer.line().arguments(), [&](const std::string& word) {
    std::error_code ignored;
    return fs::equivalent(trainer.locate(value_in(word)), candidate.path, ignored);
  });
}

/// Moves each series that the earlier run wrote to, with its older members, which the trainer would take next.
/// Returns whether there was any.
bool move_earlier_run(const Inventory& earlier, const std::string& run_id, std::vector<std::string>& warnings) {
  const Trainer& trainer = earlier.criteria().trainer;
  std::set<std::string> series;
  for (const Candidate& each : earlier.own()) {
    if (each.is_ours()) series.insert(each.series);
  }
  std::set<fs::path> emptied;
  for (const Candidate& each : earlier.found().candidates) {
    if (!series.contains(each.series)) continue;
    // As in `--init-from out/last.pt`, the new run may be meant to build on it.
    if (!earlier.criteria().resume.resumes_by_default() && is_named_by_command(each, trainer)) continue;
    if (const auto error = move_into(each, set_aside_folder(each.folder(), "run", run_id))) {
      throw Error(
          fmt::format("cannot start over: the trainer would find the earlier run's {}, which cannot be moved: {}",
                      each.path.string(), error.message()),
          "give the trainer another output folder");
    }
    emptied.insert(each.folder());
  }
  for (const fs::path& folder : emptied) {
    for (const auto* preset : trainer.presets()) {
      if (preset->tracker.empty()) continue;
      const fs::path tracker = folder / preset->tracker;
      const auto error = move_into(tracker, set_aside_folder(folder, "run", run_id));
      if (error && error != std::errc::no_such_file_or_directory)
        warnings.push_back(fmt::format("cannot move the earlier run's {}: {}", tracker.string(), error.message()));
    }
    warnings.push_back(
        fmt::format("so that the trainer starts over, the earlier run's checkpoints were moved into {}; move them back "
                    "to carry on from them",
                    set_aside_folder(folder, "run", run_id).string()));
  }
  return !emptied.empty();
}

/// Whether the command or the script names each part of this folder, which is relative to a place that was searched.
bool may_write_in(const Trainer& trainer, const fs::path& folder) {
  return std::ranges::all_of(folder, [&](const fs::path& part) {
    const std::string name = part.string();
    const auto names_it = [&](const std::string& word) { return word.find(name) != std::string::npos; };
    return name == "." || trainer.source_has(name) || std::ranges::any_of(trainer.line().arguments(), names_it);
  });
}

}  // namespace

void hide_for_attempt(const Inventory& inventory, const LaunchRequest& request, std::vector<std::string>& warnings) {
  const Choice& choice = inventory.choice();
  const bool has_knob = inventory.criteria().resume.way() != Resume::Way::unknown;
  // A trainer may know to skip a torn checkpoint, so those stay until a load has failed. HF Trainer would load half of
  // one without a word.
  const bool hides_torn = !inventory.record().rejected.empty() || (has_knob && inventory.criteria().trainer.uses("hf"));
  for (const Candidate& each : inventory.found().candidates) {
    const bool is_torn = each.is_ours() && std::ranges::any_of(choice.passed_over, [&](const Choice::Flaw& flaw) {
                           return flaw.checkpoint.path == each.path;
                         });
    const bool is_foreign = has_knob && !each.is_ours() && has_higher_counter(each, choice.checkpoint);
    if (!inventory.is_rejected(each) && !(is_torn && hides_torn) && !is_foreign) continue;
    const fs::path folder = set_aside_folder(each.folder(), "hidden", request.run_id);
    const auto error = move_into(each, folder);
    if (error && is_foreign) {
      throw Error(fmt::format("the trainer would resume from {}, which is not this run's and cannot be moved: {}",
                              each.path.string(), error.message()),
                  "move it away, and run the command again");
    }
    warnings.push_back(
        error ? fmt::format("cannot move {} out of the trainer's sight: {}", each.path.string(), error.message())
              : fmt::format("the trainer picks its own checkpoint, so {}{} is in {} until this attempt ends",
                            each.path.string(), is_foreign ? ", which is not this run's," : "", folder.string()));
  }
}

void put_back(const LaunchRequest& request) {
  std::set<fs::path> folders;
  for (const SavedCheckpoint& saved : request.saves.own) folders.insert(saved.path.parent_path());
  for (const fs::path& folder : folders) {
    const fs::path hidden = set_aside_folder(folder, "hidden", request.run_id);
    std::error_code error;
    const std::vector<fs::path> entries(fs::directory_iterator(hidden, error), {});
    if (error) continue;
    for (const fs::path& entry : entries) {
      if (move_into(entry, folder) != std::errc::file_exists) continue;
      // What cannot be moved stays hidden, and is tried again after the next attempt.
      std::ignore = move_into(
          entry, set_aside_folder(folder, fmt::format("before-attempt-{}", request.saves.attempt), request.run_id));
    }
    // These fail unless the folder is empty.
    fs::remove(hidden, error);
    fs::remove(hidden.parent_path(), error);
  }
}

void start_over(const Inventory& inventory, const LaunchRequest& request, bool fresh, bool dry,
                std::vector<std::string>& warnings) {
  const Resume& resume = inventory.criteria().resume;
  const std::optional<LaunchRequest> before = dry ? std::nullopt : earlier_run(request.run_dir);
  std::optional<Inventory> its;
  if (before && (before->saves.open || !before->saves.own.empty())) {
    put_back(*before);
    its.emplace(inventory.criteria().trainer, resume, *before, inventory.criteria().ranks);
  }
  const bool may_resume = resume.resumes_by_default() || (fresh && resume.way() == Resume::Way::unknown);
  if (may_resume && its && !its->choice().ambiguous_with && move_earlier_run(*its, before->run_id, warnings)) return;

  std::vector<Candidate> present = resume.way() != Resume::Way::unknown ? inventory.found().candidates
                                   : its                                ? its->own_anywhere()
                                                                        : std::vector<Candidate>{};
  if (resume.way() != Resume::Way::unknown && resume.places_are_guessed() && !resume.resumes_by_default()) {
    // A search of the working directory also finds the folders of other jobs, which this trainer will not touch.
    const std::vector<Candidate> earlier = its ? its->own_anywhere() : std::vector<Candidate>{};
    std::erase_if(present, [&](const Candidate& each) {
      return std::ranges::count(earlier, each.path, &Candidate::path) == 0 &&
             !may_write_in(inventory.criteria().trainer, each.subfolder);
    });
  }
  if (present.empty() || present.front().likeness == Likeness::part || resume.given()) return;
  const std::string path = present.front().path.string();
  if (resume.resumes_by_default() || resume.way() == Resume::Way::unknown) {
    warnings.push_back(
        fmt::format("{} is from before this run, and the trainer may overwrite it or resume from it by itself; to keep "
                    "it and start from zero, move it away or choose another output folder",
                    path));
  } else {
    warnings.push_back(
        fmt::format("{} is from before this run, so no restart will resume from it, and the trainer may overwrite it; "
                    "name it in the command to carry on from it",
                    path));
  }
}

}  // namespace supervise::supervisor
