#include "supervisor/loop/node_map.h"

#include <algorithm>

namespace supervise::supervisor {

bool NodeMap::uniform() const { return std::ranges::count(given_, given_.front()) == nodes(); }

std::vector<Seat> NodeMap::seats(std::optional<int> ranks) const {
  const auto each = uniform() ? ranks : std::nullopt;
  std::vector<Seat> all;
  int world = 0;
  for (const int given : given_) {
    all.push_back({static_cast<int>(all.size()), nodes(), world, each.value_or(given)});
    world += all.back().processes;
  }
  for (Seat& seat : all) seat.world = world;
  return all;
}

}  // namespace supervise::supervisor
