#pragma once

#include <string>

#include "policies/diagnosis/evidence.h"
#include "policies/diagnosis/wording.h"

namespace supervise::supervisor {

/// As in "was killed by SIGKILL" or "exited with code 1".
inline std::string ending_in_words(policies::Ending ending) {
  return ending.signal != 0 ? "was killed by " + policies::signal_name(ending.signal)
                            : "exited with code " + std::to_string(ending.code);
}

}  // namespace supervise::supervisor
