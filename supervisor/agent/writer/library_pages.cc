#include "supervisor/agent/writer/library_pages.h"

#include <sys/mman.h>

#include <cstdint>
#include <fstream>
#include <optional>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

namespace supervise::supervisor {

void unmap_library_pages() {
  using Range = std::pair<std::uintptr_t, std::uintptr_t>;
  std::vector<Range> clean;
  std::optional<Range> candidate;
  std::ifstream smaps("/proc/self/smaps");
  for (std::string line; std::getline(smaps, line);) {
    std::string name;
    std::string value;
    std::istringstream(line) >> name >> value;
    if (!name.ends_with(':')) {
      candidate.reset();
      if ((value != "r--p" && value != "r-xp") || line.find(" /") == line.npos) continue;
      candidate = {std::stoull(name, nullptr, 16), std::stoull(name.substr(name.find('-') + 1), nullptr, 16)};
    } else if (candidate && (name == "Anonymous:" || name == "Swap:")) {
      // Such pages hold what the loader or a debugger wrote, which the file does not have. Swap is listed second.
      if (value != "0") candidate.reset();
      if (candidate && name == "Swap:") clean.push_back(*candidate);
    }
  }
  for (const auto& [begin, end] : clean) {
    ::madvise(reinterpret_cast<void*>(begin), end - begin, MADV_DONTNEED);  // NOLINT(performance-no-int-to-ptr)
  }
}

}  // namespace supervise::supervisor
