#include "checkpoint/slot/slot.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <mutex>
#include <stdexcept>

#include "checkpoint/codec/kernels.h"
#include "checkpoint/codec/wire.h"
#include "checkpoint/cuda/cuda.h"
#include "checkpoint/io/posix.h"
#include "checkpoint/io/thread_pool.h"
#include "checkpoint/slot/async_copy.h"
#include "checkpoint/slot/layout.h"

namespace supervise::checkpoint {
namespace {

constexpr std::string_view thing = "the memory of a snapshot";
// From Linux 5.1 and 5.14, and so missing from older C libraries.
constexpr int seal_future_write = 0x10;
constexpr int populate_write = 23;

/// A range of one value, and where in the slot it goes.
struct Copy {
  std::size_t value = 0;
  std::uint64_t offset = 0;
  std::span<std::byte> to;
};

/// Groups the copying into tasks of a few MiB each, and returns the offset after the last value.
std::uint64_t plan_copies(const Capture& capture, std::byte* slot, AsyncCopy* async,
                          std::vector<std::vector<Copy>>& tasks) {
  constexpr std::uint64_t task_bytes = 8 << 20;
  const RankCatalog& of_rank = capture.rank_catalog();
  std::uint64_t start = slot_layout::first_value;
  std::uint64_t planned = 0;
  for (const Value& value : of_rank.catalog.values) {
    const std::uint64_t room = slot_layout::room_for(value, of_rank.rank);
    if (room == 0) continue;
    const Strided& memory = capture.memory(value.position);
    std::uint64_t offset = async == nullptr ? 0 : async->try_add(of_rank.catalog, value, memory, slot + start);
    while (offset < value.bytes) {
      // A strided tensor can be cut only between elements. Cutting at multiples of the alignment ensures that.
      planned = (planned + slot_layout::alignment - 1) / slot_layout::alignment * slot_layout::alignment;
      const std::uint64_t size = std::min(value.bytes - offset, task_bytes - planned % task_bytes);
      tasks.resize(planned / task_bytes + 1);
      tasks.back().push_back({value.position, offset, {slot + start + offset, size}});
      offset += size;
      planned += size;
    }
    start += room;
  }
  return start;
}

void perform(const Copy& copy, const Strided& memory) {
  if (memory.plain()) {
    copy_streaming({memory.data() + copy.offset, copy.to.size()}, copy.to.data());
  } else if (!memory.cuda()) {
    memory.gather(copy.offset, copy.to);
  }
}

/// The GPUs' copies are queued first, so that they run while the host copies its own values.
void perform_all(const std::vector<std::vector<Copy>>& tasks, const Capture& capture, cuda::Copies& from_devices) {
  std::vector<const std::vector<Copy>*> on_host;
  for (const std::vector<Copy>& task : tasks) {
    for (const Copy& copy : task) {
      const Strided& memory = capture.memory(copy.value);
      if (memory.cuda()) {
        from_devices.to_host(*memory.cuda(), memory.data() + copy.offset, copy.to);
      } else if (on_host.empty() || on_host.back() != &task) {
        on_host.push_back(&task);
      }
    }
  }
  const auto perform_task = [&](std::size_t task, std::size_t /*lane*/) {
    for (const Copy& copy : *on_host[task]) perform(copy, capture.memory(copy.value));
  };
  // Making a pool takes a system call, which is too dear for the few bytes of a StepRecord.
  if (on_host.size() == 1) perform_task(0, 0);
  if (on_host.size() > 1) ThreadPool(capture.local_processes()).run(on_host.size(), perform_task);
}

}  // namespace

/// A memfd and its one writable mapping, both kept from forked children.
class Slot::Mapping {
 public:
  Mapping(std::uint64_t size, const char* name) : size_(size) {
    check_file_size_limit(size, thing);
    const std::lock_guard lock(all().mutex);
    fd_.reset(::memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (!fd_ || ::ftruncate(fd_.get(), static_cast<off_t>(size)) != 0) throw_errno("create", thing);
    void* memory = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd_.get(), 0);
    if (memory == MAP_FAILED) throw_errno("map", thing);
    memory_ = {static_cast<std::byte*>(memory), Unmap{size}};
    if (::madvise(memory, size, MADV_DONTFORK) != 0) throw_errno("protect", thing);
    all().mappings.push_back(this);
  }
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() {
    const std::lock_guard lock(all().mutex);
    std::erase(all().mappings, this);
    fd_.reset();
  }

  void allocate() {
    ::madvise(data(), size_, MADV_DONTDUMP);
    ::madvise(data(), size_, MADV_HUGEPAGE);
    // These calls report a lack of memory as an error, where a page fault would kill us. They work in steps, because a
    // signal undoes the whole of the call that it interrupts.
    constexpr std::uint64_t step = 16 << 20;
    for (std::uint64_t at = 0; at < size_; at += step) {
      const std::uint64_t size = std::min(step, size_ - at);
      if (::madvise(data() + at, size, populate_write) == 0) continue;
      if (TEMP_FAILURE_RETRY(::fallocate(fd(), 0, static_cast<off_t>(at), static_cast<off_t>(size))) != 0) {
        throw_errno("allocate", thing);
      }
      std::memset(data() + at, 0, size);
    }
  }

  void seal() const {
    constexpr int fixed_size = F_SEAL_GROW | F_SEAL_SHRINK;
    if (::fcntl(fd(), F_ADD_SEALS, fixed_size | seal_future_write) == 0) return;
    if (errno != EINVAL || ::fcntl(fd(), F_ADD_SEALS, fixed_size) != 0) throw_errno("seal", thing);
  }

  void pin(int cuda_device) {
    if (!pinned_) pinned_ = std::make_unique<cuda::Pinned>(cuda_device, std::span(data(), size_));
  }

  [[nodiscard]] std::byte* data() const { return memory_.get(); }
  [[nodiscard]] std::uint64_t size() const { return size_; }
  [[nodiscard]] int fd() const { return fd_.get(); }

 private:
  struct Unmap {
    std::uint64_t size;
    void operator()(std::byte* memory) const { ::munmap(memory, size); }
  };

  struct Registry {
    std::mutex mutex;
    std::vector<Mapping*> mappings;
  };

  static Registry& all() {
    // Never destroyed: a process may fork while it exits.
    static Registry* const registry = [] {
      ::pthread_atfork([] { all().mutex.lock(); }, [] { all().mutex.unlock(); }, forget_in_child);
      return new Registry;
    }();
    return *registry;
  }

  static void forget_in_child() {
    for (Mapping* mapping : all().mappings) {
      mapping->fd_.reset();
      [[maybe_unused]] const std::byte* never_mapped_here = mapping->memory_.release();
      [[maybe_unused]] const cuda::Pinned* never_pinned_here = mapping->pinned_.release();
    }
    all().mutex.unlock();
  }

  std::uint64_t size_;
  Descriptor fd_;
  std::unique_ptr<std::byte, Unmap> memory_{nullptr, Unmap{0}};
  std::unique_ptr<cuda::Pinned> pinned_;
};

Slot::Slot(std::uint64_t capacity, const char* name)
    : mapping_(std::make_unique<Mapping>(std::max(capacity, slot_layout::first_value), name)) {
  mapping_->allocate();
  mapping_->seal();
}

Slot::~Slot() = default;

std::uint64_t Slot::capacity() const { return mapping_->size(); }

int Slot::fd() const { return mapping_->fd(); }

void Slot::pin(int cuda_device) { mapping_->pin(cuda_device); }

void Slot::fill(const Capture& capture, const SnapshotInfo& info) {
  begin_fill(capture, info, nullptr);
  end_fill();
}

void Slot::begin_fill(const Capture& capture, const SnapshotInfo& info, AsyncCopy* async) {
  cuda::Copies from_devices;
  start_copies(capture, info, async, from_devices);
  from_devices.wait();
  if (async != nullptr && !async->empty()) async->take_checksums();
}

void Slot::queue_fill(const Capture& capture, const SnapshotInfo& info) {
  cuda::Copies from_devices;
  start_copies(capture, info, nullptr, from_devices);
  from_devices.leave_running();
}

void Slot::start_copies(const Capture& capture, const SnapshotInfo& info, AsyncCopy* async,
                        cuda::Copies& from_devices) {
  std::byte* const slot = mapping_->data();
  if (slot == nullptr) throw std::logic_error("a forked child cannot take its parent's snapshot");
  if (capture.slot_bytes() > capacity())
    throw std::length_error("the snapshot does not fit the memory that was set aside for it");
  if (capture.cuda_device()) pin(*capture.cuda_device());
  WireWriter out(slot_layout::magic, capture.rank_catalog().has_shards());
  write_info(out, info);
  write_rank_catalog(out, capture.rank_catalog());
  const std::string table = std::move(out).seal();
  std::vector<std::vector<Copy>> tasks;
  const std::uint64_t table_offset = plan_copies(capture, slot, async, tasks);

  auto& header = *reinterpret_cast<slot_layout::Header*>(slot);
  __atomic_store_n(&header.fill, 0, __ATOMIC_SEQ_CST);
  perform_all(tasks, capture, from_devices);
  std::copy(table.begin(), table.end(), reinterpret_cast<char*>(slot + table_offset));
  header.table_offset = table_offset;
  header.table_size = table.size();
}

void Slot::end_fill() {
  __atomic_store_n(&reinterpret_cast<slot_layout::Header*>(mapping_->data())->fill, ++fills_, __ATOMIC_SEQ_CST);
}

bool freeze_slot(int fd) {
  if (::fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE) == 0) return true;
  if (errno != EBUSY) throw_errno("freeze", thing);
  return false;
}

}  // namespace supervise::checkpoint
