#include "supervisor/launch/network/joint_writer.h"

#include <fmt/format.h>

namespace supervise::supervisor {

JointWriter::JointWriter(const NodeMap& nodes, Dispatch dispatch, Handlers handlers)
    : nodes_(nodes), dispatch_(std::move(dispatch)), handlers_(std::move(handlers)) {}

void JointWriter::give(int node, const WriterJob& job, std::vector<SlotHandle> slots) {
  busy_[node] = ++last_job_;
  dispatch_(node, order::Submit{last_job_, encode(job), std::move(slots)});
}

void JointWriter::submit(const WriterJob& job, const Files& slots) {
  const auto* commit = std::get_if<job::Commit>(&job);
  if (commit_ && (commit == nullptr || commit->info != commit_->job.info)) {
    // The loop has given up on that commit.
    kill();
    commit_.reset();
  }
  if (commit == nullptr) return give(0, job);
  if (!commit_) commit_ = {*commit, handles_by_node(slots)};
  for (const int node : lost_) commit_->unwritten.erase(node);
  advance();
}

void JointWriter::advance() {
  for (const auto& [node, slots] : commit_->unwritten) {
    if (!busy_.contains(node)) give(node, job::WriteShares{commit_->job.info}, slots);
  }
  if (!busy_.empty()) return;
  if (commit_->problem) return give(0, job::Discard{});
  // A lost node may have finished its shares, so the commit is tried. But waiting would not make them appear.
  commit_->job.patience = lost_.empty() ? longest_invisibility : Duration{};
  give(0, commit_->job);
}

bool JointWriter::awaits(int node, std::int64_t job) const {
  const auto found = busy_.find(node);
  return found != busy_.end() && found->second == job;
}

void JointWriter::on_wrote(int node, const report::Wrote& wrote) {
  auto message = decode<FromWriter>(wrote.text);
  if (!message || !awaits(node, wrote.job)) return;
  auto* done = std::get_if<from_writer::Done>(&*message);
  if (done == nullptr) return handlers_.on_message(*message);
  if (commit_ && commit_->unwritten.contains(node)) {
    on_shares_written(node, done->problem);
    return handlers_.on_message(from_writer::Working{});
  }
  busy_.erase(node);
  if (const auto ended = std::exchange(commit_, std::nullopt); ended && ended->problem) done->problem = ended->problem;
  if (done->problem && !lost_.empty()) {
    done->problem->text += fmt::format(", and {} was lost", nodes_.name(*lost_.begin()));
  } else if (done->problem && done->problem->trouble == Trouble::missing) {
    done->problem->text += " on node 0: all nodes must share the run directory";
  }
  handlers_.on_message(*message);
}

void JointWriter::on_shares_written(int node, const std::optional<Problem>& problem) {
  busy_.erase(node);
  commit_->unwritten.erase(node);
  // Weights that are not finite end the attempt, so they outweigh a full disk.
  if (problem && (!commit_->problem || problem->trouble == Trouble::not_finite)) {
    commit_->problem = {problem->trouble, fmt::format("{}, on {}", problem->text, nodes_.name(node))};
  }
  if (commit_->unwritten.empty()) advance();
}

void JointWriter::on_died(int node, const report::WriterDied& died) {
  if (!awaits(node, died.job)) return;
  busy_.erase(node);
  handlers_.on_died(fmt::format("of {} {}", nodes_.name(node), died.how));
}

void JointWriter::on_node_lost(int node) {
  lost_.insert(node);
  if (commit_ && commit_->unwritten.contains(node)) on_shares_written(node, std::nullopt);
  busy_.erase(node);
}

std::vector<int> JointWriter::kill() {
  std::vector<int> nodes;
  for (const auto& [node, job] : std::exchange(busy_, {})) {
    dispatch_(node, order::KillWriter{});
    nodes.push_back(node);
  }
  return nodes;
}

}  // namespace supervise::supervisor
