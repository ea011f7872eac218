#pragma once

#include <csignal>

namespace supervise::supervisor::exit_code {

constexpr int finished = 0;
constexpr int failed = 1;
constexpr int stopped = 75;  ///< EX_TEMPFAIL: run me again.
constexpr int own_error = 125;
constexpr int not_executable = 126;
constexpr int not_found = 127;
constexpr int interrupted = 130;

/// For a run that this signal has stopped.
constexpr int for_stop(int signal) { return signal == SIGINT ? interrupted : stopped; }

}  // namespace supervise::supervisor::exit_code
