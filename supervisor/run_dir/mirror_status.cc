#include "supervisor/run_dir/mirror_status.h"

#include "supervise/error.h"
#include "supervisor/base/json_fields.h"
#include "supervisor/base/replace_file.h"
#include "supervisor/base/system.h"

namespace supervise::supervisor {

void write_mirror_status(const std::filesystem::path& run_dir, const MirrorStatus& status) try {
  replace_file(run_dir / mirror_status_name, json::dump(json::encode(status)) + '\n', 0600);
} catch (const Error&) {
  return;  // A full disk must not keep checkpoints from being uploaded.
}

std::optional<MirrorStatus> read_mirror_status(const std::filesystem::path& run_dir, const History& history) try {
  const auto text = read_tail(run_dir / mirror_status_name);
  if (!text || !history.started) return std::nullopt;
  MirrorStatus status;
  json::decode(json::parse(*text), status);
  return status.run_id == history.started->run_id ? std::optional(status) : std::nullopt;
} catch (const json::Json::exception&) {
  return std::nullopt;
}

}  // namespace supervise::supervisor
