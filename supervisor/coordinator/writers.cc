#include "supervisor/coordinator/writers.h"

#include <fmt/format.h>

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;

constexpr int max_tries = 5;
// An fsync gives no sign of life, and on a busy shared file system it is slow. So each try waits twice as long.
constexpr auto first_timeout = 20s;

}  // namespace

Writers::Result Writers::push(WriterJob job, std::set<int> nodes_with_slots) {
  const auto result = std::make_shared<std::optional<from_writer::Done>>();
  jobs_.push_back({std::move(job), std::move(nodes_with_slots), result});
  if (jobs_.size() == 1) start_job();
  return result;
}

void Writers::start_job() {
  Job& job = jobs_.front();
  for (const int node : run_.lost) job.unwritten.erase(node);
  for (const int node : job.unwritten) assign(node, {job::WriteData{std::get<job::Commit>(job.job).snapshot}});
  if (job.unwritten.empty()) start_last_step();
}

void Writers::start_last_step() {
  Job& job = jobs_.front();
  if (auto* commit = std::get_if<job::Commit>(&job.job)) {
    if (job.problem) return assign(head_node, {job::Discard{commit->snapshot.id}});
    // A lost node may have finished its data, so the commit is tried. But waiting would not make that data appear.
    if (run_.nodes.size() > 1 && run_.lost.empty()) commit->patience = max_visibility_delay;
  }
  assign(head_node, {job.job});
}

void Writers::assign(int node, Task task) {
  ++task.tries;
  task.number = ++last_number_;
  task.last_sign = run_.now;
  run_.send(node, order::Write{task.number, task.job});
  tasks_.insert_or_assign(node, std::move(task));
}

bool Writers::awaits(int node, std::int64_t number) const {
  return tasks_.contains(node) && tasks_.at(node).number == number;
}

void Writers::on_wrote(int node, const report::Wrote& wrote) {
  if (!awaits(node, wrote.number)) return;
  tasks_.at(node).last_sign = run_.now;
  if (const auto* done = std::get_if<from_writer::Done>(&wrote.message)) end_task(node, *done);
}

void Writers::end_task(int node, from_writer::Done done) {
  tasks_.erase(node);
  Job& job = jobs_.front();
  if (job.unwritten.erase(node) > 0) {
    // Weights that are not finite end the attempt, so they outweigh a full disk.
    if (done.problem && (!job.problem || done.problem->trouble == Trouble::not_finite))
      job.problem = {done.problem->trouble, done.problem->text + run_.nodes.mention(", on ", node)};
    if (job.unwritten.empty()) start_last_step();
    return;
  }
  if (job.problem) done.problem = job.problem;
  if (done.problem && !run_.lost.empty()) {
    done.problem->text += fmt::format(", and {} was lost", run_.nodes.name(*run_.lost.begin()));
  } else if (done.problem && done.problem->trouble == Trouble::missing && run_.nodes.size() > 1) {
    done.problem->text += " on node 0: all nodes must share the run directory";
  }
  *job.result = std::move(done);
  jobs_.pop_front();
  if (!idle()) start_job();
}

void Writers::on_died(int node, const report::WriterDied& died) {
  if (awaits(node, died.number)) replace_writer(node, died.how);
}

void Writers::replace_writer(int node, const std::string& how) {
  const std::string event =
      fmt::format("the process that writes checkpoints{} {}", run_.nodes.mention(" on ", node), how);
  if (tasks_.at(node).tries == max_tries)
    return end_task(node, {.problem = Problem{.text = fmt::format("{}, {} times", event, max_tries)}});
  run_.say(Tone::warning, event + "; starting another");
  assign(node, tasks_.at(node));
}

void Writers::on_node_lost(int node) {
  if (tasks_.contains(node)) end_task(node, {});
}

void Writers::on_tick() {
  std::vector<int> stalled;
  for (const auto& [node, task] : tasks_) {
    if (run_.now - task.last_sign >= first_timeout * (1 << (task.tries - 1))) stalled.push_back(node);
  }
  for (const int node : stalled) {
    run_.send(node, order::KillWriter{});
    replace_writer(node, "stalled");
  }
}

void Writers::on_resumed() {
  for (auto& [node, task] : tasks_) task.last_sign = run_.now;
}

}  // namespace supervise::supervisor
