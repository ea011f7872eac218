#include "checkpoint/store/file_check.h"

#include <fmt/core.h>

#include <system_error>

#include "checkpoint/io/thread_pool.h"

namespace supervise::checkpoint {

Hash hash_of_file(File& file, std::uint64_t size, Meter& meter) {
  constexpr std::uint64_t block_bytes = 1 << 20;
  std::vector<Hash> hashes((size + block_bytes - 1) / block_bytes);
  ThreadPool pool;
  std::vector<Buffer> buffers(pool.lanes());
  pool.run(hashes.size(), [&](std::size_t index, std::size_t lane) {
    const std::uint64_t offset = index * block_bytes;
    const std::span block = buffers[lane].take(std::min(block_bytes, size - offset));
    hashes[index] = hash_of(block.first(file.read(offset, block)));
    meter.add(block.size());
  });
  return hash_of(std::as_bytes(std::span(hashes)));
}

std::unique_ptr<File> open_data(const Folder& folder, const DataFile& file) {
  auto opened = folder.open(file.name);
  if (const std::uint64_t size = opened->size(); size != file.size) {
    throw Damaged(fmt::format("{} has {} bytes, and should have {}", names::shown(file.name), size, file.size));
  }
  return opened;
}

void check_data(const Folder& folder, const DataFile& file, Meter& meter) {
  if (hash_of_file(*open_data(folder, file), file.size, meter) != file.hash) {
    throw Damaged(names::shown(file.name) + " fails its checksum");
  }
}

Health FileCheck::health(const DataFile& file) {
  if (const auto known = known_.find(file); known != known_.end()) return known->second;
  try {
    check_data(folder_, file, keepalive_);
    return known_[file] = Health::sound;
  } catch (const Damaged&) {
    return known_[file] = Health::damaged;
  } catch (const std::system_error&) {
    return known_[file] = Health::unreadable;
  }
}

Health FileCheck::health(const Summary& checkpoint) {
  for (const DataFile& file : checkpoint.files) {
    if (const Health found = health(file); found != Health::sound) return found;
  }
  return Health::sound;
}

}  // namespace supervise::checkpoint
