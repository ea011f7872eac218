#include "checkpoint/export/export.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <random>
#include <stdexcept>

#include "checkpoint/export/safetensors.h"
#include "checkpoint/hdf5/hdf5_file.h"
#include "checkpoint/io/thread_pool.h"
#include "checkpoint/io/undo.h"

namespace supervise::checkpoint {
namespace {

/// Reads on several threads, and calls `write` for one part at a time, in order.
void copy_parts(const Snapshot& snapshot, Meter& meter, const std::function<void(const Part&, Bytes)>& write) {
  const auto batches = batches_of(snapshot);
  ThreadPool pool;
  std::vector<Buffer> buffers(pool.lanes());
  const auto each_part = [&](const auto& action) {
    return [&, action](std::size_t batch, std::size_t lane) {
      std::span rest = buffers[lane].take(bytes_in(batches[batch]));
      for (const Part& part : batches[batch]) {
        action(part, rest.first(part.size));
        rest = rest.subspan(part.size);
      }
    };
  };
  const auto read = [&](const Part& part, std::span<std::byte> into) {
    snapshot.read(part, into);
    meter.add(part.size);
  };
  pool.run_in_order(batches.size(), each_part(read), each_part(write));
}

void write_hdf5(const Snapshot& snapshot, File& file, Meter& meter) {
  Hdf5File hdf5(file, snapshot.info(), snapshot.catalog().values.size());
  copy_parts(snapshot, meter,
             [&](const Part& part, Bytes bytes) { hdf5.write_plain(snapshot.catalog(), part, bytes); });
  hdf5.write_partless(snapshot);
  hdf5.close();
}

void write_safetensors(const Snapshot& snapshot, File& file, Meter& meter) {
  const SafetensorsLayout layout = lay_out_safetensors(snapshot.catalog(), snapshot.info());
  file.write(0, std::as_bytes(std::span(layout.header)));
  copy_parts(snapshot, meter, [&](const Part& part, Bytes bytes) {
    for (const std::uint64_t start : layout.copies[part.value]) {
      file.write(layout.header.size() + start + part.offset, bytes);
    }
  });
}

auto writer_for(const std::filesystem::path& out) {
  std::string extension = out.extension();
  for (char& c : extension) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  if (extension == ".h5" || extension == ".hdf5") return write_hdf5;
  if (extension == ".safetensors") return write_safetensors;
  throw std::invalid_argument(out.string() + " must end in .h5 or .safetensors");
}

}  // namespace

void export_snapshot(Snapshot& snapshot, const std::filesystem::path& out, const Progress& progress,
                     FileSystem& file_system) {
  const auto write = writer_for(out);
  snapshot.pin_files();
  const std::filesystem::path folder = out.has_parent_path() ? out.parent_path() : ".";
  const auto partial = folder / fmt::format("supervise-export-{:08x}.partial", std::random_device()());
  Meter meter(progress, snapshot.raw_bytes());
  const auto file = file_system.open(partial, Access::create);
  or_undo(
      [&] {
        write(snapshot, *file, meter);
        snapshot.check_not_overwritten();
        file->sync();
        file_system.rename(partial, out);
      },
      [&] { file_system.remove(partial); });
  file_system.sync_folder(folder);
  meter.finish();
}

}  // namespace supervise::checkpoint
