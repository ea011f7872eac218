#include "supervisor/coordinator/restorer.h"

#include <fmt/format.h>

#include <algorithm>

namespace supervise::supervisor {

void Restorer::on_ready(int rank) {
  if (!ready_.insert(rank).second || std::ssize(ready_) < workers_.ranks) return;
  if (stage_.superseded) return load(stage_.stage.last->id);
  const std::vector<const Staged*> staged = committer_.restorable();
  const auto can_load = [&](const auto& worker) {
    const auto remote = staged.front()->remote_slots_for(worker.second);
    return remote && (remote->empty() || workers_.read_remote_slots);
  };
  if (!staged.empty() && stage_.owns(staged.front()->info.id) && std::ranges::all_of(workers_.node_of_rank, can_load))
    return load(staged.front()->info.id, staged.front());
  list_checkpoints();
}

void Restorer::advance() {
  if (retry_at_ && run_.now >= *retry_at_) {
    retry_at_.reset();
    for (const auto& [rank, problem] : std::exchange(missing_, {})) {
      answered_.erase(rank);
      workers_.tell(rank, to_rank::Load{loading_});
    }
  }
  if (!job_ || !*job_) return;
  const from_writer::Done done = **std::exchange(job_, nullptr);
  if (done.problem) {
    return fail(Error(fmt::format("cannot use the checkpoints in {}: {}", run_.name, done.problem->text),
                      "run the same command again once that is mended"));
  }
  state_ == State::listing ? on_listed(done.listed) : resume();
}

void Restorer::list_checkpoints() {
  state_ = State::listing;
  // All ranks are waiting in restore(), so none is writing.
  committer_.writers.push(job::Discard{});
  job_ = committer_.writers.push(job::List{});
}

void Restorer::on_listed(const std::vector<checkpoint::SnapshotId>& listed) {
  // The newest snapshot may have been waiting behind an older one.
  if (committer_.committing()) return list_checkpoints();
  committer_.table.keep_only(std::nullopt);
  plan_ = plan_restore(run_.history, stage_, listed);
  plan_.from_zero && !first_damage_ ? begin(stage_.stage.first_step) : try_next_checkpoint();
}

void Restorer::try_next_checkpoint() {
  if (plan_.candidates.empty()) return fail(plan_.failure(run_.name, first_damage_));
  load(plan_.candidates.front());
  plan_.candidates.erase(plan_.candidates.begin());
}

void Restorer::load(checkpoint::SnapshotId id, const Staged* in_memory) {
  state_ = State::loading;
  loading_ = id;
  from_memory_ = in_memory != nullptr;
  loading_since_ = run_.now;
  answered_.clear();
  loaded_step_.reset();
  problem_.reset();
  missing_.clear();
  if (!from_memory_) return run_.tell_workers(to_rank::Load{id});
  std::set<int> nodes;
  for (const auto& [rank, node] : workers_.node_of_rank) nodes.insert(node);
  for (const int node : nodes)
    run_.send(node, order::Tell{std::nullopt, to_rank::Load{id, in_memory->remote_slots_for(node).value()}, id});
}

void Restorer::on_loaded(int rank, const from_rank::Loaded& loaded) {
  if (state_ != State::loading || !answered_.insert(rank).second) return;
  if (!loaded.problem) {
    loaded_step_ = loaded.step;
  } else if (loaded.problem->trouble == Trouble::missing) {
    missing_[rank] = *loaded.problem;
  } else if (!problem_ || problem_->trouble == Trouble::damaged) {
    // Only damage lets an older checkpoint be tried, so any other problem outweighs it.
    problem_ = loaded.problem;
  }
  if (std::ssize(answered_) == workers_.ranks) judge_loading();
}

void Restorer::judge_loading() {
  if (problem_) return fall_back(*problem_);
  if (missing_.empty()) return accept();
  const auto& [rank, problem] = *missing_.begin();
  if (!loaded_step_ || run_.nodes.size() == 1) return fall_back({Trouble::damaged, problem.text});
  // Other ranks have found the file, so a shared file system is only slow to show it.
  if (run_.now - loading_since_ < max_visibility_delay) {
    retry_at_ = run_.now + std::chrono::milliseconds(500);
    return;
  }
  fail(Error(fmt::format("rank {} cannot see the checkpoint in {}: {}", rank, run_.name, problem.text),
             "all nodes must share the run directory"));
}

void Restorer::fall_back(const Problem& problem) {
  if (problem.trouble == Trouble::mismatch) {
    return fail(Error(fmt::format("the checkpoint in {} does not match this model: {}", run_.name, problem.text),
                      std::string("run the model that saved it; ") + fresh_hint));
  }
  if (!from_memory_ && problem.trouble != Trouble::damaged) {
    return fail(Error(fmt::format("cannot read the checkpoint in {}: {}", run_.name, problem.text),
                      "nothing was changed; run the same command again once that is mended"));
  }
  if (!first_damage_) first_damage_ = problem.text;
  if (from_memory_) {
    run_.say(Tone::warning, "the snapshot in memory cannot be loaded: " + problem.text);
    // If only the network was at fault, the same snapshot will be on the disk once its commit has ended.
    if (problem.trouble == Trouble::damaged) committer_.table.keep_only(std::nullopt);
    return list_checkpoints();
  }
  run_.say(Tone::warning, "passing over a damaged checkpoint: " + problem.text);
  try_next_checkpoint();
}

void Restorer::accept() {
  if (stage_.superseded) {
    run_.say(Tone::note, fmt::format("the stage '{}' has finished before: loading its result", stage_.stage.name));
    return begin(*loaded_step_);
  }
  if (from_memory_ || loading_ == plan_.newest) return resume();
  state_ = State::abandoning;
  job_ = committer_.writers.push(job::AbandonAfter{loading_});
}

void Restorer::resume() {
  run_.record(event::Restored{loading_, *loaded_step_, from_memory_});
  if (!from_memory_) run_.say(Tone::note, fmt::format("resuming from step {} (from disk)", *loaded_step_));
  begin(*loaded_step_);
}

void Restorer::begin(std::int64_t step) {
  state_ = State::training;
  loaded_step_ = step;
  run_.tell_workers(to_rank::Begin{step});
}

void Restorer::fail(const Error& error) {
  state_ = State::failed;
  workers_.raise(error);
}

}  // namespace supervise::supervisor
