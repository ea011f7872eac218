#include "supervisor/agent/probes/kernel_memory.h"

#include <gtest/gtest.h>

#include "tests/probes/kernel_tree.h"

namespace supervise::supervisor {
namespace {

TEST_F(KernelTree, WithoutCgroupsTheMachineIsTheLimit) {
  const KernelMemory memory(root);
  EXPECT_EQ(memory.read().limit, 1000 * 1024);
  EXPECT_EQ(memory.read().headroom, 600 * 1024);
  EXPECT_EQ(memory.oom_counts().system, 5);
  EXPECT_EQ(memory.oom_counts().cgroup, 0);
}

TEST_F(KernelTree, WhatCannotBeReadIsLeftOut) {
  write("empty/proc/self/cgroup", "nonsense\n");
  write("empty/proc/meminfo", "MemTotal:\n");
  const KernelMemory memory(root / "empty");
  EXPECT_EQ(memory.read().limit, std::nullopt);
  EXPECT_EQ(memory.read().headroom, std::nullopt);
  EXPECT_EQ(memory.oom_counts().system, 0);
}

TEST_F(KernelTree, V2TakesAnAncestorsLimitButOnlyItsOwnKills) {
  write("proc/self/cgroup", "0::/job/step/task\n");
  write("proc/self/mountinfo", "30 1 0:26 / /groups rw shared:4 - cgroup2 cgroup2 rw\n");
  write("groups/job/memory.max", "8000\n");
  write("groups/job/memory.current", "7000\n");
  write("groups/job/memory.stat", "anon 3000\nfile 4000\nshmem 1000\ninactive_file 2000\nactive_file 1000\n");
  write("groups/job/memory.events", "oom_kill 9\n");
  write("groups/job/step/memory.max", "max\n");
  write("groups/job/step/memory.events", "oom 4\noom_kill 2\noom_group_kill 0\n");
  write("groups/job/step/task/cgroup.procs", "1\n");
  const KernelMemory memory(root);
  EXPECT_EQ(memory.read().limit, 8000);
  EXPECT_EQ(memory.read().headroom, 4000);
  EXPECT_EQ(memory.oom_counts().cgroup, 2);

  write("groups/job/step/memory.events", "oom_kill 3\n");
  write("groups/job/memory.current", "12000\n");
  EXPECT_EQ(memory.oom_counts().cgroup, 3);
  EXPECT_EQ(memory.read().headroom, 0);
}

TEST_F(KernelTree, V2TakesMemoryHighWhereThatIsLower) {
  contain(8000);
  hold(1000);
  write("sys/fs/cgroup/memory.high", "max\n");
  const KernelMemory memory(root);
  EXPECT_EQ(memory.read().limit, 8000);
  write("sys/fs/cgroup/memory.high", "8000\n");
  EXPECT_FALSE(memory.read().nearest->throttles);
  write("sys/fs/cgroup/memory.high", "5000\n");
  EXPECT_EQ(memory.read().limit, 5000);
  EXPECT_EQ(memory.read().headroom, 4000);
  EXPECT_TRUE(memory.read().nearest->throttles);
}

TEST_F(KernelTree, V2InACgroupNamespace) {
  write("proc/self/cgroup", "0::/\n");
  write("sys/fs/cgroup/memory.max", "4096\n");
  write("sys/fs/cgroup/memory.events", "oom_kill 1\n");
  EXPECT_EQ(KernelMemory(root).read().limit, 4096);
  EXPECT_EQ(KernelMemory(root).oom_counts().cgroup, 1);
}

TEST_F(KernelTree, V1InAContainerThatSeesOnlyItsOwnCgroup) {
  write("proc/self/cgroup", "5:cpu,cpuacct:/pods/a\n4:memory:/pods/a\n0::/init\n");
  write("proc/self/mountinfo",
        "31 1 0:27 /pods/a /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
        "32 1 0:28 /pods/a /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  write("sys/fs/cgroup/memory/memory.usage_in_bytes", "5000\n");
  write("sys/fs/cgroup/memory/memory.stat",
        "hierarchical_memory_limit 6000\ntotal_inactive_anon 4000\ntotal_active_anon 500\ntotal_inactive_file 500\n");
  write("sys/fs/cgroup/memory/memory.oom_control", "oom_kill_disable 0\nunder_oom 0\noom_kill 7\n");
  const KernelMemory memory(root);
  EXPECT_EQ(memory.read().limit, 6000);
  EXPECT_EQ(memory.read().headroom, 1500);
  EXPECT_EQ(memory.oom_counts().cgroup, 7);
}

TEST_F(KernelTree, OnlyWhatCannotBeReclaimedCounts) {
  contain(8000);
  write("sys/fs/cgroup/memory.current", "8000\n");
  write("sys/fs/cgroup/memory.stat", "anon 1000\ninactive_file 3000\nactive_file 2000\nslab_reclaimable 1500\n");
  const Room room = *KernelMemory(root).read().nearest;
  EXPECT_EQ(room.left, 6500);
  EXPECT_EQ(room.limit, 8000);
  EXPECT_FALSE(room.of_machine);
}

TEST_F(KernelTree, TheNearestLimitNeedNotBeTheTightest) {
  contain(700 * 1024);
  const MemoryReading reading = KernelMemory(root).read();
  EXPECT_EQ(reading.limit, 700 * 1024);
  EXPECT_EQ(reading.nearest->left, 600 * 1024);
  EXPECT_TRUE(reading.nearest->of_machine);
}

TEST_F(KernelTree, SwapPutsTheKillOffAsFarAsTheCgroupMayUseIt) {
  write("proc/meminfo", "MemTotal: 1000 kB\nMemAvailable: 600 kB\nSwapTotal: 100 kB\nSwapFree: 50 kB\n");
  contain(8000);
  hold(7000);
  write("sys/fs/cgroup/memory.swap.max", "max\n");
  write("sys/fs/cgroup/memory.swap.current", "500\n");
  const KernelMemory memory(root);
  EXPECT_EQ(memory.read().nearest->left, 1000 + 50 * 1024);
  EXPECT_EQ(memory.read().headroom, 1000);
  write("sys/fs/cgroup/memory.swap.max", "2000\n");
  EXPECT_EQ(memory.read().nearest->left, 2500);
  EXPECT_EQ(memory.read().limit, 10000);
  write("sys/fs/cgroup/memory.swap.max", "0\n");
  EXPECT_EQ(memory.read().nearest->left, 1000);
}

TEST_F(KernelTree, V1LimitsMemoryAndSwapTogether) {
  write("proc/meminfo", "MemTotal: 1000 kB\nMemAvailable: 600 kB\nSwapTotal: 100 kB\nSwapFree: 50 kB\n");
  write("proc/self/cgroup", "4:memory:/\n");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "8000\n");
  write("sys/fs/cgroup/memory/memory.usage_in_bytes", "7000\n");
  write("sys/fs/cgroup/memory/memory.memsw.limit_in_bytes", "10000\n");
  write("sys/fs/cgroup/memory/memory.memsw.usage_in_bytes", "7500\n");
  write("sys/fs/cgroup/memory/memory.stat", "total_active_anon 7000\n");
  EXPECT_EQ(KernelMemory(root).read().nearest->left, 2500);
  EXPECT_EQ(KernelMemory(root).read().limit, 10000);
}

TEST_F(KernelTree, V1TakesTheKernelsCachesForFree) {
  write("proc/meminfo", "MemTotal: 9000000 kB\n");
  write("proc/self/cgroup", "4:memory:/\n");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "1000000000\n");
  write("sys/fs/cgroup/memory/memory.usage_in_bytes", "1000000000\n");
  write("sys/fs/cgroup/memory/memory.stat", "total_active_anon 600000000\n");
  EXPECT_NEAR(static_cast<double>(*KernelMemory(root).read().headroom), 4e8, 4e6);
}

TEST_F(KernelTree, TheLastOfTheKernelsOwnCachesIsNotFree) {
  write("proc/meminfo", "MemTotal: 1000 kB\nMemAvailable: 600 kB\nSReclaimable: 100 kB\n");
  EXPECT_EQ(KernelMemory(root).read().headroom, 500 * 1024);
}

TEST_F(KernelTree, TheCacheOfZfsCountsAsFree) {
  write("proc/spl/kstat/zfs/arcstats", "name  type data\nc_min     4    1000\nsize      4    5000\nl2_size   4    9\n");
  EXPECT_EQ(KernelMemory(root).read().headroom, 600 * 1024 + 4000);
}

TEST_F(KernelTree, AGroupKillCountsUnderItsOwnLimitAndThoseAbove) {
  write("proc/self/cgroup", "0::/pod/container\n");
  write("sys/fs/cgroup/pod/memory.max", "8000\n");
  write("sys/fs/cgroup/pod/container/memory.oom.group", "1\n");
  EXPECT_TRUE(KernelMemory(root).read().nearest->kills_all);
  write("sys/fs/cgroup/pod/container/memory.oom.group", "0\n");
  write("sys/fs/cgroup/memory.oom.group", "1\n");
  EXPECT_FALSE(KernelMemory(root).read().nearest->kills_all);
}

}  // namespace
}  // namespace supervise::supervisor
