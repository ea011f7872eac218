#include "supervisor/agent/vetting.h"

#include <algorithm>

#include "checkpoint/slot/slot.h"

namespace supervise::supervisor {

std::optional<std::string> find_fault(const Staged& staged) {
  try {
    const auto frozen = [](const auto& slot) { return checkpoint::freeze_slot(slot->get()); };
    if (!std::ranges::all_of(staged.slots, frozen)) return "some process can still write to it";
    const auto check = [&](const checkpoint::Contents& contents) {
      if (!staged.known_finite) checkpoint::check_finite(contents);
    };
    if (std::ssize(staged.slots) == staged.info.ranks) {
      check(*checkpoint::open_slots(duplicate(staged.slots), staged.info.id));
    } else {
      // The commit compares these shares with those of other nodes.
      for (Descriptor& slot : duplicate(staged.slots)) check(*checkpoint::open_share(std::move(slot), staged.info));
    }
    return std::nullopt;
  } catch (const std::exception& error) {
    return error.what();
  }
}

}  // namespace supervise::supervisor
