#include "checkpoint/store/data_writer.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <stdexcept>

#include "checkpoint/codec/chunk_codec.h"
#include "checkpoint/hdf5/hdf5_file.h"
#include "checkpoint/io/thread_pool.h"

namespace supervise::checkpoint {
namespace {

// Below this, a frame's and a chunked dataset's headers take more than compression saves.
constexpr std::uint64_t min_encoded_bytes = 512;
// The new file is the first that the manifest names, and the base's follow.
constexpr std::uint32_t own_file = 0;
// Of each kind of chunk, the first and then one in so many is decoded again before it is written.
constexpr std::uint64_t chunks_per_check = 64;

/// One thread's encoder. It compresses a batch into its own buffer, and writes that out when the batch's turn comes.
class BatchEncoder {
 public:
  BatchEncoder(const Contents& contents, const Base& base, ChunkTable& table)
      : contents_(contents), catalog_(contents.catalog()), base_(base), table_(table) {}

  void encode(const Batch& batch) {
    std::size_t bound = 0;
    for (const Part& part : batch) bound += frame_bound(catalog_.values[part.value].grid.chunk_bytes);
    out_ = output_.take(bound);
    used_ = 0;
    for (const Part& part : batch) table_[part.value][part.chunk] = encode(part);
  }

  /// Puts the batch in the file, and turns its pieces' places in memory into addresses.
  void write(const Batch& batch, Hdf5File& file) {
    const std::uint64_t start = base_.empty() || used_ == 0 ? 0 : file.write_opaque(out_.first(used_));
    for (const Part& part : batch) {
      Chunk& chunk = table_[part.value][part.chunk];
      Piece& piece = chunk.delta ? *chunk.delta : chunk.whole;
      if (piece.file != own_file) continue;
      const Bytes bytes = out_.subspan(piece.address, piece.size);
      piece.address = !base_.empty()  ? start + piece.address
                      : chunk.encoded ? file.write_encoded(catalog_, part, bytes)
                                      : file.write_plain(catalog_, part, bytes);
    }
  }

 private:
  Chunk encode(const Part& part) {
    const Value& value = catalog_.values[part.value];
    const std::span bytes = input_.take(part.size);
    contents_.read(part, bytes);
    require_finite(catalog_, part, bytes);
    const Hash hash = hash_of(bytes);
    const Chunk* old = base_.find(part);
    if (old != nullptr && old->hash() == hash) return inherited(*old);

    const std::span out = out_.subspan(used_);
    if (value.bytes < min_encoded_bytes) {
      std::copy(bytes.begin(), bytes.end(), out.begin());
      return {.whole = new_piece(bytes.size(), hash), .encoded = false};
    }
    const ChunkFormat format{value.info.dtype, value.grid.chunk_bytes};
    if (old != nullptr && old->encoded && base_.allows_deltas()) {
      const Chunk without_delta{old->whole};
      const std::span before = before_.take(part.size);
      base_.reader().read(without_delta, value, before);
      if (delta_pays(bytes, before, format.dtype)) {
        const std::size_t size = encode_delta(bytes, before, format, out);
        if (deltas_++ % chunks_per_check == 0) check_decodes(out.first(size), format, before, value);
        return {inherited(without_delta).whole, new_piece(size, hash)};
      }
    }
    const std::size_t size = encode_chunk(bytes, format, out);
    if (wholes_[format.dtype]++ % chunks_per_check == 0) check_decodes(out.first(size), format, bytes, value);
    return {new_piece(size, hash)};
  }

  /// Decodes a frame again and compares it. The hashes are taken before encoding, so without this check a faulty
  /// encoder would be noticed only at a restore.
  void check_decodes(Bytes frame, ChunkFormat format, Bytes encoded, const Value& value) {
    const std::span decoded = decoded_.take(encoded.size());
    if (!decode_chunk(frame, format, decoded) || std::memcmp(decoded.data(), encoded.data(), encoded.size()) != 0) {
      throw std::runtime_error(catalog_.label(value) +
                               " does not decode to what was compressed: zstd or this machine is faulty");
    }
  }

  /// Renumbers the files of a base's chunk, since the new file goes before them in the manifest.
  static Chunk inherited(Chunk chunk) {
    for_each_piece(chunk, [](Piece& piece) { ++piece.file; });
    return chunk;
  }

  Piece new_piece(std::size_t size, const Hash& hash) {
    used_ += size;
    return {own_file, static_cast<std::uint32_t>(size), used_ - size, hash};
  }

  const Contents& contents_;
  const Catalog& catalog_;
  const Base& base_;
  ChunkTable& table_;
  Buffer input_;
  Buffer before_;
  Buffer output_;
  Buffer decoded_;
  std::map<DType, std::uint64_t> wholes_;  ///< How many chunks it has encoded whole, and as differences.
  std::uint64_t deltas_ = 0;
  std::span<std::byte> out_;
  std::size_t used_ = 0;
};

ChunkTable write_chunks(File& file, const Contents& contents, const SnapshotInfo& info, const Base& base,
                        Meter& meter) {
  const auto& values = contents.catalog().values;
  ChunkTable table(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) table[i].resize(contents.has(values[i]) ? values[i].chunks() : 0);
  const auto batches = batches_of(contents);
  Hdf5File hdf5(file, info, base.empty() ? values.size() : 0);

  ThreadPool pool(contents.local_processes());
  std::vector<BatchEncoder> encoders;
  while (encoders.size() < pool.lanes()) encoders.emplace_back(contents, base, table);
  pool.run_in_order(
      batches.size(),
      [&](std::size_t batch, std::size_t lane) {
        encoders[lane].encode(batches[batch]);
        meter.add(bytes_in(batches[batch]));
      },
      [&](std::size_t batch, std::size_t lane) { encoders[lane].write(batches[batch], hdf5); });
  if (base.empty()) hdf5.write_partless(contents);
  hdf5.close();
  return table;
}

}  // namespace

Written write_data(Folder& folder, const Contents& contents, const SnapshotInfo& info, std::optional<int> rank,
                   const Base& base, Meter& meter) {
  DataFile own{names::data(info.id, rank, base.empty())};
  const auto file = folder.create(own.name);
  Written written;
  written.summary = {info, contents.raw_bytes(), base.empty(), base.turn(), base.files()};
  written.chunks = write_chunks(*file, contents, info, base, meter);
  contents.check_not_overwritten();
  // HDF5 writes out of order, so the file is hashed afterwards: from the page cache, while the disk catches up.
  own.size = file->size();
  Meter keepalive = meter.keepalive();
  own.hash = hash_of_file(*file, own.size, keepalive);
  file->sync();
  written.summary.files.insert(written.summary.files.begin(), own);
  drop_unused_files(written.summary, written.chunks);
  return written;
}

}  // namespace supervise::checkpoint
