// A slot stays on its node. What the run loop holds in its place is an empty Descriptor that knows where the slot is.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "supervisor/launch/network/messages.h"

namespace supervise::supervisor {

using Dispatch = std::function<void(int node, const Order&)>;

struct RemoteSlot {
  int node = 0;
  SlotHandle handle = 0;
  std::weak_ptr<const Dispatch> dispatch;

  /// When the last holder of the stand-in lets go, so does the node.
  void operator()(const Descriptor* stand_in) const {
    delete stand_in;
    if (const auto send = dispatch.lock()) (*send)(node, order::Release{handle});
  }
};

inline Files::value_type stand_in_for(RemoteSlot slot) { return {new Descriptor, std::move(slot)}; }

inline std::map<int, std::vector<SlotHandle>> handles_by_node(const Files& stand_ins) {
  std::map<int, std::vector<SlotHandle>> handles;
  for (const auto& stand_in : stand_ins) {
    const RemoteSlot& slot = *std::get_deleter<RemoteSlot>(stand_in);
    handles[slot.node].push_back(slot.handle);
  }
  return handles;
}

}  // namespace supervise::supervisor
