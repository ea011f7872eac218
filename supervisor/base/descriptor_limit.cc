#include "supervisor/base/descriptor_limit.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <climits>

namespace supervise::supervisor {

int descriptor_limit() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  return static_cast<int>(std::min<rlim_t>(limit.rlim_cur, INT_MAX));
}

bool is_short_of_descriptors() {
  // The kernel hands out the lowest free number, so the highest ones are in use only once all others have been. One or
  // two of them may have been inherited from a shell.
  std::array<pollfd, 12> highest{};
  for (int fd = descriptor_limit(); pollfd& one : highest) one.fd = --fd;
  if (::poll(highest.data(), highest.size(), 0) < 0) return false;
  return std::ranges::count_if(highest, [](const pollfd& one) { return (one.revents & POLLNVAL) == 0; }) > 3;
}

Error out_of_descriptors() {
  return Error(
      fmt::format("supervise has reached its limit of {} open files", descriptor_limit()),
      "raise the hard limit, which `ulimit -Hn` shows, to at least 10 for each rank on this node and 100 more");
}

}  // namespace supervise::supervisor
