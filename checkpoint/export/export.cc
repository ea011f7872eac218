#include "checkpoint/export/export.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <random>
#include <stdexcept>

#include "checkpoint/export/safetensors.h"
#include "checkpoint/hdf5/hdf5_file.h"
#include "checkpoint/io/thread_pool.h"
#include "checkpoint/io/undo.h"
#include "checkpoint/state/paths.h"
#include "checkpoint/state/whole_tensors.h"

namespace supervise::checkpoint {
namespace {

namespace fs = std::filesystem;

// Sharded tensors are put together in pieces of this size.
constexpr std::uint64_t assembled_bytes = 4 << 20;

/// Reads on several threads, and calls `write` for one part at a time, in order.
void copy_parts(const Snapshot& snapshot, const std::vector<Batch>& batches, Meter& meter,
                const std::function<void(const Part&, Bytes)>& write) {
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
  copy_parts(snapshot, batches_of(snapshot), meter,
             [&](const Part& part, Bytes bytes) { hdf5.write_plain(snapshot.catalog(), part, bytes); });
  hdf5.write_partless(snapshot);
  hdf5.close();
}

void write_safetensors(const Snapshot& snapshot, const std::vector<NamedValue>& values, File& file, Meter& meter) {
  const SafetensorsLayout layout = lay_out_safetensors(snapshot.catalog(), snapshot.info(), values);
  file.write(0, std::as_bytes(std::span(layout.header)));
  std::vector<Batch> batches = batches_of(snapshot);
  for (Batch& batch : batches)
    std::erase_if(batch, [&](const Part& part) { return layout.copies[part.value].empty(); });
  copy_parts(snapshot, batches, meter, [&](const Part& part, Bytes bytes) {
    for (const std::uint64_t start : layout.copies[part.value]) {
      file.write(layout.header.size() + start + part.offset, bytes);
    }
  });
}

std::vector<NamedValue> select(const Catalog& catalog, const ExportOptions& options) {
  std::vector<NamedValue> chosen;
  std::map<std::pair<std::string_view, std::string_view>, std::size_t> of_rank_0;
  for (std::size_t index = 0; const Value& value : catalog.values) {
    if (!options.only) {
      chosen.push_back({path_of(catalog, value), index});
    } else if (value.replicated() || value.rank == 0) {
      of_rank_0[{catalog.tracked[value.tracked], value.name}] = index;
    }
    ++index;
  }
  for (const auto& [tracked, value, name] : options.only.value_or(std::vector<ExportOptions::Renamed>())) {
    const auto found = of_rank_0.find({tracked, value});
    if (found == of_rank_0.end())
      throw std::invalid_argument(fmt::format("the checkpoint has no {} in {}", quote(value), quote(tracked)));
    chosen.push_back({name, found->second});
  }
  return chosen;
}

std::vector<std::vector<NamedValue>> divide(const Catalog& catalog, std::vector<NamedValue> values,
                                            std::uint64_t max_bytes) {
  std::vector<std::vector<NamedValue>> parts(1);
  std::uint64_t in_last = 0;
  for (NamedValue& named : values) {
    const std::uint64_t bytes = catalog.values[named.value].bytes;
    if (in_last > 0 && in_last + bytes > max_bytes) {
      parts.emplace_back();
      in_last = 0;
    }
    in_last += bytes;
    parts.back().push_back(std::move(named));
  }
  return parts;
}

struct Output {
  std::string name;
  std::function<void(File&, Meter&)> write;
};

/// The last one is the file to open.
std::vector<Output> outputs_for(const Snapshot& snapshot, const fs::path& out, const ExportOptions& options) {
  std::string extension = out.extension();
  for (char& c : extension) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  if (extension == ".h5" || extension == ".hdf5")
    return {{out.filename(), [&](File& file, Meter& meter) { write_hdf5(snapshot, file, meter); }}};
  if (extension != ".safetensors")
    throw std::invalid_argument(out.string() + " must end in .h5 or .safetensors, or be a folder with a --format");

  const Catalog& catalog = snapshot.catalog();
  const auto parts = divide(catalog, select(catalog, options), options.max_part_bytes);
  std::vector<Output> outputs;
  std::vector<std::string> names;
  for (const auto& part : parts) {
    names.push_back(parts.size() == 1 ? out.filename().string()
                                      : fmt::format("{}-{:05}-of-{:05}.safetensors", out.stem().string(),
                                                    names.size() + 1, parts.size()));
    outputs.push_back({names.back(), [&snapshot, part](File& file, Meter& meter) {
                         write_safetensors(snapshot, part, file, meter);
                       }});
  }
  if (parts.size() > 1) {
    const auto write_index = [text = index_of_safetensors(catalog, parts, names)](File& file, Meter&) {
      file.write(0, std::as_bytes(std::span(text)));
    };
    outputs.push_back({out.filename().string() + ".index.json", write_index});
  }
  return outputs;
}

}  // namespace

fs::path export_snapshot(Snapshot& snapshot, const fs::path& out, const Progress& progress, FileSystem& file_system,
                         const ExportOptions& options) {
  const WholeTensors whole(snapshot, assembled_bytes);
  const std::vector<Output> outputs = outputs_for(whole, out, options);
  snapshot.pin_files();
  const fs::path folder = out.has_parent_path() ? out.parent_path() : ".";
  Meter meter(progress, whole.raw_bytes());
  std::vector<fs::path> partials;
  const auto write_all = [&] {
    for (const Output& output : outputs) {
      const auto partial = folder / fmt::format("supervise-export-{:08x}.partial", std::random_device()());
      const auto file = file_system.open(partial, Access::create);
      partials.push_back(partial);
      output.write(*file, meter);
      file->sync();
    }
    snapshot.check_not_overwritten();
    // Readers must not take an earlier export's single file, or its index with some of our parts, for this one.
    if (outputs.size() > 1) {
      file_system.remove(out);
      file_system.remove(folder / outputs.back().name);
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) file_system.rename(partials[i], folder / outputs[i].name);
  };
  or_undo(write_all, [&] {
    for (const fs::path& partial : partials) file_system.remove(partial);
  });
  file_system.sync_folder(folder);
  meter.finish();
  return out.parent_path() / outputs.back().name;
}

}  // namespace supervise::checkpoint
