// A name may be any string of bytes. These make it fit for a file or a message.
#pragma once

#include <string>
#include <string_view>

#include "checkpoint/state/catalog.h"

namespace supervise::checkpoint {

/// "model/weight", "ranks/1/model/weight" for one rank's own value, or "ranks/1/model/weight/@4,0" for its shard at
/// that offset. It is valid UTF-8, and no two values share it.
std::string path_of(const Catalog& catalog, const Value& value);

/// Returns the name in quotes, on one line, and shortened if it is very long.
std::string quote(std::string_view name);

}  // namespace supervise::checkpoint
