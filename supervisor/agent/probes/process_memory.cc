#include "supervisor/agent/probes/process_memory.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <sstream>

#include "supervisor/agent/probes/process_table.h"

namespace supervise::supervisor {
namespace {

constexpr std::uint64_t kib = 1024;

std::uint64_t field(const std::string& text, const std::string& name) {
  const std::size_t at = text.find('\n' + name + ':');
  return at == text.npos ? 0 : std::strtoull(text.c_str() + at + name.size() + 2, nullptr, 10);
}

}  // namespace

ProcessStatus parse_status(const std::string& text) {
  const std::uint64_t resident = field(text, "VmRSS");
  const bool itemised = resident == 0 || text.find("\nRssAnon:") != text.npos;
  const std::uint64_t in_memory = itemised ? field(text, "RssAnon") + field(text, "RssShmem") : resident;
  return {.held = kib * (in_memory + field(text, "VmSwap")),
          .transient = kib * (std::max(field(text, "VmHWM"), resident) - resident),
          .traced = field(text, "TracerPid") != 0,
          .itemised = itemised};
}

ProcessStatus read_status(pid_t pid) { return parse_status(read_proc(pid, "status").value_or("")); }

std::uint64_t proportional_memory(pid_t pid) {
  const std::string text = read_proc(pid, "smaps_rollup").value_or("");
  if (text.find("Pss_Anon") != text.npos) {
    return kib * (field(text, "Pss_Anon") + field(text, "Pss_Shmem") + field(text, "SwapPss"));
  }
  const ProcessStatus status = read_status(pid);
  // Kernels before 5.3 do not split the figure, so it includes mapped files.
  if (!text.empty()) return std::min(status.held, kib * (field(text, "Pss") + field(text, "SwapPss")));
  // gVisor does not say what is shared. Counting each forked loader worker in full would end a job that fits, so a
  // child is taken to share all that its parent holds.
  const auto process = status.itemised ? std::nullopt : inspect(pid);
  if (!process || process->parent == ::getpid()) return status.held;
  return status.held - std::min(status.held, read_status(process->parent).held);
}

std::uint64_t mapped_slots(pid_t pid) {
  std::istringstream maps(read_proc(pid, "maps").value_or(""));
  std::uint64_t bytes = 0;
  for (std::string line; std::getline(maps, line);) {
    if (line.find("memfd:supervise-slot") == line.npos) continue;
    char* dash = nullptr;
    const std::uint64_t begin = std::strtoull(line.c_str(), &dash, 16);
    bytes += std::strtoull(dash + 1, nullptr, 16) - begin;
  }
  return bytes;
}

}  // namespace supervise::supervisor
