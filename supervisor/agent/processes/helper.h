#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <vector>

namespace supervise::supervisor {

/// Forks a process that runs `body` and exits, in a group of its own and with all signals blocked. `ps` shows `title`,
/// so that `pkill -f` on the trainer's name does not take it along.
///
/// Returns once it has closed every descriptor but `kept`, so it never holds a port or a stream that we let go of.
pid_t fork_helper(const std::string& title, const std::vector<int>& kept, const std::function<void()>& body);

}  // namespace supervise::supervisor
