// An ObjectStore in a folder, which may be on a network mount.
#include <fmt/format.h>

#include <filesystem>

#include "checkpoint/io/buffer.h"
#include "checkpoint/io/file_system.h"
#include "supervise/error.h"
#include "supervisor/launch/mirror/object_store.h"

namespace supervise::supervisor::mirror {
namespace {

namespace fs = std::filesystem;

class FolderStore final : public ObjectStore {
 public:
  FolderStore(fs::path folder, OnProgress on_progress)
      : ObjectStore(std::move(on_progress)), folder_(std::move(folder)) {}

  void create() override {
    if (fs::is_directory(folder_)) return;
    if (!fs::exists(folder_.parent_path()))
      throw Error(fmt::format("there is no folder {}", folder_.parent_path().string()), "mount it, or make it");
    disk_.make_folder(folder_);
    disk_.sync_folder(folder_.parent_path());
  }

  Listing list() override {
    Listing listing;
    std::error_code error;
    for (fs::directory_iterator entry(folder_, error), end; !error && entry != end; entry.increment(error)) {
      const std::uint64_t size = entry->is_regular_file(error) ? entry->file_size(error) : 0;
      if (!error) listing[entry->path().filename()] = size;
      // Another owner may be deleting files.
      if (error == std::errc::no_such_file_or_directory) error.clear();
      if (error) break;
    }
    if (error) throw std::system_error(error, "cannot list " + folder_.string());
    return listing;
  }

  void put(const std::string& name, std::uint64_t /*size*/, const Producer& next) override {
    // Writes land in the page cache at once. Regular syncs make our progress that of the real disk.
    constexpr std::uint64_t sync_stride = 64 << 20;
    const fs::path partial = folder_ / (name.substr(0, name.find('.')) + ".partial");
    try {
      auto file = disk_.open(partial, checkpoint::Access::create);
      std::uint64_t written = 0;
      for (auto bytes = next(); !bytes.empty(); bytes = next()) {
        file->write(written, bytes);
        if ((written + bytes.size()) / sync_stride > written / sync_stride) file->sync();
        written += bytes.size();
        on_progress()();
      }
      file->sync();
      file.reset();
      disk_.rename(partial, folder_ / name);
    } catch (const std::exception&) {
      // On a full disk, the parts of failed tries must not pile up.
      std::error_code ignored;
      fs::remove(partial, ignored);
      throw;
    }
    disk_.sync_folder(folder_);
  }

  void get(const std::string& name, const Consumer& take) override {
    const auto file = disk_.open(folder_ / name, checkpoint::Access::read);
    checkpoint::Buffer buffer;
    const std::span block = buffer.take(1 << 20);
    for (std::uint64_t offset = 0, count = block.size(); count == block.size(); offset += count) {
      count = file->read(offset, block);
      take(block.first(count));
      on_progress()();
    }
  }

  void remove(const std::vector<std::string>& names) override {
    for (const std::string& name : names) disk_.remove(folder_ / name);
  }

 private:
  const fs::path folder_;
  checkpoint::FileSystem& disk_ = checkpoint::real_file_system();
};

}  // namespace

std::shared_ptr<ObjectStore> open_folder_store(const Location& location, OnProgress on_progress) {
  return std::make_shared<FolderStore>(location.path, std::move(on_progress));
}

}  // namespace supervise::supervisor::mirror
