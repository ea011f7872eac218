#include "supervisor/agent/wrap/resume/inventory.h"

#include <algorithm>
#include <set>

#include "supervisor/agent/wrap/files/paths.h"
#include "supervisor/agent/wrap/resume/old_run.h"
#include "supervisor/agent/wrap/resume/ownership.h"

namespace supervise::supervisor {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

// How long a search may take. The first delays the start of training, and the others a restart.
constexpr auto time_at_first_start = 300ms;
constexpr auto time_in_named_places = 60s;
constexpr auto time_in_guessed_places = 5s;
constexpr auto time_in_other_places = 1s;

}  // namespace

Inventory::Inventory(const Trainer& trainer, const Resume& resume, const LaunchRequest& request, std::int64_t ranks,
                     bool to_resume, ObservedSaves observed)
    : request_(request),
      observed_(std::move(observed)),
      record_(request.saves),
      criteria_{trainer, resume, record_.rejected, ranks, to_resume} {
  // A linked trainer with no resume knob resumes only from its Worker's snapshots, so there is nothing to search for.
  if (request.linked && resume.way() == Resume::Way::unknown) return;
  const std::chrono::milliseconds time = record_.attempt == 0          ? time_at_first_start
                                         : resume.places_are_guessed() ? time_in_guessed_places
                                                                       : time_in_named_places;
  std::vector<std::string> places = resume.places();
  if (resume.spec().from.empty())
    std::ranges::move(observed_places(observed_, record_.own), std::back_inserter(places));
  found_ = search(places, {.skipped = request.run_dir, .time = time, .known = record_.own});
  if (auto written = record_.open ? find_written() : std::nullopt) {
    apply_observed(observed_, *written);
    unrecorded_ = Saves{.checkpoints = std::move(*written)};
    record_.add(*unrecorded_);
  }
  mark_own(found_.candidates, record_.own);
  if (resume.spec().from.empty()) rank_by_contents(found_.candidates);
  sort_best_first(found_.candidates);
  own_ = own_checkpoints(found_.candidates, resume);
  choice_ = choose(own_, criteria_);

  const bool is_new = unrecorded_ && choice_.checkpoint && choice_.checkpoint->saved->attempt == record_.attempt;
  if (is_new && newest()->order > std::ssize(record_.progress)) {
    unrecorded_->progress = choice_.checkpoint->saved;
    record_.progress.push_back(*unrecorded_->progress);
  }
}

std::optional<std::vector<SavedCheckpoint>> Inventory::find_written() const {
  if (!record_.baseline) return adopt_from_old_run(request_.run_dir, found_.candidates, record_);
  const Window window = window_of(record_, request_.run_dir);
  auto written = written_in(window, found_.candidates, record_);
  if (request_.linked) return written.empty() ? std::nullopt : std::optional(written);

  // Once the trainer has been seen to save in its places, what appears elsewhere is someone else's.
  const bool saves_there = std::ranges::any_of(found_.candidates, [&](const Candidate& candidate) {
    const auto has_it = [&](const auto& all) {
      return std::ranges::count(all, candidate.path, &SavedCheckpoint::path);
    };
    return candidate.likeness > Likeness::doubtful && has_it(written) + has_it(record_.own) > 0;
  });
  if (saves_there) return written;
  Found others = search(criteria_.resume.other_places(),
                        {.skipped = request_.run_dir, .time = time_in_other_places, .known = record_.own});
  for (SavedCheckpoint& saved : written_in(without_baseline(window, record_), std::move(others.candidates), record_)) {
    if (std::ranges::count(written, saved.path, &SavedCheckpoint::path) == 0) written.push_back(std::move(saved));
  }
  return written;
}

std::vector<Candidate> Inventory::own_anywhere() const {
  std::vector<Candidate> all = found_.candidates;
  std::set<fs::path> paths;
  for (const Candidate& candidate : all) paths.insert(candidate.path);
  std::set<std::string> folders;
  for (const SavedCheckpoint& saved : record_.own) {
    if (!paths.contains(saved.path) && inspect(saved.path)) folders.insert(parent_of(saved.path));
  }
  // With a time limit of zero, the search goes little further than the folders that it already knows.
  Found more =
      search({folders.begin(), folders.end()}, {.skipped = request_.run_dir, .time = {}, .known = record_.own});
  for (Candidate& candidate : more.candidates) {
    if (!paths.contains(candidate.path)) all.push_back(std::move(candidate));
  }
  mark_own(all, record_.own);
  std::erase_if(all, [](const Candidate& candidate) { return !candidate.saved; });
  sort_best_first(all);
  return all;
}

std::optional<OwnCheckpoint> Inventory::newest() const {
  if (!choice_.checkpoint) return std::nullopt;
  const Candidate& chosen = *choice_.checkpoint;
  return OwnCheckpoint{.path = chosen.path,
                       .step = chosen.step(),
                       .order = order_of(chosen, record_.progress, criteria_.resume.way() == Resume::Way::unknown)};
}

bool Inventory::is_rejected(const Candidate& candidate) const {
  return candidate.saved && std::ranges::count(record_.rejected, candidate.saved->path) > 0;
}

Baseline Inventory::baseline() const { return take_baseline(found_, record_, began_); }

}  // namespace supervise::supervisor
