// Turns plain structs into JSON and back. A struct lists its fields once:
//
//   void fields(auto& field) { field("step", step); }
//
// Reading passes over unknown fields and leaves missing ones at their defaults, so both sides may grow.
// This header is slow to compile: include it from sources only.
#pragma once

#include <chrono>
#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <type_traits>
#include <variant>
#include <vector>

#include "checkpoint/state/snapshot.h"
#include "supervise/policy.h"

namespace supervise::supervisor::json {

using Json = nlohmann::ordered_json;

void fields(auto& object, auto& field) { object.fields(field); }

void fields(checkpoint::SnapshotId& id, auto& field) {
  field("attempt", id.attempt);
  field("sequence", id.sequence);
}

void fields(checkpoint::SnapshotInfo& info, auto& field) {
  fields(info.id, field);
  field("step", info.step);
  field("ranks", info.ranks);
}

void fields(MemoryFacts& memory, auto& field) {
  field("used", memory.used);
  field("limit", memory.limit);
  field("requested", memory.requested);
  field("slots", memory.slots);
  field("leak", memory.leak);
  field("in_gather", memory.in_gather);
}

void fields(Diagnosis& diagnosis, auto& field) {
  field("cause", diagnosis.cause);
  field("phase", diagnosis.phase);
  field("rank", diagnosis.rank);
  field("step", diagnosis.step);
  field("epoch", diagnosis.epoch);
  field("exit_code", diagnosis.exit_code);
  field("summary", diagnosis.summary);
  field("evidence", diagnosis.evidence);
  field("advice", diagnosis.advice);
  field("location", diagnosis.location);
  field("memory", diagnosis.memory);
  field("transient", diagnosis.transient);
}

void fields(Knob& knob, auto& field) {
  field("name", knob.name);
  field("role", knob.role);
  field("value", knob.value);
  field("first", knob.first);
  field("floor", knob.floor);
  field("changes_results", knob.changes_results);
  field("keeps_global_batch", knob.keeps_global_batch);
  field("caveat", knob.caveat);
  field("label", knob.label);
}

void fields(Change& change, auto& field) {
  field("knob", change.knob);
  field("value", change.value);
}

void fields(Decision& decision, auto& field) {
  field("action", decision.action);
  field("changes", decision.changes);
  field("roll_back", decision.roll_back);
  field("reason", decision.reason);
}

inline std::string_view to_string(Action action) {
  return action == Action::restart ? "restart" : action == Action::give_up ? "give-up" : "requeue";
}

template <typename T, template <typename...> class Template>
inline constexpr bool is_a = false;
template <template <typename...> class Template, typename... Arguments>
inline constexpr bool is_a<Template<Arguments...>, Template> = true;

/// An enumeration is stored by name, and an unknown name leaves the default.
template <typename Enum>
void decode_enum(const std::string& name, Enum& value) {
  if constexpr (std::is_same_v<Enum, Cause>) {
    value = parse_cause(name).value_or(value);
  } else if constexpr (std::is_same_v<Enum, Phase>) {
    value = parse_phase(name).value_or(value);
  } else if constexpr (std::is_same_v<Enum, Role>) {
    value = parse_role(name).value_or(value);
  } else if constexpr (std::is_same_v<Enum, Action>) {
    for (const Action action : {Action::restart, Action::give_up, Action::requeue}) {
      if (to_string(action) == name) value = action;
    }
  } else {
    parse(name, value);
  }
}

/// A path must come back byte for byte, but JSON's strings are UTF-8. Any other path is stored as an array of bytes.
inline Json encode_path(const std::string& path) {
  try {
    static_cast<void>(Json(path).dump());
    return path;
  } catch (const Json::type_error&) {
    return std::vector<unsigned char>(path.begin(), path.end());
  }
}

inline std::string decode_path(const Json& source) {
  if (!source.is_array()) return source.get<std::string>();
  std::string path;
  for (const Json& byte : source) path += static_cast<char>(byte.get_ref<const Json::number_unsigned_t&>());
  return path;
}

template <typename T>
Json encode(const T& value) {
  if constexpr (std::is_same_v<T, std::filesystem::path>) {
    return encode_path(value.native());
  } else if constexpr (std::is_arithmetic_v<T> || std::is_convertible_v<T, std::string>) {
    return value;
  } else if constexpr (std::is_enum_v<T>) {
    return to_string(value);
  } else if constexpr (is_a<T, std::chrono::duration>) {
    return std::chrono::duration<double>(value).count();
  } else if constexpr (is_a<T, std::optional>) {
    return value ? encode(*value) : Json();
  } else if constexpr (is_a<T, std::vector>) {
    Json array = Json::array();
    for (const auto& element : value) array.push_back(encode(element));
    return array;
  } else if constexpr (is_a<T, std::map>) {
    Json object = Json::object();
    for (const auto& [key, element] : value) object[key] = encode(element);
    return object;
  } else {
    Json object = Json::object();
    const auto write = [&](const char* name, const auto& member) { object[name] = encode(member); };
    fields(const_cast<T&>(value), write);
    return object;
  }
}

/// Throws Json::exception where a value has the wrong type.
template <typename T>
void decode(const Json& source, T& value) {
  if constexpr (std::is_arithmetic_v<T>) {
    // Converting a real number that is out of an integer's range is undefined.
    if (std::is_floating_point_v<T> || !source.is_number_float()) value = source.get<T>();
  } else if constexpr (std::is_same_v<T, std::filesystem::path>) {
    value = decode_path(source);
  } else if constexpr (std::is_convertible_v<T, std::string>) {
    value = source.get<std::string>();
  } else if constexpr (std::is_enum_v<T>) {
    decode_enum(source.get<std::string>(), value);
  } else if constexpr (is_a<T, std::chrono::duration>) {
    value = std::chrono::duration_cast<T>(std::chrono::duration<double>(std::clamp(source.get<double>(), 0.0, 1e9)));
  } else if constexpr (is_a<T, std::optional>) {
    if (source.is_null()) return value.reset();
    typename T::value_type held{};
    decode(source, held);
    value = std::move(held);
  } else if constexpr (is_a<T, std::vector>) {
    for (const Json& element : source) decode(element, value.emplace_back());
  } else if constexpr (is_a<T, std::map>) {
    for (const auto& item : source.items()) decode(item.value(), value[item.key()]);
  } else {
    const auto read = [&](const char* name, auto& member) {
      if (const auto found = source.find(name); found != source.end()) decode(*found, member);
    };
    fields(value, read);
  }
}

/// Adds the fields of the struct that a variant holds to `head`, after that struct's `kind` under the key `tag`.
template <typename Variant>
Json encode_tagged(const char* tag, const Variant& variant, Json head = Json::object()) {
  std::visit(
      [&](const auto& held) {
        head[tag] = held.kind;
        head.update(encode(held));
      },
      variant);
  return head;
}

/// Returns nothing for a kind that the variant does not have.
template <typename Variant, std::size_t Index = 0>
std::optional<Variant> decode_tagged(const char* tag, const Json& source) {
  if constexpr (Index == std::variant_size_v<Variant>) {
    return std::nullopt;
  } else {
    using Held = std::variant_alternative_t<Index, Variant>;
    if (source.at(tag).get_ref<const std::string&>() != Held::kind)
      return decode_tagged<Variant, Index + 1>(tag, source);
    Held held;
    decode(source, held);
    return held;
  }
}

/// One line. Invalid UTF-8, which trainers do print, is replaced.
inline std::string dump(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

/// Throws Json::exception. What is nested deeper than any of our structs is dropped, so that nothing recurses on it.
inline Json parse(std::string_view text) {
  return Json::parse(text, [](int depth, Json::parse_event_t, Json&) { return depth < 16; });
}

constexpr const char* message_tag = "message";

template <typename Variant>
std::string encode_message(const Variant& message) {
  return dump(encode_tagged(message_tag, message));
}

/// Returns nothing for a message that is malformed or unknown.
template <typename Variant>
std::optional<Variant> decode_message(std::string_view text) {
  try {
    return decode_tagged<Variant>(message_tag, parse(text));
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

}  // namespace supervise::supervisor::json
