#pragma once

#include <string>

#include "supervise/error.h"

namespace supervise::supervisor {

/// The message, with its hint below.
inline std::string describe(const Error& error) {
  return error.what() + (error.hint().empty() ? "" : "\n  hint: " + error.hint());
}

}  // namespace supervise::supervisor
