// Which signals ask a run to save and stop.
#pragma once

#include <algorithm>
#include <array>
#include <csignal>

namespace supervise::supervisor {

/// What schedulers, terminals and resource limits send to a job that should end. They may reach all of its processes.
/// SIGUSR2 is submitit's warning, SIGXCPU the warning of a limit on processor time, and SIGPWR a container's shutdown.
constexpr std::array stop_requests{SIGTERM, SIGINT, SIGUSR1, SIGUSR2, SIGHUP, SIGQUIT, SIGXCPU, SIGPWR};

inline bool is_stop_request(int signal) { return std::ranges::count(stop_requests, signal) > 0; }

}  // namespace supervise::supervisor
