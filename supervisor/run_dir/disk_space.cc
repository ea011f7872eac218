#include "supervisor/run_dir/disk_space.h"

#include "supervisor/run_dir/layout.h"

namespace supervise::supervisor {

std::optional<DiskSpace> measure_disk(const std::filesystem::path& run_dir) {
  std::error_code error;
  const std::filesystem::space_info space = std::filesystem::space(run_dir, error);
  if (error || space.capacity == 0) return std::nullopt;
  DiskSpace disk{.free = space.available};
  for (const auto& entry : std::filesystem::directory_iterator(run_dir / checkpoints_name, error)) {
    if (const std::uintmax_t size = entry.file_size(error); !error) disk.checkpoints += size;
  }
  return disk;
}

}  // namespace supervise::supervisor
