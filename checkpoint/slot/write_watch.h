#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "checkpoint/io/buffer.h"
#include "checkpoint/io/descriptor.h"

namespace supervise::checkpoint {

/// Has the kernel note every write to some pages of this process, whoever makes it. A write is not held up, and raises
/// no signal. It needs Linux 6.7 and the userfaultfd call, which a container may forbid, but no privilege.
class WriteWatch {
 public:
  WriteWatch();
  WriteWatch(const WriteWatch&) = delete;
  WriteWatch& operator=(const WriteWatch&) = delete;
  ~WriteWatch() { clear(); }

  /// Whether this kernel can do it.
  explicit operator bool() const { return static_cast<bool>(pagemap_); }

  /// Watches the whole pages within `memory`, and returns them. It is none if they cannot be watched, or if they are
  /// shared or a file's, which another process could change unseen.
  Bytes add(Bytes memory);
  /// Whether pages that add() returned are all still there, and have not been written to. It errs only on the safe
  /// side, as for a page that the kernel was moving during add().
  [[nodiscard]] bool untouched(Bytes pages) const;
  /// Ends all watching, so that writes run at full speed again.
  void clear();

 private:
  Descriptor faults_;
  Descriptor pagemap_;
  std::vector<Bytes> watched_;
};

/// Copies this process's own memory. Returns false, where memcpy would crash, if it has been unmapped.
bool copy_if_mapped(Bytes from, std::byte* to);

}  // namespace supervise::checkpoint
