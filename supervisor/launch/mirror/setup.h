#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "supervisor/agent/wrap/wrapped_command.h"
#include "supervisor/launch/mirror/location.h"
#include "supervisor/protocol/tone.h"

namespace supervise::supervisor::mirror {

/// What the mirror's process knows from the start.
struct Setup {
  Location location;
  const Options& options;
  const std::vector<std::string>& command;
  const WrappedCommand& wrapped;
  std::filesystem::path run_dir;
  std::string marker;  ///< Given to each rclone process. See agent/processes/orphan_killer.h.
};

using Say = std::function<void(Tone, const std::string&)>;

}  // namespace supervise::supervisor::mirror
