#include "checkpoint/io/file_system.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <future>

#include "checkpoint/io/descriptor.h"
#include "checkpoint/io/posix.h"

namespace supervise::checkpoint {
namespace {

Descriptor open_descriptor(const std::filesystem::path& path, int flags) {
  Descriptor fd(static_cast<int>(TEMP_FAILURE_RETRY(::open(path.c_str(), flags | O_CLOEXEC, 0600))));
  if (!fd) throw_errno((flags & O_EXCL) != 0 ? "create" : "open", path.native());
  return fd;
}

class RealFile final : public File {
 public:
  RealFile(const std::filesystem::path& path, int flags) : path_(path), fd_(open_descriptor(path, flags)) {
    ::posix_fadvise(fd_.get(), 0, 0, POSIX_FADV_SEQUENTIAL);  // Doubles the read-ahead.
  }

  std::size_t read(std::uint64_t offset, std::span<std::byte> into) override {
    return read_at(fd_.get(), offset, into, path_);
  }

  void write(std::uint64_t offset, std::span<const std::byte> data) override {
    check_file_size_limit(offset + data.size(), path_);
    while (!data.empty()) {
      const auto put = TEMP_FAILURE_RETRY(::pwrite(fd_.get(), data.data(), data.size(), static_cast<off_t>(offset)));
      if (put < 0) throw_errno("write", path_);
      data = data.subspan(static_cast<std::size_t>(put));
      offset += static_cast<std::uint64_t>(put);
    }
    start_writeback(offset);
    start_flush(offset);
  }

  std::uint64_t size() override { return size_of_file(fd_.get(), path_); }

  void truncate(std::uint64_t size) override {
    check_file_size_limit(size, path_);
    if (TEMP_FAILURE_RETRY(::ftruncate(fd_.get(), static_cast<off_t>(size))) != 0) throw_errno("resize", path_);
  }

  void sync() override {
    if (flushing_.valid()) flushing_.get();
    flush();
  }

 private:
  void flush() const {
    if (TEMP_FAILURE_RETRY(::fsync(fd_.get())) != 0) throw_errno("sync", path_);
  }

  // Writeback only fills the cache of the disk, or of a virtual machine's host. Emptying that while encoding goes on
  // leaves the last sync little to wait for. The kernel reports a failure only once, so get() passes it on.
  void start_flush(std::uint64_t end) {
    constexpr std::uint64_t stride = 128 << 20;
    if (end < flushed_ + stride) return;
    if (flushing_.valid() && flushing_.wait_for(std::chrono::seconds(0)) == std::future_status::timeout) return;
    if (flushing_.valid()) flushing_.get();
    flushed_ = end;
    flushing_ = std::async([this] { flush(); });
  }

  // Starting writeback early keeps the disk busy during encoding, and limits the dirty pages, which count as memory.
  // Any error is left for sync() to report.
  void start_writeback(std::uint64_t end) {
    constexpr std::uint64_t stride = 8 << 20;
    end -= end % stride;
    if (end <= written_back_) return;
    ::sync_file_range(fd_.get(), static_cast<off_t>(written_back_), static_cast<off_t>(end - written_back_),
                      SYNC_FILE_RANGE_WRITE);
    written_back_ = end;
  }

  std::string path_;
  Descriptor fd_;
  std::uint64_t written_back_ = 0;
  std::uint64_t flushed_ = 0;
  std::future<void> flushing_;  ///< Last, since its destructor waits for a thread that uses the others.
};

class RealFileSystem final : public FileSystem {
 public:
  std::unique_ptr<File> open(const std::filesystem::path& path, Access access) override {
    if (access == Access::read) return std::make_unique<RealFile>(path, O_RDONLY);
    return std::make_unique<RealFile>(path, O_RDWR | O_CREAT | (access == Access::create ? O_EXCL : 0));
  }

  std::vector<std::string> list(const std::filesystem::path& folder) override {
    const std::unique_ptr<DIR, int (*)(DIR*)> stream(::opendir(folder.c_str()), ::closedir);
    if (!stream && errno == ENOENT) return {};
    if (!stream) throw_errno("list", folder.native());
    std::vector<std::string> names;
    while (true) {
      errno = 0;
      const dirent* entry = ::readdir(stream.get());
      if (entry == nullptr) break;
      if (const std::string_view name = entry->d_name; name != "." && name != "..") names.emplace_back(name);
    }
    if (errno != 0) throw_errno("list", folder.native());
    std::sort(names.begin(), names.end());
    return names;
  }

  void make_folder(const std::filesystem::path& folder) override {
    if (::mkdir(folder.c_str(), 0700) == 0) return;
    if (errno != EEXIST) throw_errno("create", folder.native());
    open_descriptor(folder, O_PATH | O_DIRECTORY);  // This throws if what exists is a file.
  }

  void rename(const std::filesystem::path& from, const std::filesystem::path& to) override {
    if (std::rename(from.c_str(), to.c_str()) != 0) throw_errno("rename", from.native() + " to " + to.native());
  }

  void remove(const std::filesystem::path& path) override {
    if (std::remove(path.c_str()) != 0 && errno != ENOENT) throw_errno("remove", path.native());
  }

  void sync_folder(const std::filesystem::path& folder) override {
    const Descriptor fd = open_descriptor(folder, O_RDONLY | O_DIRECTORY);
    // Some network and FUSE file systems have no such call, and answer EINVAL.
    if (TEMP_FAILURE_RETRY(::fsync(fd.get())) != 0 && errno != EINVAL) throw_errno("sync", folder.native());
  }
};

}  // namespace

FileSystem& real_file_system() {
  static RealFileSystem file_system;
  return file_system;
}

}  // namespace supervise::checkpoint
