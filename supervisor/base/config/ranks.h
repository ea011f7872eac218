#pragma once

#include <string_view>

namespace supervise::supervisor {

/// The NVIDIA GPUs that this process may use. It forks, so no thread may have been started. Throws Error.
int count_gpus();

/// Reads a number of ranks. As in torchrun, "gpu", "cpu" and "auto" mean one for each GPU or core that this process may
/// use. It may fork, so no thread may have been started. Throws Error.
int parse_ranks(std::string_view text);

}  // namespace supervise::supervisor
