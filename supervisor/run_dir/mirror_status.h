#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "supervisor/run_dir/history.h"

namespace supervise::supervisor {

constexpr const char* mirror_status_name = "supervise-mirror.json";

/// What the run's mirror held when it was last heard from. It is not in the journal, since each upload would then make
/// the journal grow, and call for another.
struct MirrorStatus {
  std::string run_id;
  std::string location;  ///< Without credentials.
  std::optional<std::int64_t> step;
  std::string checkpoint;  ///< The newest, in words. Empty if there is none.
  std::string problem;     ///< Why the mirror is falling behind. Empty if it is not.

  void fields(auto& field) {
    field("run_id", run_id);
    field("location", location);
    field("step", step);
    field("checkpoint", checkpoint);
    field("problem", problem);
  }
};

/// Both do their best and never throw. A status is read only if it is that of the run with this history.
void write_mirror_status(const std::filesystem::path& run_dir, const MirrorStatus& status);
std::optional<MirrorStatus> read_mirror_status(const std::filesystem::path& run_dir, const History& history);

}  // namespace supervise::supervisor
