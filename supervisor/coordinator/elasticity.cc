#include "supervisor/coordinator/elasticity.h"

#include <fmt/format.h>

#include <algorithm>

#include "supervisor/base/exit_codes.h"
#include "supervisor/base/units.h"
#include "supervisor/coordinator/narration.h"

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;

constexpr Duration time_between_looks = 1s;
// If the snapshot for a planned restart could not be taken, the next try should not follow at once.
constexpr Duration time_between_tries = 1min;

}  // namespace

std::vector<Member> Elasticity::available(const std::set<int>& without) const {
  std::vector<Member> nodes = run_.nodes.members();
  std::erase_if(nodes, [&](const Member& one) {
    return without.contains(one.node) || run_.lost.contains(one.node) || is_leaving(one.node) ||
           left_out_.contains(one.node);
  });
  std::ranges::sort(nodes, {}, [this](const Member& one) { return std::pair(!is_member(one.node), one.node); });
  return nodes;
}

std::optional<int> Elasticity::best_size(int available) const {
  const Cluster& cluster = run_.options.cluster;
  if (!is_elastic()) return available == members_.size() ? std::optional(available) : std::nullopt;
  if (cluster.min_nodes == cluster.nodes) return available >= cluster.nodes ? cluster.nodes : std::nullopt;
  // A node stays idle rather than change the global batch. That is done only if the run could not go on otherwise.
  using enum Move::Effect;
  for (const Move::Effect tolerated : {may_change_results, changes_batch}) {
    for (int size = std::min(available, *cluster.nodes); size >= *cluster.min_nodes; --size) {
      if (knobs_.judge_move(run_.history, size).effect <= (run_.options.keep_recipe ? keeps_recipe : tolerated))
        return size;
    }
  }
  return std::nullopt;
}

std::string Elasticity::why_not(int size) const {
  const Cluster& cluster = run_.options.cluster;
  if (size < cluster.min_nodes) return fmt::format("--nnodes needs at least {}", *cluster.min_nodes);
  if (size > cluster.nodes) return fmt::format("--nnodes allows at most {}", *cluster.nodes);
  const Move move = knobs_.judge_move(run_.history, size);
  const bool is_forbidden = run_.options.keep_recipe && move.effect != Move::Effect::cannot_resume;
  return fmt::format("{}on {}, {}", is_forbidden ? "--keep-recipe forbids it, since " : "", counted(size, "node"),
                     move.why);
}

std::optional<std::string> Elasticity::obstacle(const std::set<int>& without) const {
  const int count = static_cast<int>(available(without).size());
  if (best_size(count)) return std::nullopt;
  if (!is_elastic()) return "";
  return fmt::format("the run cannot go on with {}: {}", counted(count, "node"), why_not(count));
}

bool Elasticity::has_leaving_member() const {
  return std::ranges::any_of(leaving_, [this](const auto& entry) { return is_member(entry.first); });
}

std::set<int> Elasticity::newcomers() const {
  std::set<int> nodes = newcomers_;
  std::erase_if(nodes, [this](int node) { return !is_member(node); });
  return nodes;
}

void Elasticity::on_joined(const Member& member) {
  std::vector<Member> nodes = run_.nodes.members();
  nodes.push_back(member);
  run_.nodes = Membership(std::move(nodes));
  run_.say(Tone::note, run_.nodes.name(member.node) + " has joined");
  next_look_ = {};
}

void Elasticity::leave_out(int node, const std::string& why) {
  left_out_.insert(node);
  run_.send(node, order::Notify{"this node is left out for the rest of the run, since " + why});
}

void Elasticity::renew() {
  std::vector<Member> chosen = available();
  const int size = best_size(static_cast<int>(chosen.size())).value();
  chosen.resize(static_cast<std::size_t>(size));
  for (const Member& member : chosen) {
    if (is_member(member.node)) continue;
    newcomers_.insert(member.node);
    announced_spares_.erase(member.node);
    run_.say(Tone::note, run_.nodes.name(member.node) + " trains from now on");
  }
  members_ = Membership(std::move(chosen));
  next_look_ = {};
  has_trained_ = false;
  if (size == run_.history.nodes) return;
  run_.record(event::Resized{size});
  const Move move = knobs_.judge_move(run_.history, size);
  run_.say(move.effect == Move::Effect::keeps_recipe ? Tone::note : Tone::warning,
           describe_move(run_.history, move)
               .value_or(fmt::format("the run is on {} again, as it began", counted(size, "node"))));
}

std::optional<std::string> Elasticity::why_no_restart(const LinkedMode* linked) const {
  if (linked == nullptr) return "the trainer takes no snapshots, so a restart now would lose steps";
  if (!linked->can_stop()) return "the trainer cannot be stopped after any step, so a restart now would lose some";
  const std::string& inexact = run_.history.linked->inexact;
  if (run_.options.keep_recipe && !inexact.empty()) return "--keep-recipe forbids a restart, since " + inexact;
  return std::nullopt;
}

void Elasticity::advance(Attempt& attempt) {
  if (attempt.has_trained()) on_trained();
  if (run_.nodes.size() == members_.size() || run_.now < next_look_ || !attempt.is_running()) return;
  next_look_ = run_.now + time_between_looks;
  const int count = static_cast<int>(available().size());
  if (members_.size() == run_.options.cluster.nodes) return announce_spares(why_not(count));
  // What a Worker can do, and on how many ranks, shows only with its first step.
  LinkedMode* const linked = attempt.training();
  if (attempt.linked() != nullptr && (linked == nullptr || linked->first_pulse() == nullptr)) return;
  if (linked == nullptr && !attempt.is_past_start_up()) return;

  if (best_size(count) <= members_.size()) return announce_spares(why_not(members_.size() + 1));
  if (const auto why = why_no_restart(linked)) return announce_spares(*why + "; it joins at the next restart");
  if (linked->snapshots().is_pausing()) return;
  linked->snapshots().stop_for_restart();
  next_look_ = run_.now + time_between_tries;
}

void Elasticity::announce_spares(const std::string& why) {
  for (const Member& member : available()) {
    if (is_member(member.node) || !announced_spares_.insert(member.node).second) continue;
    run_.say(Tone::note, fmt::format("{} waits as a spare: {}", run_.nodes.name(member.node), why));
    run_.send(member.node, order::Notify{"this node waits as a spare: " + why});
  }
}

void Elasticity::remove_departed() {
  // The writers may still be waiting for such a node, or reading its slots.
  if ((run_.lost.empty() && leaving_.empty()) || !committer_.idle()) return;
  std::vector<Member> staying;
  for (const Member& member : run_.nodes.members()) {
    const int node = member.node;
    if (is_member(node) || (!run_.lost.contains(node) && !is_leaving(node)) || committer_.table.awaits_disk_on(node)) {
      staying.push_back(member);
      continue;
    }
    committer_.table.drop_those_on(node);
    run_.lost.erase(node);
    run_.send(node, order::Remove{is_leaving(node) ? leaving_.at(node) : exit_code::stopped});
    leaving_.erase(node);
    left_out_.erase(node);
    announced_spares_.erase(node);
  }
  run_.nodes = Membership(std::move(staying));
}

void Elasticity::on_trained() {
  if (std::exchange(has_trained_, true)) return;
  newcomers_.clear();
  trained_size_ = members_.size();
  const Move move = knobs_.judge_move(run_.history, members_.size());
  if (move.effect != Move::Effect::keeps_recipe && members_.size() != run_.history.planned_nodes)
    run_.record_changed_results("it has trained on another number of nodes, and " + move.why);
}

}  // namespace supervise::supervisor
