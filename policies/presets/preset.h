// A preset is what we know of one training framework, as plain data: how to detect it, which of its options are knobs,
// what a complete checkpoint of it holds, and how faithfully it resumes. supervisor/agent/wrap/ picks the presets whose
// markers match the trainer, unless --preset names some. What takes code rather than data is in
// supervisor/agent/wrap/frameworks/.
//
// In a preset's texts, {a|b|default} stands for the value of the first of the options a and b that is set. A knob is
// left out if one of its placeholders has no value.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace supervise::policies {

/// Shows which framework a trainer uses, if all of its parts that are not empty hold.
struct Marker {
  std::string_view script = {};  ///< The name of the script, module or program has this in it.
  std::string_view source = {};  ///< The script's text has these in it, which & separates.
  std::string_view option = {};  ///< This option is given.
};

/// What a restart says of how faithfully the trainer resumes from its own checkpoint.
struct Fidelity {
  std::string_view text = {};
  bool is_promise = false;  ///< A promise holds only while the recipe is kept. Any other text is a warning.

  [[nodiscard]] bool empty() const { return text.empty(); }
};

struct Preset {
  std::string_view name;
  std::vector<Marker> markers = {};
  /// The names of the framework's argument parsers. A script that has a marker but uses none of these does not take the
  /// framework's options.
  std::vector<std::string_view> parsers = {};
  /// Knob specs, as --knob takes them. If the command does not give a knob's option, the knob is used only if it has a
  /// `first`, or a `value` that no unread config or script can have overridden.
  std::vector<std::string_view> knobs = {};
  /// ROLE=KEYWORD: if the script has `KEYWORD=args.x`, its own flag --x is such a knob.
  std::vector<std::string_view> keywords = {};
  std::vector<std::string> needs = {};         ///< What a complete checkpoint folder holds, as in a resume knob.
  std::vector<std::string_view> configs = {};  ///< Files, or flags that give them, whose keys are options.
  bool takes_sole_file = false;                ///< A lone JSON or YAML argument holds all the options.
  std::vector<std::string_view> dropped_on_resume = {};  ///< Options that would discard part of a checkpoint.
  std::string_view tracker = {};  ///< A file beside the checkpoints that names the newest complete one.
  Fidelity fidelity = {};
  Fidelity fidelity_after_change = {};  ///< Once the batch or the ranks have changed, if that differs.
  bool fixed_ranks = false;             ///< Its checkpoints do not load on another number of ranks.
  bool is_add_on = false;               ///< It applies together with another preset.
  bool joins_values = false;            ///< It takes `--x=8`, and not `--x 8`.
};

/// A framework with several ways to give options has an entry for each, and the last is its default. A trainer gets the
/// first preset with a marker that matches, so specific presets come before general ones.
const std::vector<Preset>& presets();
std::vector<std::string> preset_names();

}  // namespace supervise::policies
