#include "supervisor/probes/process_memory.h"

#include <algorithm>
#include <cstdlib>
#include <sstream>

#include "supervisor/probes/process_table.h"

namespace supervise::supervisor {
namespace {

constexpr std::uint64_t kib = 1024;

std::uint64_t field(const std::string& text, const std::string& name) {
  const std::size_t at = text.find('\n' + name + ':');
  return at == text.npos ? 0 : std::strtoull(text.c_str() + at + name.size() + 2, nullptr, 10);
}

}  // namespace

ProcessStatus read_status(pid_t pid) {
  const std::string text = read_proc(pid, "status").value_or("");
  const std::uint64_t resident = field(text, "VmRSS");
  return {.held = kib * (field(text, "RssAnon") + field(text, "RssShmem") + field(text, "VmSwap")),
          .transient = kib * (std::max(field(text, "VmHWM"), resident) - resident),
          .traced = field(text, "TracerPid") != 0};
}

std::uint64_t proportional_memory(pid_t pid) {
  const std::string text = read_proc(pid, "smaps_rollup").value_or("");
  if (text.find("Pss_Anon") != text.npos) {
    return kib * (field(text, "Pss_Anon") + field(text, "Pss_Shmem") + field(text, "SwapPss"));
  }
  // Kernels before 5.3 do not split the figure, so it includes mapped files.
  const std::uint64_t held = read_status(pid).held;
  return text.empty() ? held : std::min(held, kib * (field(text, "Pss") + field(text, "SwapPss")));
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
