#include "supervisor/coordinator/restorer.h"

#include <fmt/format.h>

#include "supervisor/run_dir/restore_errors.h"

namespace supervise::supervisor {

Restorer::Restorer(Run& run, Committer& committer, WriterQueue& writer, int ranks, StageChoice choice,
                   std::function<void(const Error&)> fail)
    : run_(run),
      committer_(committer),
      writer_(writer),
      ranks_(ranks),
      choice_(std::move(choice)),
      fail_(std::move(fail)) {}

void Restorer::on_ready(int rank) {
  if (!ready_.insert(rank).second || std::cmp_less(ready_.size(), ranks_)) return;
  if (choice_.superseded) return load(choice_.stage.last->id, {});
  const std::vector<Staged> staged = committer_.restorable();
  if (staged.empty() || !choice_.owns(staged.front().info.id) || !run_.restores_from_memory())
    return list_checkpoints();
  load(staged.front().info.id, staged.front().slots);
}

void Restorer::load(checkpoint::SnapshotId id, const Files& slots) {
  loading_ = id;
  from_memory_ = !slots.empty();
  answered_.clear();
  loaded_step_.reset();
  problem_.reset();
  missing_.clear();
  loading_since_ = run_.now();
  run_.broadcast(ranks_, to_rank::Load{id}, slots);
}

void Restorer::on_loaded(int rank, const from_rank::Loaded& loaded) {
  if (!loading_ || !answered_.insert(rank).second) return;
  if (!loaded.problem) {
    loaded_step_ = loaded.step;
  } else if (loaded.problem->trouble == Trouble::missing) {
    missing_[rank] = *loaded.problem;
  } else if (!problem_ || problem_->trouble == Trouble::damaged) {
    // Only damage lets an older checkpoint be tried, so any other problem outweighs it.
    problem_ = loaded.problem;
  }
  if (std::cmp_equal(answered_.size(), ranks_)) judge_loading();
}

void Restorer::judge_loading() {
  if (problem_) return fall_back(*problem_);
  if (missing_.empty()) return accept(*loaded_step_);
  const auto& [rank, problem] = *missing_.begin();
  if (!loaded_step_ || run_.node_map.nodes() == 1) return fall_back({Trouble::damaged, problem.text});
  // Other ranks have found the file, so a shared file system is only slow to show it.
  if (run_.now() - loading_since_ < longest_invisibility) {
    retry_at_ = run_.now() + std::chrono::milliseconds(500);
    return;
  }
  fail_(Error(fmt::format("rank {} cannot see the checkpoint in {}: {}", rank, run_.name, problem.text),
              "all nodes must share the run directory"));
}

void Restorer::on_tick() {
  if (!retry_at_ || run_.now() < *retry_at_) return;
  retry_at_.reset();
  for (const auto& [rank, problem] : std::exchange(missing_, {})) {
    answered_.erase(rank);
    run_.pool.send(rank, to_rank::Load{*loading_}, {});
  }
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
    // The newest snapshot may have been waiting behind an older one.
    if (committer_.committing()) return list_checkpoints();
    committer_.slots.keep_only(std::nullopt);
    candidates_ = done.listed;
    std::erase_if(candidates_, [this](checkpoint::SnapshotId id) { return !choice_.owns(id); });
    const bool has_saved = run_.history.newest && choice_.owns(run_.history.newest->id);
    if (candidates_.empty() && !has_saved && !loading_) return begin(choice_.stage.first_step);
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
  if (choice_.superseded) {
    run_.commands.say(Tone::note,
                      fmt::format("the stage '{}' has finished before: loading its result", choice_.stage.name));
    return begin(step);
  }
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
