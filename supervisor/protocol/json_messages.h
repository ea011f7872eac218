// The definitions for encoding.h. They are slow to compile, so only the sources that instantiate them include this.
#pragma once

#include "supervisor/base/json_fields.h"
#include "supervisor/protocol/encoding.h"

namespace supervise::supervisor {

template <typename Message>
std::string encode(const Message& message) {
  return json::dump(json::encode_tagged("message", message));
}

template <typename Message>
std::optional<Message> decode(std::string_view text) {
  try {
    return json::decode_tagged<Message>("message", json::parse(text));
  } catch (const json::Json::exception&) {
    return std::nullopt;
  }
}

}  // namespace supervise::supervisor
