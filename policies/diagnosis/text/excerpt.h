#pragma once

#include <string>
#include <string_view>

namespace supervise::policies {

/// A message, shortened to about `width` bytes: its start, and then the `decisive` words if the start lacks
/// them. It is cut between words, since half a secret could no longer be recognised and masked.
std::string excerpt(std::string_view message, std::string_view decisive, std::size_t width);

}  // namespace supervise::policies
