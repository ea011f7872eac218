#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>

#include "tests/temporary_folder.h"

namespace supervise::supervisor {

/// Stands in for /proc and the cgroup mounts.
class KernelTree : public testing::Test {
 protected:
  KernelTree() {
    write("proc/meminfo", "MemTotal:  1000 kB\nMemFree:  10 kB\nMemAvailable:  600 kB\n");
    write("proc/vmstat", "pgfault 77\noom_kill 5\n");
  }

  void write(const std::filesystem::path& file, const std::string& text) const {
    std::filesystem::create_directories((root / file).parent_path());
    std::ofstream(root / file) << text;
  }

  /// As a container on cgroup v2 sees it.
  void contain(std::uint64_t limit) const {
    write("proc/self/cgroup", "0::/\n");
    write("sys/fs/cgroup/memory.max", std::to_string(limit) + '\n');
    write("sys/fs/cgroup/memory.stat", "inactive_file 0\n");
    write("sys/fs/cgroup/memory.current", "0\n");
  }

  /// In one write, since a thread may be reading.
  void hold(std::uint64_t bytes) const {
    std::fstream(root / "sys/fs/cgroup/memory.current")
        << std::string(20 - std::to_string(bytes).size(), ' ') + std::to_string(bytes) + '\n';
  }

  TemporaryFolder folder;
  std::filesystem::path root = folder.path();
};

}  // namespace supervise::supervisor
