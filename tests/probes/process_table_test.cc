#include "supervisor/agent/probes/process_table.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

namespace supervise::supervisor {
namespace {

/// Returns once it has a session of its own, as a rank does, and a second thread.
pid_t start_rank() {
  const pid_t pid = ::fork();
  if (pid == 0) {
    ::setsid();
    std::thread(::pause).join();
    ::_exit(0);
  }
  while (inspect(pid)->threads < 2) std::this_thread::yield();
  return pid;
}

void end(pid_t pid) {
  ::kill(pid, SIGKILL);
  ::waitpid(pid, nullptr, 0);
}

TEST(PoolScanner, UpdatesFollowProcessesButNotThreads) {
  PoolScanner scanner(0);
  const auto members = [&] {
    std::unordered_multiset<pid_t> pids;
    for (const ProcessInfo& process : scanner.update()) pids.insert(process.pid);
    return pids;
  };
  const pid_t first = start_rank();
  EXPECT_EQ(members(), std::unordered_multiset{first});
  const pid_t second = start_rank();
  for (int look = 0; look < 4; ++look) EXPECT_EQ(members(), (std::unordered_multiset{first, second}));
  end(first);
  EXPECT_EQ(members(), std::unordered_multiset{second});
  end(second);
}

}  // namespace
}  // namespace supervise::supervisor
