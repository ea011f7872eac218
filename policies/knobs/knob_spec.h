// A knob is a setting of the trainer that a remedy may change, such as its batch size. This folder has the text
// handling that finds knobs in a command and edits them. It reads no files: supervisor/agent/wrap/ does that, and binds
// each knob to its value.
//
//   knob_spec.h     How the user or a preset names a knob.
//   recognise.h     Guesses the role of an option that nobody named, from its name.
//   command_line.h  Finds the trainer's options behind launchers and `bash -c`, and edits them in their own style.
//   shell.h         As much of the shell's grammar as that takes.
//   spelling.h      Names and numbers as people type them.
//
// The syntax of a spec is the same for --knob, config files and presets: ROLE=TARGET[,SETTING[=VALUE]]...
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "supervise/policy.h"

namespace supervise::policies {

/// Where the trainer takes a value from.
struct Target {
  enum class Kind {
    option,       ///< `--flag`, or `key` for a `key=value` argument.
    environment,  ///< `env:NAME`
    file,         ///< `FILE:dotted.key`
    automatic,    ///< `auto`: the trainer works it out, or finds its checkpoint, by itself.
  };
  Kind kind = Kind::option;
  std::string name;
  std::string file = {};  ///< A path, or the flag that gives it.

  bool operator==(const Target&) const = default;
};

struct KnobSpec {
  Role role = Role::cap;
  Target target;
  std::optional<std::int64_t> value = {};  ///< What the trainer uses when it is not told.
  std::optional<std::int64_t> first = {};
  std::optional<std::int64_t> floor = {};
  std::optional<bool> changes_results = {};
  bool is_switch = false;               ///< The flag takes no value.
  std::optional<std::string> on = {};   ///< The value that turns it on, such as "latest".
  std::vector<std::string> from = {};   ///< Folders or globs where the trainer's checkpoints are.
  std::vector<std::string> needs = {};  ///< Globs, with | between alternatives, that a complete checkpoint holds.
};

/// Throws std::invalid_argument, saying what is wrong and what may have been meant.
KnobSpec parse_knob_spec(std::string_view text);

/// The names of the settings that may follow the target.
const std::vector<std::string>& knob_settings();

/// Protects the commas and backslashes in a target or a value.
std::string escape_for_knob_spec(std::string_view text);

/// As a spec gives it.
std::string to_string(const Target& target);

}  // namespace supervise::policies
