// A preset is what we know of one training framework, as plain data: how to detect it, which of its options are knobs,
// what a complete checkpoint of it holds, and how faithfully it resumes. The TOML files in this folder are those that
// are compiled in, and users may add their own: docs/presets.md describes each key.
//
// supervisor/base/config/ reads the files, and supervisor/agent/wrap/ picks those whose markers match the trainer. What
// takes code rather than data is in supervisor/agent/wrap/frameworks/.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "supervise/policy.h"

namespace supervise::policies {

/// Shows which framework a trainer uses, if all of its parts that are not empty hold.
struct Marker {
  std::string script = {};  ///< The name of the script, module or program has this in it.
  std::string source = {};  ///< The script's text has these in it, which & separates.
  std::string option = {};  ///< This option is given, and not turned off.
};

/// What a restart says of how faithfully the trainer resumes from its own checkpoint.
struct Fidelity {
  std::string text = {};
  bool is_promise = false;  ///< A promise holds only while the recipe is kept. Any other text is a warning.

  [[nodiscard]] bool empty() const { return text.empty(); }
};

/// Why the knobs of a role can change results.
struct Caveat {
  Role role = Role::batch;
  std::string mentions = {};  ///< It applies only if the trainer mentions this RE2 pattern.
  std::string text = {};
};

struct Preset {
  std::string name;
  std::int64_t priority = 0;  ///< Of several that match, the highest is used.
  std::string builds_on;      ///< It saves as this other preset's framework does.
  bool is_add_on = false;     ///< It applies together with another preset.
  std::vector<Marker> markers;
  /// The names of the framework's argument parsers. A script that has a marker but uses none of these does not take the
  /// framework's options.
  std::vector<std::string> parsers;

  /// Knob specs, as --knob takes them. In them, {a|b|default} stands for the value of the first of the options a and b
  /// that is set, and a knob is left out if one of its placeholders has no value. If the command does not give a knob's
  /// option, the knob is used only if it has a `first`, or a `value` that no unread config or script can have
  /// overridden.
  std::vector<std::string> knobs;
  /// ROLE=KEYWORD: if the script has `KEYWORD=args.x`, its own flag --x is such a knob.
  std::vector<std::string> keywords;
  std::vector<Caveat> caveats;

  std::vector<std::string> configs;      ///< Files, or flags that give them, whose keys are options.
  std::vector<std::string> not_configs;  ///< Options whose files set no knob. "*" stands for every file.
  bool takes_sole_file = false;          ///< A lone JSON or YAML argument holds all the options.
  bool config_argument = false;          ///< The first such argument does, whatever other arguments there are.
  bool edits_config = false;             ///< A knob that a config sets is changed there, rather than by a flag.
  bool options_are_variables = false;    ///< `--x=8` sets the script's global variable x.
  bool joins_values = false;             ///< It takes `--x=8`, and not `--x 8`.
  std::string keys_follow;               ///< It takes `a.b=8` only after this flag.

  std::vector<std::string> needs;              ///< What a complete checkpoint folder holds, as in a resume knob.
  std::vector<std::string> dropped_on_resume;  ///< Options that would discard part of a checkpoint.
  std::string tracker;                         ///< A file beside the checkpoints that names the newest complete one.
  Fidelity fidelity;
  Fidelity fidelity_after_change;  ///< Once the batch or the ranks have changed, if that differs.
  bool fixed_ranks = false;        ///< Its checkpoints do not load on another number of ranks.
  bool needs_a_loader_worker = false;
};

}  // namespace supervise::policies
