#include "supervisor/protocol/membership.h"

#include <fmt/core.h>

#include <algorithm>

namespace supervise::supervisor {

Membership::Membership(std::vector<Member> members) : members_(std::move(members)) {
  std::ranges::sort(members_, {}, &Member::node);
  int world_size = 0;
  for (int index = 0; const Member& member : members_) {
    assignments_[member.node] = {index++, size(), world_size, member.processes};
    world_size += member.processes;
  }
  for (auto& [node, assignment] : assignments_) assignment.world_size = world_size;
}

const Member& Membership::member(int node) const {
  return members_.at(static_cast<std::size_t>(assignment(node).index));
}

std::string Membership::name(int node) const {
  return fmt::format("{} {} ({})", member_noun(member(node).is_task), node, member(node).host);
}

std::string Membership::mention(const std::string& prefix, int node) const {
  return size() == 1 ? "" : prefix + name(node);
}

bool Membership::uniform() const {
  return std::ranges::count(members_, members_.front().processes, &Member::processes) == size();
}

Membership Membership::with_ranks(std::optional<int> ranks) const {
  if (!ranks || !uniform()) return *this;
  std::vector<Member> resized = members_;
  for (Member& member : resized) member.processes = *ranks;
  return Membership(std::move(resized));
}

}  // namespace supervise::supervisor
