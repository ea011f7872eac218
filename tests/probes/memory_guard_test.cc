#include "supervisor/agent/memory/memory_guard.h"

#include <gmock/gmock.h>
#include <sys/wait.h>

#include <csignal>
#include <semaphore>

#include "tests/probes/kernel_tree.h"

namespace supervise::supervisor {
namespace {

constexpr std::uint64_t mib = 1 << 20;
constexpr std::uint64_t limit = 1024 * mib;

/// A real process, whose memory is whatever the fixture says.
class Guarding : public KernelTree {
 protected:
  Guarding() : rank_(::fork()) {
    while (rank_ == 0) ::pause();
    write("proc/meminfo", "MemTotal: 99999999 kB\nMemAvailable: 88888888 kB\n");
    contain(limit);
  }

  void start(std::uint64_t pool_memory) {
    guard.emplace(kernel_.emplace(root), MemoryPressure::Limits{}, std::vector{rank_},
                  MemoryGuard::Listener{[this](Relief) { heard_.release(); }, [this] { heard_.release(); }});
    PoolReading reading{.sample = {.memory = pool_memory}, .pids = {rank_}};
    guard->on_reading(reading, {});
    // It has had its first look once it notices a change.
    for (bool high = true; !heard_.try_acquire_for(std::chrono::milliseconds(300)); high = !high)
      hold(high ? limit / 4 * 3 : 0);
  }

  /// Each must be less than half of the one before, for then the guard answers.
  void leave(std::initializer_list<std::uint64_t> amounts) {
    for (const std::uint64_t left : amounts) {
      hold(limit - left);
      ASSERT_TRUE(heard_.try_acquire_for(std::chrono::minutes(1)));
      if (guard->has_killed()) return;
    }
  }

  /// SIGTERM, unless the guard has killed it.
  int fatal_signal() {
    guard->stand_down();
    ::kill(rank_, SIGTERM);
    int status = 0;
    ::waitpid(rank_, &status, 0);
    return WTERMSIG(status);
  }

 private:
  pid_t rank_;
  std::optional<KernelMemory> kernel_;
  std::counting_semaphore<> heard_{0};

 protected:
  std::optional<MemoryGuard> guard;
};

TEST_F(Guarding, KillsAPoolThatIsAboutToFillItsCgroup) {
  start(limit);
  leave({100 * mib, 40 * mib, 15 * mib, 5 * mib});
  EXPECT_EQ(fatal_signal(), SIGKILL);
  policies::Evidence evidence;
  guard->explain(evidence, {});
  EXPECT_THAT(evidence.finding.value().evidence,
              testing::ContainsRegex("before the kernel.*MiB left under the cgroup"));
}

TEST_F(Guarding, SparesOneThatStopsShort) {
  start(limit);
  leave({100 * mib, 40 * mib});
  EXPECT_EQ(fatal_signal(), SIGTERM);
  EXPECT_FALSE(guard->has_killed());
}

TEST_F(Guarding, LeavesAStrangersClimbToTheKernel) {
  start(limit / 10);
  leave({100 * mib, 15 * mib, 5 * mib, mib});
  EXPECT_EQ(fatal_signal(), SIGTERM);
}

TEST_F(Guarding, ActsOnAnyClimbIfTheKernelWouldKillTheWholeContainer) {
  write("sys/fs/cgroup/memory.oom.group", "1\n");
  start(limit / 10);
  leave({100 * mib, 15 * mib, 5 * mib});
  EXPECT_EQ(fatal_signal(), SIGKILL);
}

}  // namespace
}  // namespace supervise::supervisor
