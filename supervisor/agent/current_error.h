#pragma once

#include <utility>

#include "supervise/error.h"

namespace supervise::supervisor {

/// The exception that is being handled as an Error, and the code to exit with for it.
std::pair<Error, int> current_error();

}  // namespace supervise::supervisor
