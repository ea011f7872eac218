#pragma once

#include <string>

#include "checkpoint/io/descriptor.h"
#include "supervisor/agent/processes/spawn.h"
#include "supervisor/agent/standby/hook_link.h"

namespace supervise::supervisor {

/// The Python code in hook/, which an interpreter finds on PYTHONPATH as its `sitecustomize`. It is a zip archive in
/// memory, so nothing has to be installed, and no disk can fail to deliver it: a standby without it would run the
/// script.
class Hook {
 public:
  enum class Role { rank, standby };

  /// Throws std::system_error.
  Hook();

  /// Makes the process load the hook, which will talk to `link`. `own_package` is never imported ahead of time.
  [[nodiscard]] Spawn added_to(Spawn how, Role role, const HookLink& link, const std::string& own_package) const;

 private:
  Descriptor archive_;
};

}  // namespace supervise::supervisor
