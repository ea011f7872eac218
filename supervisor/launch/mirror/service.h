#pragma once

#include "supervisor/launch/mirror/setup.h"

namespace supervise::supervisor::mirror {

/// The body of the mirror's process, which talks to its Client over `socket`. It never returns: the Client kills it.
[[noreturn]] void serve(const Setup& setup, int socket);

}  // namespace supervise::supervisor::mirror
