#include "supervisor/launch/mirror/transfer.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/sendfile.h>

#include <atomic>
#include <future>

#include "checkpoint/io/file_system.h"
#include "checkpoint/io/posix.h"
#include "supervise/error.h"
#include "supervisor/agent/wrap/resume/files.h"
#include "supervisor/base/system.h"
#include "supervisor/launch/mirror/checksum.h"

namespace supervise::supervisor::mirror {

namespace fs = std::filesystem;

void Source::open() {
  if (descriptor_) return;
  descriptor_.reset(::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!descriptor_ && errno == ENOENT) throw Changed(path_.string() + " is gone");
  if (!descriptor_) checkpoint::throw_errno("open", path_.native());
  require_unchanged();
}

void Source::require_unchanged() const {
  if (file_.modified == 0 || is_copy_) return;
  const auto now = inspect(fs::path("/proc/self/fd") / std::to_string(descriptor_.get()));
  if (!now || now->size != file_.size || now->modified != file_.modified)
    throw Changed(path_.string() + " keeps changing");
}

void Source::copy_into(const fs::path& folder) {
  open();
  // The trainer must still have room for its own next checkpoint.
  if (std::error_code unknown; fs::space(folder, unknown).available / 4 < file_.size) return;
  std::string name = folder / ".supervise-XXXXXX";
  Descriptor copy(checked(::mkostemp(name.data(), O_CLOEXEC), "create a file in " + folder.string()));
  ::unlink(name.c_str());
  for (off_t done = 0; std::cmp_less(done, file_.size);) {
    const ssize_t count = ::sendfile(copy.get(), descriptor_.get(), &done, file_.size - static_cast<std::size_t>(done));
    if (count < 0) checkpoint::throw_errno("copy", path_.native());
    if (count == 0) throw Changed(path_.string() + " keeps changing");
  }
  require_unchanged();
  descriptor_ = std::move(copy);
  is_copy_ = true;
}

File Source::upload(ObjectStore& store, const std::string& object) {
  open();
  Checksum checksum;
  checkpoint::Buffer buffer;
  std::uint64_t done = 0;
  store.put(object, file_.size, [&] {
    const std::span block = buffer.take(std::min<std::uint64_t>(Checksum::block_bytes, file_.size - done));
    const std::size_t count = checkpoint::read_at(descriptor_.get(), offset_ + done, block, path_.native());
    if (count < block.size()) throw Changed(path_.string() + " keeps changing");
    require_unchanged();
    checksum.add(block);
    done += count;
    return block;
  });
  descriptor_.reset();
  if (done != file_.size) throw Error(fmt::format("it took only a part of {}", path_.string()));
  File uploaded = file_;
  uploaded.hash = checksum.finish();
  uploaded.object = object;
  return uploaded;
}

bool has_contents(const fs::path& path, const File& file, const OnProgress& on_progress) {
  if (!fs::is_regular_file(path) || fs::file_size(path) != file.size) return false;
  const auto opened = checkpoint::real_file_system().open(path, checkpoint::Access::read);
  Checksum checksum;
  checkpoint::Buffer buffer;
  const std::span block = buffer.take(Checksum::block_bytes);
  for (std::uint64_t offset = 0, count = block.size(); count == block.size(); offset += count) {
    count = opened->read(offset, block);
    checksum.add(block.first(count));
    on_progress();
  }
  return checksum.finish() == file.hash;
}

bool download(ObjectStore& store, const Listing& listing, const File& file, const fs::path& path) {
  if (has_contents(path, file, store.on_progress())) return true;
  if (!is_listed(listing, file)) return false;
  checkpoint::FileSystem& disk = checkpoint::real_file_system();
  disk.remove(path);
  const auto copy = disk.open(path, checkpoint::Access::create);
  Checksum checksum;
  std::uint64_t done = 0;
  store.get(file.object, [&](checkpoint::Bytes bytes) {
    copy->write(std::exchange(done, done + bytes.size()), bytes);
    checksum.add(bytes);
  });
  // The listing has the right size, so this is the transfer's fault, and no reason to fall back to an older checkpoint.
  if (done != file.size) throw Error(fmt::format("the download of {} was cut short", file.path.string()));
  if (checksum.finish() == file.hash) {
    copy->sync();
    return true;
  }
  disk.remove(path);
  return false;
}

void in_parallel(std::size_t count, const std::function<void(std::size_t)>& work) {
  constexpr std::size_t max_transfers = 4;
  std::atomic<std::size_t> next = 0;
  const auto lane = [&] {
    try {
      for (std::size_t index = next++; index < count; index = next++) work(index);
    } catch (const std::exception&) {
      next = count;
      throw;
    }
  };
  std::vector<std::future<void>> lanes;
  while (lanes.size() < std::min(count, max_transfers)) lanes.push_back(std::async(std::launch::async, lane));
  for (std::future<void>& each : lanes) each.get();
}

bool is_listed(const Listing& listing, const File& file) {
  const auto found = listing.find(file.object);
  return found != listing.end() && found->second == file.size;
}

}  // namespace supervise::supervisor::mirror
