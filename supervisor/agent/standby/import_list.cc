#include "supervisor/agent/standby/import_list.h"

#include <algorithm>

namespace supervise::supervisor {
namespace {

constexpr std::size_t max_imports = 4096;

const std::string& module_of(const Fields& message) { return message[1]; }

}  // namespace

void ImportList::add(const Fields& message) {
  if (message.size() > 1 && imports_.size() < max_imports && known_.insert(module_of(message)).second)
    imports_.push_back(message);
}

void ImportList::leave_out(const std::string& module, const Fields& dependencies) {
  const auto place = std::ranges::find(imports_, module, module_of);
  if (place == imports_.end() || !left_out_.insert(module).second) return;
  std::vector<Fields> instead;
  for (const std::string& dependency : dependencies) {
    if (known_.insert(dependency).second) instead.emplace_back(*place)[1] = dependency;
  }
  imports_.insert(place, instead.begin(), instead.end());
}

const Fields* ImportList::next(std::size_t& position) const {
  while (position < imports_.size()) {
    const Fields& message = imports_[position++];
    const auto covers = [&](const std::string& out) { return (module_of(message) + '.').starts_with(out + '.'); };
    if (std::ranges::none_of(left_out_, covers)) return &message;
  }
  return nullptr;
}

}  // namespace supervise::supervisor
