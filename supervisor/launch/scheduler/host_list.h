#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace supervise::supervisor {

/// The hosts of a Slurm list such as "gpu[08-10,12],r[1-2]n[1-4]", in Slurm's order. Throws Error.
std::vector<std::string> expand_hosts(std::string_view list);

}  // namespace supervise::supervisor
