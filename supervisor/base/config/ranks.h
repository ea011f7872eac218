#pragma once

#include <string_view>

namespace supervise::supervisor {

/// A number, or as in torchrun "gpu", "cpu" or "auto": one for each that this process may use. It may fork, so no
/// thread may have been started. Throws Error.
int parse_ranks(std::string_view text);

}  // namespace supervise::supervisor
