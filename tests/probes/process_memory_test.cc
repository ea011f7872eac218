#include "supervisor/agent/probes/process_memory.h"

#include <gtest/gtest.h>

namespace supervise::supervisor {
namespace {

TEST(ProcessStatus, LeavesMappedFilesOutOnLinux) {
  const ProcessStatus status =
      parse_status("Name:\tpython\nVmRSS:\t 900 kB\nRssAnon:\t 300 kB\nRssFile:\t 500 kB\nRssShmem:\t 100 kB\n");
  EXPECT_EQ(status.held, 400 * 1024);
  EXPECT_TRUE(status.itemised);
}

TEST(ProcessStatus, IsTheResidentSizeOnGVisor) {
  const ProcessStatus status = parse_status("Name:\tpython\nVmSize:\t5000 kB\nVmRSS:\t900 kB\nVmData:\t2000 kB\n");
  EXPECT_EQ(status.held, 900 * 1024);
  EXPECT_EQ(status.transient, 0);
  EXPECT_FALSE(status.itemised);
}

}  // namespace
}  // namespace supervise::supervisor
