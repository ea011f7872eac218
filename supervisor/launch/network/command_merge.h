#pragma once

#include <string>
#include <vector>

namespace supervise::supervisor {

/// Makes the edits that turned node 0's command, `given`, into `adapted` on another node's command, `own`. That may
/// differ from node 0's, as by a `--node_rank` for a launcher. Where both have changed the same word, `adapted` wins.
std::vector<std::string> merge_commands(const std::vector<std::string>& given, const std::vector<std::string>& adapted,
                                        const std::vector<std::string>& own);

}  // namespace supervise::supervisor
