#include "supervisor/base/config/config_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <limits>
#include <map>

#include "policies/diagnosis/diagnose.h"
#include "policies/knobs/knob_spec.h"
#include "policies/knobs/spelling.h"
#include "supervise/error.h"
#include "supervisor/base/config/preset_files.h"
#include "supervisor/base/config/ranks.h"
#include "supervisor/base/config/text_file.h"
#include "supervisor/base/config/toml.h"
#include "supervisor/base/config/values.h"

namespace supervise::supervisor {
namespace {

using Node = const toml::node&;
/// The keys that a table may have, and what to do with the value of each.
using Readers = std::map<std::string, std::function<void(Node)>>;

/// An error with its line in the file. It is not an Error, so the enclosing tables pass it on unchanged.
struct LineError {
  toml::source_index line;
  Error error;
};

Readers cluster_readers(Cluster& cluster);
Readers option_readers(Options& options);

std::string hint_for_key(const std::string& name, const std::vector<std::string>& names) {
  Options unused;
  if (option_readers(unused).contains(name)) return "a setting of the whole run must stand above the first table";
  if (cluster_readers(unused.cluster).contains(name)) return "it belongs in the table [cluster]";
  return policies::suggest(name, names);
}

void read_table(Node node, const Readers& readers) {
  if (!node.is_table()) throw Error("it must be a table", "docs/config.md has an example");
  std::vector<std::string> names;
  for (const auto& entry : readers) names.push_back(entry.first);
  std::vector<std::string> seen;
  for (const auto& [key, value] : *node.as_table()) {
    const auto line = key.source().begin.line;
    const std::string name = policies::plain_name(key.str());
    const auto reader = readers.find(name);
    if (reader == readers.end()) {
      throw LineError{line, Error(fmt::format("unknown key '{}'", key.str()), hint_for_key(name, names))};
    }
    if (std::ranges::count(seen, name) > 0) throw LineError{line, Error(name + " is set twice", "remove one of them")};
    seen.push_back(name);
    try {
      reader->second(value);
    } catch (const Error& error) {
      throw LineError{line, Error(fmt::format("{}: {}", key.str(), error.what()), error.hint())};
    }
  }
}

/// Reads each element of an array, or a lone value as if it were the only one.
void read_each(Node node, const std::function<void(Node)>& read) {
  if (!node.is_array()) return read(node);
  for (Node element : *node.as_array()) {
    try {
      read(element);
    } catch (const Error& error) {
      throw LineError{element.source().begin.line, error};
    }
  }
}

std::string text(Node node) {
  if (const auto* value = node.as_string()) return value->get();
  if (const auto* value = node.as_integer()) return std::to_string(value->get());
  if (const auto* value = node.as_floating_point()) return fmt::format("{}", value->get());
  if (const auto* value = node.as_boolean()) return value->get() ? "true" : "false";
  throw Error("it must be a single value", "write a number, or text in quotes");
}

std::string as_keyword(Node node) {
  std::string value = policies::plain_name(text(node));
  std::ranges::replace(value, '_', '-');
  return value;
}

int as_integer(Node node, int min, int max = std::numeric_limits<int>::max()) {
  const auto number = policies::parse_integer(policies::trimmed(text(node)));
  if (number >= min && number <= max) return static_cast<int>(*number);
  throw Error(fmt::format("'{}' is not allowed", text(node)),
              max == std::numeric_limits<int>::max() ? fmt::format("give a whole number, {} or more", min)
                                                     : fmt::format("give a whole number from {} to {}", min, max));
}

int ranks(Node node) {
  return policies::parse_integer(policies::trimmed(text(node))) ? as_integer(node, 1) : parse_ranks(text(node));
}

std::chrono::milliseconds as_timeout(Node node) {
  const auto duration = parse_duration(text(node));
  if (duration.count() == 0) throw Error("it must be more than 0", "give a number and a unit, such as 30s or 5m");
  return duration;
}

bool as_boolean(Node node) {
  if (as_keyword(node) == "true" || as_keyword(node) == "false") return as_keyword(node) == "true";
  throw Error(fmt::format("'{}' is not allowed", text(node)), "write true or false");
}

/// Reads a cause or a phase by name. The enum's values run from 0 to `last`.
template <typename Enum>
Enum as_enum(Node node, Enum last) {
  std::vector<std::string> names;
  for (int i = 0; i <= static_cast<int>(last); ++i) {
    names.emplace_back(to_string(static_cast<Enum>(i)));
    if (names.back() == as_keyword(node)) return static_cast<Enum>(i);
  }
  throw Error(fmt::format("'{}' is unknown", text(node)), policies::suggest(text(node), names));
}

std::string presets(Node node) {
  auto known = preset_names(known_presets());
  known.emplace_back("none");
  std::string names;
  read_each(node, [&](Node value) {
    if (is_preset_file(text(value))) return static_cast<void>(names += (names.empty() ? "" : ",") + text(value));
    for (const auto& name : policies::split(as_keyword(value), ',')) {
      if (std::ranges::count(known, policies::trimmed(name)) == 0) {
        throw Error(fmt::format("there is no preset named '{}'", name), policies::suggest(name, known));
      }
    }
    names += (names.empty() ? "" : ",") + as_keyword(value);
  });
  return names;
}

void check_knob(const std::string& spec) {
  try {
    policies::parse_knob_spec(spec);
  } catch (const std::invalid_argument& error) {
    throw Error(error.what(), "docs/wrapping.md describes knobs");
  }
}

std::string spec_from_table(Node node) {
  std::map<std::string, std::string> parts;
  std::string settings;
  Readers readers;
  for (const char* name : {"role", "flag", "env", "file", "key"}) {
    readers[name] = [&, name](Node value) { parts[name] = policies::escape_for_knob_spec(text(value)); };
  }
  // The role is also checked by itself, so that an error in it names the role's own line.
  readers["role"] = [&, keep = readers["role"]](Node value) {
    keep(value);
    check_knob(parts["role"] + "=--flag");
  };
  for (const auto& name : policies::knob_settings()) {
    readers[policies::plain_name(name)] = [&](Node values) {
      if (name == "first" || name == "floor" || name == "value") as_integer(values, 0);
      read_each(values,
                [&](Node value) { settings += "," + name + "=" + policies::escape_for_knob_spec(text(value)); });
    };
  }
  read_table(node, readers);

  if (!parts.contains("role")) throw Error("the knob has no role", R"(add a line such as role = "batch")");
  if (parts.count("flag") + parts.count("env") + parts.count("key") != 1 ||
      (parts.contains("file") && !parts.contains("key"))) {
    throw Error("the knob needs one place to go", "give flag, or env, or file and key");
  }
  const char* const prefix = parts.contains("env") ? "env:" : parts.contains("file") ? ":" : "";
  return parts["role"] + "=" + parts["file"] + prefix + parts["flag"] + parts["env"] + parts["key"] + settings;
}

std::string knob(Node node) {
  std::string spec = node.is_table() ? spec_from_table(node) : text(node);
  check_knob(spec);
  return spec;
}

Signature signature(Node node) {
  Signature found;
  std::optional<Cause> cause;
  const auto read_pattern = [&](Node value) {
    found.pattern = text(value);
    try {
      policies::validate(found);
    } catch (const std::invalid_argument& error) {
      throw Error(error.what(), "it is an RE2 expression; in single quotes, backslashes stay as they are");
    }
  };
  read_table(node, {{"pattern", read_pattern},
                    {"cause", [&](Node value) { cause = as_enum(value, Cause::disk_full); }},
                    {"phase", [&](Node value) { found.phase = as_enum(value, Phase::save); }},
                    {"advice", [&](Node value) { found.advice = text(value); }}});
  if (found.pattern.empty() || !cause) {
    throw Error("a signature needs a pattern and a cause",
                R"(such as pattern = 'pool exhausted', cause = "host-memory")");
  }
  found.cause = *cause;
  return found;
}

Readers cluster_readers(Cluster& cluster) {
  constexpr int last_port = 65535;
  return {
      {"nodes", [&](Node value) { read_nodes(text(value), cluster); }},
      {"node_rank", [&](Node value) { cluster.node_rank = as_integer(value, 0); }},
      {"master_addr", [&](Node value) { cluster.master_addr = policies::trimmed(text(value)); }},
      {"master_port", [&](Node value) { cluster.master_port = as_integer(value, 1, last_port); }},
      {"id", [&](Node value) { cluster.id = text(value); }},
      {"join_timeout", [&](Node value) { cluster.join_timeout = as_timeout(value); }},
      {"last_call_timeout", [&](Node value) { cluster.last_call_timeout = parse_duration(text(value)); }},
      {"local_addr", [&](Node value) { cluster.local_addr = text(value); }},
      {"node_timeout", [&](Node value) { cluster.node_timeout = as_timeout(value); }},
      {"requeue", [&](Node value) { cluster.requeue = as_boolean(value); }},
  };
}

Readers log_readers(Logs& logs) {
  return {
      {"dir", [&](Node value) { logs.dir = text(value); }},
      {"redirects", [&](Node value) { logs.redirects = text(value); }},
      {"tee", [&](Node value) { logs.tee = text(value); }},
      {"local_ranks_filter", [&](Node value) { logs.local_ranks_filter = text(value); }},
      {"line_prefix_template", [&](Node value) { logs.line_prefix_template = text(value); }},
  };
}

Readers option_readers(Options& options) {
  const Readers keep{{"last", [&](Node value) { options.keep.last = as_integer(value, 1); }},
                     {"every", [&](Node value) { options.keep.every = as_integer(value, 0); }},
                     {"lowest", [&](Node value) { options.keep.lowest = text(value); }},
                     {"highest", [&](Node value) { options.keep.highest = text(value); }}};
  const auto knobs = [&](Node values) { read_each(values, [&](Node value) { options.knobs.push_back(knob(value)); }); };
  const auto signatures = [&](Node values) {
    read_each(values, [&](Node value) { options.signatures.push_back(signature(value)); });
  };
  return {
      {"ranks", [&](Node value) { options.ranks = ranks(value); }},
      {"run_dir", [&](Node value) { options.run_dir = text(value); }},
      {"fresh", [&](Node value) { options.fresh = as_boolean(value); }},
      {"max_restarts", [&](Node value) { options.max_restarts = as_integer(value, 0); }},
      {"adapt", [&](Node value) { options.adapt = as_boolean(value); }},
      {"keep_recipe", [&](Node value) { options.keep_recipe = as_boolean(value); }},
      {"skip_batches", [&](Node value) { options.skip_batches = as_integer(value, 0); }},
      {"attach", [&](Node value) { options.attach = as_boolean(value); }},
      {"observe", [&](Node value) { options.observe = as_boolean(value); }},
      {"memory_guard", [&](Node value) { options.memory_guard = as_boolean(value); }},
      {"memory_limit", [&](Node value) { options.memory_limit = parse_size(text(value)); }},
      {"hang_timeout", [&](Node value) { options.hang_timeout = as_timeout(value); }},
      {"stop_timeout", [&](Node value) { options.stop_timeout = parse_duration(text(value)); }},
      {"checkpoint_every", [&](Node value) { options.checkpoint_every = parse_interval(text(value)); }},
      {"keep", [keep](Node value) { value.is_table() ? read_table(value, keep) : keep.at("last")(value); }},
      {"preset", [&](Node value) { options.preset = presets(value); }},
      {"knob", knobs},
      {"knobs", knobs},
      {"signature", signatures},
      {"signatures", signatures},
      {"standby", [&](Node value) { options.standby = as_boolean(value); }},
      {"cluster", [&](Node value) { read_table(value, cluster_readers(options.cluster)); }},
      {"logs", [&](Node value) { read_table(value, log_readers(options.logs)); }},
      {"role", [&](Node value) { options.role = text(value); }},
      {"on_event", [&](Node value) { options.on_event = text(value); }},
      {"mirror", [&](Node value) { options.mirror = text(value); }},
      {"prometheus", [&](Node value) { options.prometheus = text(value); }},
  };
}

}  // namespace

void read_config(const std::filesystem::path& file, Options& into) {
  const std::string content = read_text_file(file, std::size_t{1} << 20U);
  Options options = into;
  try {
    read_table(parse_toml(content), option_readers(options));
  } catch (const toml::parse_error& error) {
    throw Error(fmt::format("{}:{}: {}", file.string(), error.source().begin.line, error.description()),
                R"(the file must be TOML in UTF-8: lines such as key = "value", with text in straight quotes)");
  } catch (const LineError& failure) {
    throw Error(fmt::format("{}:{}: {}", file.string(), failure.line, failure.error.what()), failure.error.hint());
  }
  into = std::move(options);
}

}  // namespace supervise::supervisor
