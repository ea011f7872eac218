#include "supervisor/agent/probes/kernel_memory.h"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <fstream>
#include <iterator>
#include <sstream>
#include <string>

#include "supervisor/base/system.h"

namespace supervise::supervisor {
namespace {

namespace fs = std::filesystem;
using Bytes = std::optional<std::uint64_t>;

/// The number that ends the first line. Nothing for "max", and for the huge number that stands for it in cgroup v1.
Bytes number_in(std::string_view text) {
  constexpr std::uint64_t unlimited = std::uint64_t{1} << 62;
  text = text.substr(0, text.find('\n'));
  const bool in_kib = text.ends_with(" kB");
  if (in_kib) text.remove_suffix(3);
  text.remove_prefix(text.rfind(' ') + 1);
  std::uint64_t value = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), value).ec != std::errc{} || value >= unlimited)
    return std::nullopt;
  return in_kib ? value * 1024 : value;
}

/// The number on the line that begins with the word `key`.
Bytes field_in(std::string_view text, std::string_view key) {
  for (std::size_t at = text.find(key); at != text.npos; at = text.find(key, at + 1)) {
    if ((at == 0 || text[at - 1] == '\n') && text.substr(at + key.size()).starts_with(' '))
      return number_in(text.substr(at));
  }
  return std::nullopt;
}

/// What one of the kernel's small files says now.
class Contents {
 public:
  explicit Contents(const Descriptor& file)
      : size_(file ? std::max<ssize_t>(0, ::pread(file.get(), buffer_.data(), buffer_.size(), 0)) : 0) {}

  [[nodiscard]] Bytes number() const { return number_in(text()); }
  [[nodiscard]] Bytes field(std::string_view key) const { return field_in(text(), key); }

 private:
  [[nodiscard]] std::string_view text() const { return {buffer_.data(), static_cast<std::size_t>(size_)}; }

  std::array<char, 8192> buffer_;
  ssize_t size_;
};

Descriptor open_file(const fs::path& path) { return Descriptor(::open(path.c_str(), O_RDONLY | O_CLOEXEC)); }

Bytes least(Bytes a, Bytes b) { return a && b ? std::min(a, b) : a ? a : b; }

std::uint64_t excess(std::uint64_t of, std::uint64_t over) { return of - std::min(of, over); }

bool lists_memory(const std::string& list) { return ("," + list + ",").find(",memory,") != std::string::npos; }

struct OwnCgroup {
  fs::path cgroup;
  bool legacy = false;
};

/// Where both versions are mounted, the memory controller is on v1 if v1 lists it.
std::optional<OwnCgroup> find_own_cgroup(const fs::path& proc) {
  std::optional<OwnCgroup> found;
  std::ifstream in(proc / "self/cgroup");
  for (std::string id, controllers, path;
       std::getline(in, id, ':') && std::getline(in, controllers, ':') && std::getline(in, path);) {
    if (lists_memory(controllers)) return OwnCgroup{path, true};
    if (controllers.empty()) found = OwnCgroup{path, false};
  }
  return found;
}

struct Mount {
  fs::path shown;  ///< The cgroup at its top: in a container, often the container's own.
  fs::path point;
};

Mount mount_of(const fs::path& proc, bool legacy) {
  std::ifstream in(proc / "self/mountinfo");
  for (std::string line; std::getline(in, line);) {
    std::istringstream stream(line);
    const std::vector<std::string> words{std::istream_iterator<std::string>(stream), {}};
    const auto dash = std::ranges::find(words, "-");
    if (dash - words.begin() < 5 || words.end() - dash < 4) continue;
    if (legacy ? dash[1] == "cgroup" && lists_memory(dash[3]) : dash[1] == "cgroup2") return {words[3], words[4]};
  }
  return {"/", legacy ? "/sys/fs/cgroup/memory" : "/sys/fs/cgroup"};
}

}  // namespace

KernelMemory::KernelMemory(const fs::path& root)
    : proc_(root / "proc"),
      meminfo_(open_file(proc_ / "meminfo")),
      zfs_cache_(open_file(proc_ / "spl/kstat/zfs/arcstats")) {
  const auto member = find_own_cgroup(proc_);
  if (!member) return;
  legacy_ = member->legacy;
  const auto mount = mount_of(proc_, legacy_);
  std::vector<fs::path> folders{root / mount.point.relative_path()};
  for (const auto& name : member->cgroup.lexically_relative(mount.shown)) {
    if (name == "." || name == "..") break;
    folders.insert(folders.begin(), folders.front() / name);
  }

  bool kills_all = false;
  for (const fs::path& folder : folders) {
    const auto file = [&](const char* v2, const char* v1) { return open_file(folder / (legacy_ ? v1 : v2)); };
    kills_all = kills_all || Contents(open_file(folder / "memory.oom.group")).number() == 1;
    Cgroup& cgroup = cgroups_.emplace_back();
    cgroup.limit = file("memory.max", "memory.limit_in_bytes");
    if (!legacy_) cgroup.high = open_file(folder / "memory.high");
    cgroup.usage = file("memory.current", "memory.usage_in_bytes");
    cgroup.statistics = file("memory.stat", "memory.stat");
    cgroup.swap_limit = file("memory.swap.max", "memory.memsw.limit_in_bytes");
    cgroup.swap_usage = file("memory.swap.current", "memory.memsw.usage_in_bytes");
    cgroup.events = file("memory.events", "memory.oom_control");
    cgroup.kills_all = kills_all;
  }
  Cgroup& top = cgroups_.back();
  if (legacy_) top.inherited_limit = Contents(top.statistics).field("hierarchical_memory_limit");
  // The top's own limit may change, so it must not be remembered.
  if (top.inherited_limit == Contents(top.limit).number()) top.inherited_limit.reset();
}

OomCounts KernelMemory::oom_counts() const {
  OomCounts counts{.system = field_in(read_tail(proc_ / "vmstat").value_or(""), "oom_kill").value_or(0)};
  // A kill is counted in its victim's cgroup, whichever limit caused it. Ancestors would add other jobs' kills, so
  // only the nearest cgroup with the controller is read.
  for (const Cgroup& cgroup : cgroups_) {
    if (const auto kills = Contents(cgroup.events).field("oom_kill")) {
      counts.cgroup = *kills;
      break;
    }
  }
  return counts;
}

/// What the kernel cannot reclaim. Shared memory is on the anonymous lists, so it counts.
std::uint64_t KernelMemory::held_by(const Cgroup& cgroup) const {
  const Bytes before = Contents(cgroup.usage).number();
  const Contents statistics(cgroup.statistics);
  // Cache that is dropped between two reads must not be taken for memory that is held.
  const std::uint64_t used = least(before, Contents(cgroup.usage).number()).value_or(0);
  const auto part = [&](const char* key) { return statistics.field(key).value_or(0); };
  if (!legacy_) {
    if (!statistics.field("inactive_file")) return 0;
    return excess(used, part("active_file") + part("inactive_file") + part("slab_reclaimable"));
  }
  // v1 does not say how much of the kernel's own memory can be reclaimed. What page tables and stacks may need cannot.
  constexpr std::uint64_t bytes_mapped_by_one = 512;
  constexpr std::uint64_t stacks = 2 << 20;
  const std::uint64_t own = part("total_active_anon") + part("total_inactive_anon") + part("total_unevictable");
  return std::min(excess(used, part("total_active_file") + part("total_inactive_file")),
                  own + own / bytes_mapped_by_one + stacks);
}

std::optional<Room> KernelMemory::swap_of(const Cgroup& cgroup) const {
  const Bytes most = Contents(cgroup.swap_limit).number();
  if (!most) return std::nullopt;
  const auto without = [this](const Descriptor& memory) { return legacy_ ? Contents(memory).number().value_or(0) : 0; };
  const std::uint64_t limit = excess(*most, without(cgroup.limit));
  const std::uint64_t used = excess(Contents(cgroup.swap_usage).number().value_or(0), without(cgroup.usage));
  return Room{.limit = limit, .left = excess(limit, used)};
}

MemoryReading KernelMemory::read() const {
  const Contents machine(meminfo_);
  Room swap{.limit = machine.field("SwapTotal:").value_or(0), .left = machine.field("SwapFree:").value_or(0)};
  for (const Cgroup& cgroup : cgroups_) {
    if (const auto allowed = swap.limit > 0 ? swap_of(cgroup) : std::nullopt)
      swap = {.limit = std::min(swap.limit, allowed->limit), .left = std::min(swap.left, allowed->left)};
  }

  MemoryReading reading;
  const auto consider = [&](Room room) {
    reading.headroom = least(reading.headroom, room.left);
    room.limit += swap.limit;
    room.left += swap.left;
    reading.limit = least(reading.limit, room.limit);
    if (!reading.nearest || room.left < reading.nearest->left) reading.nearest = room;
  };
  if (const Bytes total = machine.field("MemTotal:")) {
    // ZFS has a cache of its own, which the kernel does not count as available.
    const Contents zfs(zfs_cache_);
    const std::uint64_t cached = excess(zfs.field("size").value_or(0), zfs.field("c_min").value_or(0));
    // The kernel also counts caches of its own as available, of which the last are in use.
    constexpr std::uint64_t max_in_use = 32 << 20;
    const std::uint64_t in_use = std::min(machine.field("SReclaimable:").value_or(0), max_in_use);
    consider({.limit = *total,
              .left = excess(machine.field("MemAvailable:").value_or(*total) + cached, in_use),
              .of_machine = true,
              .kills_all = !cgroups_.empty() && cgroups_.back().kills_all});
  }
  for (const Cgroup& cgroup : cgroups_) {
    // Past memory.high, a job that has nothing to reclaim or swap out all but stops, and never reaches memory.max.
    const Bytes hard = least(Contents(cgroup.limit).number(), cgroup.inherited_limit);
    if (const Bytes most = least(hard, Contents(cgroup.high).number())) {
      consider({.limit = *most,
                .left = excess(*most, held_by(cgroup)),
                .kills_all = cgroup.kills_all,
                .throttles = most != hard});
    }
  }
  return reading;
}

}  // namespace supervise::supervisor
