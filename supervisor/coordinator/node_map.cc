#include "supervisor/coordinator/node_map.h"

#include <fmt/format.h>

#include <algorithm>

namespace supervise::supervisor {

std::string NodeMap::name(int node) const {
  return fmt::format("node {} ({})", node, members_.at(static_cast<std::size_t>(node)).host);
}

bool NodeMap::uniform() const {
  return std::ranges::count(members_, members_.front().processes, &Member::processes) == nodes();
}

std::vector<Seat> NodeMap::seats(std::optional<int> ranks) const {
  const auto each = uniform() ? ranks : std::nullopt;
  std::vector<Seat> all;
  int world = 0;
  for (const Member& member : members_) {
    all.push_back({static_cast<int>(all.size()), nodes(), world, each.value_or(member.processes)});
    world += all.back().processes;
  }
  for (Seat& seat : all) seat.world = world;
  return all;
}

int NodeMap::node_of(int rank, std::optional<int> ranks) const {
  const std::vector<Seat> all = seats(ranks);
  return static_cast<int>(std::ranges::upper_bound(all, std::max(rank, 0), {}, &Seat::first) - all.begin()) - 1;
}

}  // namespace supervise::supervisor
