// One process's memory, in bytes. Page cache is left out: the kernel reclaims it rather than kill.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>

namespace supervise::supervisor {

struct ProcessStatus {
  std::uint64_t held = 0;       ///< Anonymous, shared and swapped memory, with shared pages counted in full.
  std::uint64_t transient = 0;  ///< How much more it held at its peak.
  bool traced = false;
  /// False on gVisor, which gives only the resident size. `held` is then that, with mapped files and all.
  bool itemised = true;
};

/// From the text of /proc/PID/status.
ProcessStatus parse_status(const std::string& text);

/// Cheap to read.
ProcessStatus read_status(pid_t pid);

/// Like `held`, with each shared page divided among its sharers. It walks the page tables, at some 10 ms a GiB.
std::uint64_t proportional_memory(pid_t pid);

/// How much of its memory is snapshot slots.
std::uint64_t mapped_slots(pid_t pid);

}  // namespace supervise::supervisor
