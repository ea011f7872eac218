#pragma once

#include <optional>
#include <string_view>

namespace supervise::supervisor {

/// This pod's number in an Indexed Job. Throws Error.
std::optional<int> completion_index();

/// The kernel drops a signal that PID 1 has no handler for. Until the event loop has its own, these exit at once.
void heed_signals_as_init();

/// Whether this process speaks for a Kubernetes container.
bool has_termination_log();
/// Leaves the text that `kubectl describe pod` shows, if has_termination_log().
void write_termination_message(std::string_view text);

}  // namespace supervise::supervisor
