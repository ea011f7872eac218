// The three functions of libboost_process that spawn() refers to. With them here, the command does not load that
// library, nor the ICU that it is often linked to. Only the command has this file: an embedding program may use more of
// Boost.Process. Should a later Boost refer to more, the library is simply loaded again.
#include <dirent.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <boost/system/error_code.hpp>
#include <charconv>
#include <climits>
#include <cstring>
#include <vector>

namespace {

/// Since Linux 5.9.
bool close_ranges_around(const std::vector<int>& kept) {
  constexpr long close_range = 436;  // Older headers lack it.
  int first = 0;
  for (const int fd : kept) {
    if (fd > first && ::syscall(close_range, first, fd - 1, 0) != 0) return false;
    first = fd + 1;
  }
  return ::syscall(close_range, first, INT_MAX, 0) == 0;
}

}  // namespace

namespace boost::process::v2 {
namespace error {

// Its headers ask for these at start-up. They are for errors in converting text and for exit codes, which never occur.
[[gnu::weak]] const system::error_category& get_utf8_category() { return system::generic_category(); }
[[gnu::weak]] const system::error_category& get_exit_code_category() { return system::generic_category(); }

}  // namespace error
namespace posix::detail {

/// `kept` is sorted.
[[gnu::weak]] void close_all(const std::vector<int>& kept, system::error_code& error) {
  if (close_ranges_around(kept)) return;
  DIR* folder = ::opendir("/proc/self/fd");
  if (folder == nullptr) return error.assign(errno, system::system_category());
  while (const dirent* entry = ::readdir(folder)) {
    int fd = -1;
    std::from_chars(entry->d_name, entry->d_name + std::strlen(entry->d_name), fd);
    if (fd >= 0 && fd != ::dirfd(folder) && !std::ranges::binary_search(kept, fd)) ::close(fd);
  }
  ::closedir(folder);
}

}  // namespace posix::detail
}  // namespace boost::process::v2
