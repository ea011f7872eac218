// Runs one operation of the checkpoint engine for each line of input, and answers with a line of JSON.
// That lets the benchmark alternate between us and a baseline, so that both meet the same noise.
#include <fcntl.h>
#include <fmt/core.h>
#include <zstd.h>

#include <chrono>
#include <cstring>
#include <fstream>
#include <iostream>
#include <map>
#include <optional>

#include "checkpoint/codec/chunk_codec.h"
#include "checkpoint/state/dtype.h"
#include "tests/bench/process_status.h"
#include "tests/checkpoint/model.h"

namespace supervise::checkpoint {
namespace {

struct Tensor {
  std::string name;
  TensorInfo info;
  std::vector<std::byte> bytes;
};

using Figures = std::map<std::string, std::uint64_t>;

class Bench {
 public:
  explicit Bench(const std::filesystem::path& run_dir) : store_(run_dir) {}

  /// Takes "COUNT ELEMENTS", and makes that many float32 tensors of noise.
  Figures generate(std::istream& in) {
    std::size_t count = 0;
    std::int64_t elements = 0;
    in >> count >> elements;
    tensors_.clear();
    for (std::size_t i = 0; i < count; ++i) {
      const auto values = testing::noise(static_cast<std::size_t>(elements), i);
      const Bytes bytes = std::as_bytes(std::span(values));
      tensors_.push_back(
          {fmt::format("layers.{}.weight", i), {DType::float32, {elements}}, {bytes.begin(), bytes.end()}});
    }
    return {};
  }

  /// Takes the path of a file that has, for each tensor, a line "NAME DTYPE DIMENSIONS EXTENT..." and then its bytes.
  Figures read(std::istream& in) {
    std::string path;
    std::getline(in >> std::ws, path);
    std::ifstream file(path, std::ios::binary);
    tensors_.clear();
    std::size_t dimensions = 0;
    for (std::string name, dtype; file >> name >> dtype >> dimensions;) {
      TensorInfo info{dtype == "bfloat16" ? DType::bfloat16 : DType::float32, std::vector<std::int64_t>(dimensions)};
      for (auto& extent : info.shape) file >> extent;
      std::vector<std::byte> bytes(byte_count(info).value());
      file.ignore().read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes));
      tensors_.push_back({name, info, std::move(bytes)});
    }
    return {};
  }

  Figures copy(std::istream&) {
    copies_.resize(tensors_.size());
    for (std::size_t i = 0; i < tensors_.size(); ++i) {
      copies_[i].resize(tensors_[i].bytes.size());
      std::memcpy(copies_[i].data(), tensors_[i].bytes.data(), copies_[i].size());
    }
    return {};
  }

  Figures new_slot(std::istream&) {
    slot_.reset();
    slot_.emplace(Capture({}, tracked_).slot_bytes());
    return {};
  }

  Figures snapshot(std::istream&) {
    info_.step = ++info_.id.sequence;
    slot_->fill(Capture({}, tracked_), info_);
    return {};
  }

  Figures commit(std::istream&) {
    store_.write_snapshot(*open_slot());
    return sizes(store_.commit(info_));
  }

  Figures write_rank_payload(std::istream&) {
    info_.step = ++info_.id.sequence;
    store_.write_rank_payload(Capture({}, tracked_), info_);
    return sizes(store_.commit(info_));
  }

  Figures load_slot(std::istream&) {
    load(*open_slot(), {}, tracked_);
    return {};
  }

  Figures load_disk(std::istream&) {
    load(*store_.open_for_one_rank(store_.ids().back()), {}, tracked_);
    return {};
  }

  /// All that a commit computes: the finite check, the hash of the values, the frame, and the hash of the file.
  Figures encode(std::istream&) {
    return compress_each([](Bytes values, ChunkFormat format, std::span<std::byte> out) {
      if (!all_finite(values, format.dtype)) throw NotFinite("the benchmark's state is not finite");
      hash_of(values);
      const std::size_t size = encode_chunk(values, format, out);
      hash_of(out.first(size));
      return size;
    });
  }

  Figures zstd(std::istream&) {
    const std::unique_ptr<ZSTD_CCtx, std::size_t (*)(ZSTD_CCtx*)> context(ZSTD_createCCtx(), ZSTD_freeCCtx);
    return compress_each([&](Bytes values, ChunkFormat, std::span<std::byte> out) {
      return ZSTD_compressCCtx(context.get(), out.data(), out.size(), values.data(), values.size(), 1);
    });
  }

 private:
  static Figures sizes(const Checkpoint& checkpoint) {
    return {{"raw", checkpoint.raw_bytes}, {"stored", checkpoint.stored_bytes}, {"full", checkpoint.full}};
  }

  template <typename Compress>
  Figures compress_each(Compress compress) {
    const Capture capture({}, tracked_);
    Buffer out;
    std::uint64_t stored = 0;
    for (const Batch& batch : batches_of(capture)) {
      for (const Part& part : batch) {
        const Value& value = capture.catalog().values[part.value];
        stored += compress(Bytes(tensors_[part.value].bytes).subspan(part.offset, part.size),
                           {value.info.dtype, value.grid.chunk_bytes}, out.take(frame_bound(value.grid.chunk_bytes)));
      }
    }
    return {{"raw", capture.raw_bytes()}, {"stored", stored}};
  }

  std::unique_ptr<Snapshot> open_slot() {
    std::vector<Descriptor> slots;
    slots.emplace_back(::fcntl(slot_->fd(), F_DUPFD_CLOEXEC, 0));
    return open_slots(std::move(slots), info_.id);
  }

  void save(StateWriter& out) {
    for (const auto& [name, info, bytes] : tensors_) {
      out.tensor(name, {bytes.data(), info.dtype, info.shape}, Scope::replicated);
    }
  }

  void restore(StateReader& in) {
    for (auto& [name, info, bytes] : tensors_) in.tensor(name, {bytes.data(), info.dtype, info.shape});
  }

  Store store_;
  std::vector<Tensor> tensors_;
  std::vector<std::vector<std::byte>> copies_;
  std::vector<Tracked> tracked_{{"model", {[this](auto& out) { save(out); }, [this](auto& in) { restore(in); }}}};
  std::optional<Slot> slot_;
  SnapshotInfo info_;
};

void serve(const std::filesystem::path& run_dir) {
  const std::map<std::string, Figures (Bench::*)(std::istream&)> operations = {
      {"generate", &Bench::generate},
      {"read", &Bench::read},
      {"copy", &Bench::copy},
      {"new_slot", &Bench::new_slot},
      {"snapshot", &Bench::snapshot},
      {"commit", &Bench::commit},
      {"write_rank_payload", &Bench::write_rank_payload},
      {"load_slot", &Bench::load_slot},
      {"load_disk", &Bench::load_disk},
      {"encode", &Bench::encode},
      {"zstd", &Bench::zstd}};
  Bench bench(run_dir);
  for (std::string name; std::cin >> name;) {
    const std::uint64_t resident = reset_peak_memory();
    const auto start = std::chrono::steady_clock::now();
    const Figures figures = (bench.*operations.at(name))(std::cin);
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    std::cout << fmt::format(R"({{"seconds": {}, "memory": {})", elapsed.count(), peak_memory_above(resident));
    for (const auto& [key, value] : figures) std::cout << fmt::format(R"(, "{}": {})", key, value);
    std::cout << "}\n" << std::flush;
  }
}

}  // namespace
}  // namespace supervise::checkpoint

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: checkpoint_bench RUN_DIR < OPERATIONS\n";
    return 2;
  }
  supervise::checkpoint::serve(argv[1]);
}
