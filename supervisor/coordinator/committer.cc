#include "supervisor/coordinator/committer.h"

#include <fmt/format.h>

namespace supervise::supervisor {

using namespace std::chrono_literals;

void Committer::start_next() {
  const Staged* staged = commit_ ? nullptr : table.begin_commit();
  if (staged == nullptr) return;
  std::set<int> nodes;
  for (const auto& [node, bytes] : staged->bytes_by_node) nodes.insert(node);
  begin(staged->info, std::move(nodes));
}

std::vector<const Staged*> Committer::restorable() const {
  std::vector<const Staged*> staged = table.newest_first();
  const auto on_disk = run_.history.newest ? std::optional(run_.history.newest->id) : std::nullopt;
  std::erase_if(staged, [&](const Staged* one) { return one->info.id < std::max(on_disk, committing()); });
  return staged;
}

void Committer::begin(const checkpoint::SnapshotInfo& info, std::set<int> nodes_with_slots) {
  const checkpoint::Retention keep = run_.history.retention(run_.options.keep);
  schedule.on_commit_begun(run_.now);
  const job::Commit job{.snapshot = info,
                        .keep_last = std::min(keep.last, max_keep_last.value_or(keep.last)),
                        .keep_every = keep.every,
                        .keep_steps = {keep.steps.begin(), keep.steps.end()},
                        .keep_ids = {keep.ids.begin(), keep.ids.end()}};
  commit_ = {info, run_.now, writers.push(job, std::move(nodes_with_slots))};
}

std::optional<Committer::Outcome> Committer::collect() {
  if (!commit_ || !*commit_->result) return std::nullopt;
  const Commit commit = *std::exchange(commit_, std::nullopt);
  const from_writer::Done& done = **commit.result;
  if (done.disk) disk = done.disk;
  table.end_commit(commit.info.id, !done.problem);
  if (!done.problem) {
    const Duration took = run_.now - commit.start;
    schedule.on_committed(took);
    // A run that has been detached for good has no more use for it.
    if (!run_.history.detached && (!run_.history.newest || run_.history.newest->id != done.committed.id))
      run_.record(event::Committed{done.committed, done.raw_bytes, done.stored_bytes, took});
    if (std::exchange(last_warning_, std::nullopt))
      run_.say(Tone::note, fmt::format("saving works again: step {} is on disk", commit.info.step));
  } else if (done.problem->trouble != Trouble::not_finite && done.problem->trouble != Trouble::ranks_disagree) {
    warn_unsaved(commit.info.step, *done.problem);
  }
  return Outcome{commit.info, done.problem};
}

void Committer::warn_unsaved(std::int64_t step, const Problem& problem) {
  if (last_warning_ && run_.now - *last_warning_ < 1min) return;
  last_warning_ = run_.now;
  const auto& newest = run_.history.newest;
  run_.say(Tone::warning,
           fmt::format("step {} was NOT SAVED{}: {}\n  {}; saving is tried again as training goes on", step,
                       problem.trouble == Trouble::disk_full ? ", the disk is full" : "", problem.text,
                       newest ? fmt::format("the last step on disk is {}", newest->step) : "no step is on disk"));
}

}  // namespace supervise::supervisor
