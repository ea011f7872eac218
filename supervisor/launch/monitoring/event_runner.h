// The process that runs --on-event's command. It is the reaper of all that the command starts, so none of that can
// become the supervisor's child and pass for a part of the pool, and all of it can be found and ended.
#pragma once

#include <chrono>
#include <cstddef>
#include <string>
#include <string_view>

#include "checkpoint/io/descriptor.h"

namespace supervise::supervisor::event_runner {

/// Each message that it gets is an event, and each that it sends is a warning.
constexpr std::size_t max_message = std::size_t{128} << 10;
/// After this message, commands get `time_at_exit` to end. If the socket closes instead, they get none.
constexpr std::string_view last_message = "end";
constexpr std::chrono::seconds time_at_exit{10};

/// Forks the runner, so no thread may have been started. Returns a socket to it, which closes when it exits, or none
/// for an empty command. Throws std::system_error.
Descriptor start(const std::string& command);

}  // namespace supervise::supervisor::event_runner
