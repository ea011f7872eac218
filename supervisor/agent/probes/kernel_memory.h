#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "checkpoint/io/descriptor.h"

namespace supervise::supervisor {

/// Cumulative counts, which name no process.
struct OomCounts {
  std::uint64_t cgroup = 0;
  std::uint64_t system = 0;
};

/// How far one limit is from making the kernel kill. Sizes are in bytes.
struct Room {
  std::uint64_t limit = 0;  ///< With the swap that may be used.
  std::uint64_t left = 0;   ///< What the kernel can reclaim or swap out counts as free.
  bool of_machine = false;
  bool kills_all = false;  ///< A kill takes this process too, as in a Kubernetes container.
  bool throttles = false;  ///< The limit is memory.high, past which the kernel stalls processes instead of killing.
};

struct MemoryReading {
  std::optional<std::uint64_t> limit;     ///< The tightest, with the swap that may be used.
  std::optional<std::uint64_t> headroom;  ///< What can be allocated before swapping or a kill. Cache counts as free.
  std::optional<Room> nearest;            ///< The limit with the least room left.
};

/// What the kernel says about memory for this process: its cgroup (v1 or v2), that cgroup's ancestors, and the
/// machine. It only reads, and never throws: what cannot be read is left out. Any thread may call it.
class KernelMemory {
 public:
  /// `root` holds proc/ and the cgroup mounts. Tests give a fixture tree.
  explicit KernelMemory(const std::filesystem::path& root = "/");

  [[nodiscard]] OomCounts oom_counts() const;
  /// Takes some microseconds, and allocates nothing.
  [[nodiscard]] MemoryReading read() const;

 private:
  /// Its files stay open. On v1 the two for swap count memory and swap together.
  struct Cgroup {
    Descriptor limit, high, usage, statistics, swap_limit, swap_usage, events;
    std::optional<std::uint64_t> inherited_limit;  ///< From an ancestor that a container cannot see.
    bool kills_all = false;
  };

  [[nodiscard]] std::uint64_t held_by(const Cgroup& cgroup) const;
  /// How much the cgroup may swap out in all, and how much more.
  [[nodiscard]] std::optional<Room> swap_of(const Cgroup& cgroup) const;

  std::filesystem::path proc_;
  Descriptor meminfo_;
  Descriptor zfs_cache_;
  std::vector<Cgroup> cgroups_;  ///< Our own first, then its ancestors as far as they are mounted.
  bool legacy_ = false;          ///< The memory controller is on cgroup v1.
};

}  // namespace supervise::supervisor
