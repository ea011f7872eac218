#include "supervisor/agent/processes/helper.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>

#include "checkpoint/io/descriptor.h"
#include "supervisor/agent/probes/process_table.h"
#include "supervisor/base/system.h"

namespace supervise::supervisor {
namespace {

void retitle(const std::string& title) {
  const std::size_t room = read_proc(::getpid(), "cmdline").value_or("").size();
  ::prctl(PR_SET_NAME, title.c_str());
  if (room == 0) return;
  std::memset(program_invocation_name, 0, room);
  title.copy(program_invocation_name, room - 1);
}

void close_others(const std::vector<int>& kept, int last) {
  std::vector<int> open;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    open.push_back(std::stoi(entry.path().filename()));
  }
  for (const int fd : open) {
    if (fd != last && std::ranges::count(kept, fd) == 0) ::close(fd);
  }
  ::close(last);
}

}  // namespace

pid_t fork_helper(const std::string& title, const std::vector<int>& kept, const std::function<void()>& body) {
  auto [all_closed, open] = make_pipe();
  const SignalsBlocked blocked;
  const pid_t pid = checked(::fork(), "start " + title);
  if (pid == 0) {
    try {
      ::setpgid(0, 0);
      retitle(title);
      close_others(kept, open.get());
      body();
      ::_exit(0);
    } catch (const std::exception&) {
      ::_exit(1);
    }
  }
  open.reset();
  char nothing = 0;
  TEMP_FAILURE_RETRY(::read(all_closed.get(), &nothing, 1));
  return pid;
}

}  // namespace supervise::supervisor
