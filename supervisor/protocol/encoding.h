// Every message travels as one JSON object.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace supervise::supervisor {

/// `Message` is one of the variants in this folder: FromRank, ToRank, WriterJob, FromWriter, ToHead or ToFollower.
template <typename Message>
std::string encode(const Message& message);

/// Returns nothing for a message that is malformed or unknown.
template <typename Message>
std::optional<Message> decode(std::string_view text);

}  // namespace supervise::supervisor
