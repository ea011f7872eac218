// This folder keeps snapshots in slots: shared memory that outlives the rank that filled it.
//
// A rank creates a memfd, maps it, and seals it so that no other process can ever write to it. To take a snapshot, it
// marks the slot invalid, copies its payload in, and marks the slot valid (layout.h). A rank that dies during the copy
// therefore leaves a slot that no reader accepts. Large GPU tensors may be copied while training goes on
// (async_copy.h).
//
// The rank passes the slot's descriptor to the supervisor, which hands it to the writer to be committed, and after a
// failure to the new ranks to be loaded. They read it with pread (slot_snapshot.cc).
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "checkpoint/io/descriptor.h"
#include "checkpoint/state/capture.h"
#include "checkpoint/state/snapshot.h"

namespace supervise::checkpoint {

class AsyncCopy;
namespace cuda {
class Copies;
}

/// The rank's side of a slot. Forked children inherit neither its mapping nor its descriptor.
class Slot {
 public:
  /// Allocates every page, so that the first copy is as fast as any. Throws std::system_error if it cannot.
  /// The name shows in /proc.
  explicit Slot(std::uint64_t capacity, const char* name = "supervise-slot");
  Slot(const Slot&) = delete;
  Slot& operator=(const Slot&) = delete;
  ~Slot();

  [[nodiscard]] std::uint64_t capacity() const;
  [[nodiscard]] int fd() const;

  /// Page-locks the slot so that GPUs can copy straight into it. fill() does that if need be, but it is as slow as
  /// allocating, so it is better done beforehand.
  void pin(int cuda_device);

  /// Marks the slot invalid, copies the payload, then marks it valid. The payload must fit.
  void fill(const Capture& capture, const SnapshotInfo& info);

  /// The first half of fill(), after which the slot is still invalid. It skips the tensors that `async` accepts.
  void begin_fill(const Capture& capture, const SnapshotInfo& info, AsyncCopy* async);
  /// The same without waiting for the copies from a GPU, which are left in the trainer's stream.
  void queue_fill(const Capture& capture, const SnapshotInfo& info);
  /// Marks the slot valid. With an AsyncCopy, call it only after that has finished and found nothing changed.
  void end_fill();

 private:
  class Mapping;

  void start_copies(const Capture& capture, const SnapshotInfo& info, AsyncCopy* async, cuda::Copies& from_devices);

  std::unique_ptr<Mapping> mapping_;
  std::uint64_t fills_ = 0;
};

/// The bytes of one slot, in this machine's memory or another's. Several threads may read at once.
class SlotBytes {
 public:
  virtual ~SlotBytes() = default;

  [[nodiscard]] virtual std::uint64_t size() const = 0;
  /// Reads less than asked only at the end of the slot. Throws std::system_error.
  [[nodiscard]] virtual std::size_t read(std::uint64_t offset, std::span<std::byte> into) const = 0;
};

std::unique_ptr<SlotBytes> local_slot(Descriptor slot);

/// Opens the snapshot `id` from the slots of all its ranks, in rank order. It reads them without mapping them.
/// Throws Damaged if one is torn or holds another snapshot, and RanksDisagree.
std::unique_ptr<Snapshot> open_slots(std::vector<std::unique_ptr<SlotBytes>> slots, SnapshotId id);
std::unique_ptr<Snapshot> open_slots(std::vector<Descriptor> slots, SnapshotId id);

/// Opens one rank's payload of the snapshot. Throws Damaged.
std::unique_ptr<RankPayload> open_rank_payload(Descriptor slot, const SnapshotInfo& info);

/// Makes a slot read-only for good. Returns false if some process can still write to it.
bool freeze_slot(int fd);

}  // namespace supervise::checkpoint
