#include "supervisor/coordinator/committer.h"

#include <fmt/format.h>

namespace supervise::supervisor {

using namespace std::chrono_literals;

Committer::Committer(Run& run, WriterQueue& writer, Listener listener)
    : schedule(run.options.checkpoint_every, run.now()), run_(run), writer_(writer), listener_(std::move(listener)) {}

void Committer::advance() {
  if (committing_) return;
  if (const SlotTable::Entry* entry = slots.begin_commit()) begin(entry->staged.info, entry->staged.slots);
}

std::vector<Staged> Committer::restorable() const {
  std::vector<Staged> staged = slots.newest_first();
  const auto on_disk = run_.history.newest ? std::optional(run_.history.newest->id) : std::nullopt;
  std::erase_if(staged, [&](const Staged& one) { return one.info.id < std::max(on_disk, committing_); });
  return staged;
}

void Committer::begin(const checkpoint::SnapshotInfo& info, const Files& files) {
  const checkpoint::Retention keep = run_.history.retention(run_.options.keep);
  const Time start = run_.now();
  committing_ = info.id;
  schedule.on_commit_begun(start);
  writer_.push(
      job::Commit{
          info, keep.last, keep.every, {keep.steps.begin(), keep.steps.end()}, {}, {keep.ids.begin(), keep.ids.end()}},
      files, [=, this](const from_writer::Done& done) { end(info, done, run_.now() - start); });
}

void Committer::end(const checkpoint::SnapshotInfo& info, const from_writer::Done& done, Duration took) {
  committing_.reset();
  slots.end_commit(info.id, !done.problem);
  if (!done.problem) {
    schedule.on_committed(took);
    if (!run_.history.newest || run_.history.newest->id != done.committed.id) {
      run_.record(event::Committed{done.committed, done.raw_bytes, done.stored_bytes, took});
    }
    if (std::exchange(last_warning_, std::nullopt)) {
      run_.commands.say(Tone::note, fmt::format("saving works again: step {} is on disk", info.step));
    }
  } else if (done.problem->trouble != Trouble::not_finite && done.problem->trouble != Trouble::ranks_disagree) {
    warn_unsaved(info.step, *done.problem);
  }
  listener_(info, done.problem);
  advance();
}

void Committer::warn_unsaved(std::int64_t step, const Problem& problem) {
  if (last_warning_ && run_.now() - *last_warning_ < 1min) return;
  last_warning_ = run_.now();
  const auto& newest = run_.history.newest;
  run_.commands.say(
      Tone::warning,
      fmt::format("step {} was NOT SAVED{}: {}\n  {}; saving is tried again as training goes on", step,
                  problem.trouble == Trouble::disk_full ? ", the disk is full" : "", problem.text,
                  newest ? fmt::format("the last step on disk is {}", newest->step) : "no step is on disk"));
}

}  // namespace supervise::supervisor
