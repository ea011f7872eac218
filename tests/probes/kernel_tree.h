#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

namespace supervise::supervisor {

/// Stands in for /proc and the cgroup mounts.
class KernelTree : public testing::Test {
 protected:
  KernelTree() {
    std::string name = testing::TempDir() + "kernel-XXXXXX";
    root = mkdtemp(name.data());
    write("proc/meminfo", "MemTotal:  1000 kB\nMemFree:  10 kB\nMemAvailable:  600 kB\n");
    write("proc/vmstat", "pgfault 77\noom_kill 5\n");
  }
  ~KernelTree() override { std::filesystem::remove_all(root); }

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

  std::filesystem::path root;
};

}  // namespace supervise::supervisor
