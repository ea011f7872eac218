// Turns plain structs into JSON and back. A message gives its members to BOOST_DESCRIBE_STRUCT. A struct that is stored
// on disk names each field instead:
//
//   void fields(auto& field) { field("step", step); }
//
// Reading passes over unknown fields and leaves missing ones at their defaults, so both sides may grow.
// This header is slow to compile: include it from sources only.
#pragma once

#include <fmt/format.h>

#include <boost/describe/members.hpp>
#include <boost/mp11/algorithm.hpp>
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
#include "supervisor/base/numbers.h"
#include "supervisor/base/system.h"

namespace supervise::supervisor::json {

using Json = nlohmann::ordered_json;

template <typename Struct>
void fields(Struct& object, auto& field) {
  namespace describe = boost::describe;
  if constexpr (describe::has_describe_members<Struct>::value) {
    boost::mp11::mp_for_each<describe::describe_members<Struct, describe::mod_public>>(
        [&](auto member) { field(member.name, object.*member.pointer); });
  } else if constexpr (!std::is_empty_v<Struct>) {
    object.fields(field);
  }
}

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
  field("fragmented", memory.fragmented);
  field("crowded", memory.crowded);
  field("one_sample", memory.one_sample);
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
  field("node", diagnosis.node);
  field("kind", diagnosis.kind);
  field("silent_exit_code", diagnosis.silent_exit_code);
  field("batch", diagnosis.batch);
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
  field("in_place", knob.in_place);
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
  field("wait", decision.wait);
  field("skip_batch", decision.skip_batch);
}

inline std::string_view to_string(Action action) {
  return action == Action::restart ? "restart" : action == Action::give_up ? "give-up" : "requeue";
}

template <typename T, template <typename...> class Template>
inline constexpr bool is_a = false;
template <template <typename...> class Template, typename... Arguments>
inline constexpr bool is_a<Template<Arguments...>, Template> = true;

/// An enumeration that has names travels by name, and any other by its number.
template <typename T>
concept NamedEnum = std::is_enum_v<T> && (std::is_same_v<T, Action> || requires(T value) { to_string(value); });

/// An unknown name leaves the default. But an unknown role becomes a value that is no role, so that no policy takes the
/// knob for a kind that it knows.
template <typename Enum>
void decode_enum(const std::string& name, Enum& value) {
  if constexpr (std::is_same_v<Enum, Cause>) {
    value = parse_cause(name).value_or(value);
  } else if constexpr (std::is_same_v<Enum, Phase>) {
    value = parse_phase(name).value_or(value);
  } else if constexpr (std::is_same_v<Enum, Role>) {
    value = parse_role(name).value_or(static_cast<Role>(-1));  // NOLINT(*EnumCastOutOfRange)
  } else if constexpr (std::is_same_v<Enum, FailureKind>) {
    value = parse_failure_kind(name).value_or(value);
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
  } else if constexpr (NamedEnum<T>) {
    return to_string(value);
  } else if constexpr (std::is_scalar_v<T> || std::is_convertible_v<T, std::string>) {
    return value;
  } else if constexpr (is_a<T, std::variant>) {
    return Json::array({value.index(), std::visit([](const auto& held) { return json::encode(held); }, value)});
  } else if constexpr (is_a<T, std::chrono::duration>) {
    return std::chrono::duration<double>(value).count();
  } else if constexpr (is_a<T, std::optional>) {
    return value ? json::encode(*value) : Json();
  } else if constexpr (is_a<T, std::vector>) {
    Json array = Json::array();
    for (const auto& element : value) array.push_back(json::encode(element));
    return array;
  } else if constexpr (is_a<T, std::map>) {
    Json object = Json::object();
    for (const auto& [key, element] : value) object[fmt::to_string(key)] = json::encode(element);
    return object;
  } else {
    Json object = Json::object();
    const auto write = [&](const char* name, const auto& member) { object[name] = json::encode(member); };
    fields(const_cast<T&>(value), write);
    return object;
  }
}

/// Throws Json::exception where a value has the wrong type.
template <typename T>
void decode(const Json& source, T& value) {
  if constexpr (NamedEnum<T>) {
    decode_enum(source.get<std::string>(), value);
  } else if constexpr (std::is_scalar_v<T>) {
    // Converting a real number that is out of an integer's range is undefined.
    if (std::is_floating_point_v<T> || !source.is_number_float()) value = source.get<T>();
  } else if constexpr (std::is_same_v<T, std::filesystem::path>) {
    value = decode_path(source);
  } else if constexpr (std::is_convertible_v<T, std::string>) {
    value = source.get<std::string>();
  } else if constexpr (is_a<T, std::variant>) {
    const auto index = source.at(0).get<std::size_t>();
    if (index >= std::variant_size_v<T>) throw Json::out_of_range::create(401, "unknown alternative", &source);
    boost::mp11::mp_with_index<std::variant_size_v<T>>(
        index, [&](auto chosen) { json::decode(source.at(1), value.template emplace<chosen>()); });
  } else if constexpr (is_a<T, std::chrono::duration>) {
    value = std::chrono::duration_cast<T>(std::chrono::duration<double>(std::clamp(source.get<double>(), 0.0, 1e9)));
  } else if constexpr (is_a<T, std::optional>) {
    if (source.is_null()) return value.reset();
    typename T::value_type held{};
    json::decode(source, held);
    value = std::move(held);
  } else if constexpr (is_a<T, std::vector>) {
    value.clear();
    for (const Json& element : source) json::decode(element, value.emplace_back());
  } else if constexpr (is_a<T, std::map>) {
    for (const auto& item : source.items()) {
      if constexpr (std::is_integral_v<typename T::key_type>) {
        json::decode(item.value(), value[parse_integer<int>(item.key()).value_or(0)]);
      } else {
        json::decode(item.value(), value[item.key()]);
      }
    }
  } else {
    const auto read = [&](const char* name, auto& member) {
      if (const auto found = source.find(name); found != source.end()) json::decode(*found, member);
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
        head.update(json::encode(held));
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
    json::decode(source, held);
    return held;
  }
}

/// One line. Invalid UTF-8, which trainers do print, is replaced.
inline std::string dump(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

/// Throws Json::exception. What is nested deeper than any of our structs is dropped, so that nothing recurses on it.
inline Json parse(std::string_view text) {
  return Json::parse(text, [](int depth, Json::parse_event_t, Json&) { return depth < 16; });
}

/// Returns nothing if the file cannot be read, or its last `limit` bytes do not hold a T.
template <typename T>
std::optional<T> read_file(const std::filesystem::path& path, std::size_t limit = default_read_limit) try {
  T value;
  json::decode(json::parse(read_tail(path, limit).value_or("")), value);
  return value;
} catch (const Json::exception&) {
  return std::nullopt;
}

}  // namespace supervise::supervisor::json
