#pragma once

#include <functional>
#include <span>
#include <vector>

#include "checkpoint/io/buffer.h"
#include "checkpoint/io/progress.h"
#include "checkpoint/state/catalog.h"

namespace supervise::checkpoint {

/// Values and their bytes, wherever those are: in the trainer's memory, in slots or on disk.
class Contents {
 public:
  virtual ~Contents() = default;

  [[nodiscard]] virtual const Catalog& catalog() const = 0;
  /// Returns false for a value whose bytes are in another rank's payload.
  [[nodiscard]] virtual bool has(const Value& /*value*/) const { return true; }
  /// Fills `into`, which is `part.size` long. Several threads may read at once.
  virtual void read(const Part& part, std::span<std::byte> into) const = 0;
  /// Throws Damaged if the bytes have been overwritten since they were opened, so that what was read is worthless.
  virtual void check_not_overwritten() const {}
  /// How many processes on this node save their contents at the same time as this one, and so divide its cores.
  [[nodiscard]] virtual int local_processes() const { return 1; }

  /// The size of the values that it has, with tied ones counted once.
  [[nodiscard]] std::uint64_t raw_bytes() const;
};

/// Consecutive parts that are enough work to hand to a thread.
using Batch = std::vector<Part>;

std::uint64_t bytes_in(const Batch& batch);

/// Every part that `contents` has, in order.
std::vector<Batch> batches_of(const Contents& contents);

/// Reads every part, and calls `visit` from several threads.
void for_each_part(const Contents& contents, Meter& meter, const std::function<void(const Part&, Bytes)>& visit);

/// Throws NotFinite if the value must be finite and these bytes of it are not.
void require_finite(const Catalog& catalog, const Part& part, Bytes bytes);

}  // namespace supervise::checkpoint
