#include "supervisor/run_dir/mirror_status.h"

#include "supervise/error.h"
#include "supervisor/base/json_fields.h"
#include "supervisor/base/replace_file.h"

namespace supervise::supervisor {

void write_mirror_status(const std::filesystem::path& run_dir, const MirrorStatus& status) try {
  replace_file(run_dir / mirror_status_name, json::dump(json::encode(status)) + '\n', 0600);
} catch (const Error&) {
  return;  // A full disk must not keep checkpoints from being uploaded.
}

std::optional<MirrorStatus> read_mirror_status(const std::filesystem::path& run_dir, const History& history) {
  const auto status = json::read_file<MirrorStatus>(run_dir / mirror_status_name);
  return status && history.started && status->run_id == history.started->run_id ? status : std::nullopt;
}

}  // namespace supervise::supervisor
