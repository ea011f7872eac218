#include "supervisor/loop/restorer.h"

#include <fmt/format.h>

#include "supervisor/run_dir/restore_errors.h"

namespace supervise::supervisor {

Restorer::Restorer(Run& run, Committer& committer, WriterQueue& writer, int ranks,
                   std::function<void(const Error&)> fail)
    : run_(run), committer_(committer), writer_(writer), ranks_(ranks), fail_(std::move(fail)) {}

void Restorer::on_ready(int rank) {
  if (!ready_.insert(rank).second || std::cmp_less(ready_.size(), ranks_)) return;
  const std::vector<Staged> staged = committer_.restorable();
  if (staged.empty()) return list_checkpoints();
  load(staged.front().info.id, staged.front().slots);
}

void Restorer::load(checkpoint::SnapshotId id, const Files& slots) {
  loading_ = id;
  from_memory_ = !slots.empty();
  answered_.clear();
  problem_.reset();
  run_.broadcast(ranks_, to_rank::Load{id}, slots);
}

void Restorer::on_loaded(int rank, const from_rank::Loaded& loaded) {
  if (!loading_ || !answered_.insert(rank).second) return;
  // Only damage lets an older checkpoint be tried, so any other problem outweighs it.
  if (loaded.problem && (!problem_ || problem_->trouble == Trouble::damaged)) problem_ = loaded.problem;
  if (problem_ && problem_->trouble == Trouble::missing) problem_->trouble = Trouble::damaged;
  if (std::cmp_less(answered_.size(), ranks_)) return;
  problem_ ? fall_back(*problem_) : accept(loaded.step);
}

void Restorer::fall_back(const Problem& problem) {
  if (problem.trouble == Trouble::mismatch) {
    return fail_(Error(fmt::format("the checkpoint in {} does not match this model: {}", run_.name, problem.text),
                       std::string("run the model that saved it; ") + fresh_hint));
  }
  if (from_memory_) {
    run_.commands.say(Tone::warning, "the snapshot in memory cannot be loaded: " + problem.text);
    committer_.slots.keep_only(std::nullopt);
    first_damage_ = problem.text;
    return list_checkpoints();
  }
  if (problem.trouble != Trouble::damaged) {
    return fail_(Error(fmt::format("cannot read the checkpoint in {}: {}", run_.name, problem.text),
                       "nothing was changed; run the same command again once that is mended"));
  }
  run_.commands.say(Tone::warning, "passing over a damaged checkpoint: " + problem.text);
  if (!first_damage_) first_damage_ = problem.text;
  try_next_checkpoint();
}

void Restorer::list_checkpoints() {
  committer_.discard_shares();
  ask_writer(job::List{}, [this](const from_writer::Done& done) {
    candidates_ = done.listed;
    if (candidates_.empty() && !run_.history.newest && !loading_) return begin(0);
    if (!candidates_.empty()) newest_listed_ = candidates_.back();
    std::erase_if(candidates_, [this](checkpoint::SnapshotId id) { return run_.history.rejected.contains(id); });
    try_next_checkpoint();
  });
}

void Restorer::try_next_checkpoint() {
  if (candidates_.empty()) {
    const char* otherwise = newest_listed_ ? "all have been rolled back" : checkpoints_missing;
    return fail_(nothing_loads(run_.name, first_damage_.value_or(otherwise)));
  }
  load(candidates_.back(), {});
  candidates_.pop_back();
}

void Restorer::accept(std::int64_t step) {
  const auto resume = [step, this](const from_writer::Done&) {
    run_.record(event::Restored{*loading_, step, from_memory_});
    if (!from_memory_) run_.commands.say(Tone::note, fmt::format("resuming from step {} (from disk)", step));
    begin(step);
  };
  if (from_memory_ || loading_ == newest_listed_) return resume({});
  ask_writer(job::AbandonAfter{*loading_}, resume);
}

void Restorer::begin(std::int64_t step) {
  begun_ = step;
  run_.broadcast(ranks_, to_rank::Begin{step});
}

void Restorer::ask_writer(WriterJob job, WriterQueue::Callback then) {
  writer_.push(std::move(job), {}, [this, alive = std::weak_ptr(alive_), then = std::move(then)](const auto& done) {
    if (alive.expired()) return;
    if (!done.problem) return then(done);
    fail_(Error(fmt::format("cannot use the checkpoints in {}: {}", run_.name, done.problem->text),
                "run the same command again once that is mended"));
  });
}

}  // namespace supervise::supervisor
