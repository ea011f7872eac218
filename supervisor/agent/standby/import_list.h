#pragma once

#include <cstddef>
#include <set>
#include <string>
#include <vector>

#include "supervisor/agent/standby/hook_link.h"

namespace supervise::supervisor {

/// The libraries that one rank has imported in any attempt, in order, as `import` messages.
class ImportList {
 public:
  void add(const Fields& message);
  /// Leaves out a module and those within it, and puts what it depends on in its place.
  void leave_out(const std::string& module, const Fields& dependencies);

  /// Returns the first import from `position` on that is not left out, or null, and moves `position` past it.
  [[nodiscard]] const Fields* next(std::size_t& position) const;
  [[nodiscard]] std::size_t left_out() const { return left_out_.size(); }

 private:
  std::vector<Fields> imports_;
  std::set<std::string> known_;
  std::set<std::string> left_out_;
};

}  // namespace supervise::supervisor
