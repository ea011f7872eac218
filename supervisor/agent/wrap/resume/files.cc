#include "supervisor/agent/wrap/resume/files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <span>

#include "checkpoint/codec/hash.h"

namespace supervise::supervisor {
namespace {

namespace fs = std::filesystem;

// PyTorch's files end with a checksum of each tensor, and most other formats with weights that every step changes.
constexpr std::uint64_t digest_sample_size = 4096;
constexpr std::size_t max_digested_files = 64;

FileTime nanoseconds(const statx_timestamp& time) {
  constexpr std::int64_t max_seconds = 9'000'000'000;
  return std::clamp<std::int64_t>(time.tv_sec, 0, max_seconds) * 1'000'000'000 + time.tv_nsec;
}

}  // namespace

std::optional<FileInfo> inspect(const fs::path& path) {
  struct statx status{};
  if (::statx(AT_FDCWD, path.c_str(), 0, STATX_BASIC_STATS | STATX_BTIME, &status) != 0) return std::nullopt;
  const FileTime changed = nanoseconds(status.stx_ctime);
  const FileTime modified = nanoseconds(status.stx_mtime);
  return FileInfo{
      .path = path,
      .is_regular = S_ISREG(status.stx_mode),
      .size = status.stx_size,
      .modified = std::min(modified, changed),
      .changed = changed,
      .created = (status.stx_mask & STATX_BTIME) != 0 ? std::optional(nanoseconds(status.stx_btime)) : std::nullopt,
      .times_equal = nanoseconds(status.stx_atime) == modified};
}

std::vector<FileInfo> files_in(const fs::path& path) {
  std::vector<FileInfo> files;
  const auto add = [&](const fs::path& file) {
    if (auto info = inspect(file); info && info->is_regular) files.push_back(std::move(*info));
  };
  add(path);
  std::error_code error;
  for (fs::recursive_directory_iterator entry(path, fs::directory_options::skip_permission_denied, error), end;
       entry != end && files.size() < max_checked_files; entry.increment(error)) {
    add(entry->path());
  }
  std::ranges::sort(files, {}, &FileInfo::path);
  return files;
}

FileTime file_time_now() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

FileReader::FileReader(const fs::path& path) {
  constexpr int flags = O_RDONLY | O_CLOEXEC | O_NONBLOCK;
  file_.reset(::open(path.c_str(), flags | O_NOATIME));
  if (!file_) file_.reset(::open(path.c_str(), flags));
  struct stat status{};
  if (file_ && ::fstat(file_.get(), &status) == 0) size_ = static_cast<std::uint64_t>(status.st_size);
}

std::string FileReader::read(std::uint64_t from, std::uint64_t count) const {
  std::string bytes(std::min(count, size_ - std::min(from, size_)), '\0');
  std::size_t done = 0;
  while (done < bytes.size()) {
    const ssize_t got = ::pread(file_.get(), &bytes[done], bytes.size() - done, static_cast<off_t>(from + done));
    if (got <= 0) break;
    done += static_cast<std::size_t>(got);
  }
  bytes.resize(done);
  return bytes;
}

std::string FileReader::tail(std::uint64_t count) const { return read(size_ - std::min(count, size_), count); }

std::string digest_of(const std::vector<FileInfo>& files) {
  std::string sample;
  for (std::size_t i = 0; i < files.size(); ++i) {
    sample += fmt::format("{} ", files[i].size);
    if (i >= max_digested_files) continue;
    const FileReader file(files[i].path);
    sample += file.read(0, digest_sample_size) + file.read(file.size() / 2, digest_sample_size) +
              file.tail(digest_sample_size);
  }
  const checkpoint::Hash hash = checkpoint::hash_of(std::as_bytes(std::span(sample)));
  std::string digest;
  for (const std::byte byte : std::span(hash).first(8)) digest += fmt::format("{:02x}", std::to_integer<int>(byte));
  return digest;
}

}  // namespace supervise::supervisor
