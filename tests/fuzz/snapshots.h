#pragma once

#include <string>

#include "checkpoint/codec/hash.h"
#include "checkpoint/export/export.h"
#include "tests/checkpoint/faulty_file_system.h"
#include "tests/checkpoint/model.h"

namespace supervise::fuzzing {

/// Small, since the fuzzer's speed is its reach, but large enough to be compressed.
inline constexpr checkpoint::testing::ModelSize model_size{.frozen = 130, .trained = 130, .sharded_rows = 70};

/// Adds the checksum, which no fuzzer could guess, so that the input reaches the parser behind it.
inline std::string sealed(std::string_view body) {
  const checkpoint::Hash hash = checkpoint::hash_of(std::as_bytes(std::span(body)));
  return std::string(body).append(reinterpret_cast<const char*>(hash.data()), hash.size());
}

inline std::string unsealed(const std::string& bytes) {
  return bytes.substr(0, bytes.size() - sizeof(checkpoint::Hash));
}

/// Runs `read`, which may refuse its input in any of the documented ways.
template <typename Read>
void may_refuse(Read read) {
  try {
    read();
  } catch (const checkpoint::Damaged&) {
    return;
  } catch (const checkpoint::Unsupported&) {
    return;
  } catch (const checkpoint::RanksDisagree&) {
    return;
  } catch (const checkpoint::NotFinite&) {
    return;
  } catch (const StateMismatch&) {
    return;
  }
}

/// Reads a snapshot in every way that the product does.
inline void use(checkpoint::Snapshot& snapshot) {
  may_refuse([&] { check_finite(snapshot); });
  may_refuse([&] {
    checkpoint::testing::FaultyFileSystem disk;
    export_snapshot(snapshot, "/out.safetensors", {}, disk);
  });
  const auto read_all = [](StateReader& in) {
    for (const std::string& name : in.names()) {
      in.skip(name);
      may_refuse([&] { in.bytes(name); });
      may_refuse([&] { in.integer(name); });
      may_refuse([&] {
        const TensorInfo info = in.describe(name);
        if (checkpoint::byte_count(info) > 1 << 20) return;
        std::string memory(checkpoint::byte_count(info).value(), '\0');
        in.tensor(name, {memory.data(), info.dtype, info.shape});
        if (!checkpoint::can_be_sharded(info)) return;
        Shard shard{info.shape, info.shape};
        std::vector<std::int64_t> rest = info.shape;
        for (std::size_t axis = 0; axis < rest.size(); ++axis) rest[axis] -= shard.offset[axis] /= 3;
        in.shard(name, {memory.data(), info.dtype, rest}, shard);
      });
    }
  };
  may_refuse([&] { load(snapshot, {1, 2}, {{"model", {{}, read_all}}}); });
}

}  // namespace supervise::fuzzing
