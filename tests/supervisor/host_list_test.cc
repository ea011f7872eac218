#include "supervisor/launch/scheduler/host_list.h"

#include <gmock/gmock.h>

#include "supervise/error.h"

namespace supervise::supervisor {
namespace {

using testing::ElementsAre;

TEST(HostList, ExpandsAsSlurmDoes) {
  EXPECT_THAT(expand_hosts("gpu-a.example"), ElementsAre("gpu-a.example"));
  EXPECT_THAT(expand_hosts("gpu[098-100,7],login\n"), ElementsAre("gpu098", "gpu099", "gpu100", "gpu7", "login"));
  EXPECT_THAT(expand_hosts("r[1-2]n[9-10]-ib"), ElementsAre("r1n9-ib", "r1n10-ib", "r2n9-ib", "r2n10-ib"));
}

TEST(HostList, RefusesWhatIsBrokenOrHuge) {
  for (const char* list :
       {"", "a,,b", "n[", "n[]", "n1]", "n[3-1]", "n[a-c]", "n[1-2-3]", "n[0-9223372036854775807]", "a[1-999]b[1-999]"})
    EXPECT_THROW(expand_hosts(list), Error) << list;
}

}  // namespace
}  // namespace supervise::supervisor
