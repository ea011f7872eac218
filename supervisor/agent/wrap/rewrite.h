#pragma once

#include <map>
#include <string>

#include "policies/knobs/knob_spec.h"
#include "supervisor/agent/wrap/files/stand_in.h"
#include "supervisor/agent/wrap/trainer.h"
#include "supervisor/agent/wrap/wrapped_command.h"

namespace supervise::supervisor {

/// Collects the settings of one attempt while it is planned. They are applied later, by each node to its own command.
class Rewrite {
 public:
  /// Copies go under `folder`, which is RUN_DIR/wrap/attempt-N. With `dry`, they are named but not written.
  Rewrite(const Trainer& trainer, const std::filesystem::path& folder, bool dry);

  /// With no value it turns a switch on.
  void set(const policies::Target& target, const std::optional<std::string>& value) {
    settings_.push_back({Setting::Action::set, target, value});
  }
  void set(std::string_view option, const std::optional<std::string>& value) {
    set(policies::Target{.name = std::string(option)}, value);
  }
  /// Takes an option away, or turns it off where a config file sets it.
  void drop(std::string_view option) { settings_.push_back({Setting::Action::remove, {.name = std::string(option)}}); }
  /// Sets a variable that the user has not set.
  void offer_environment(const std::string& name, const std::string& value) {
    settings_.push_back({Setting::Action::set_if_unset, {policies::Target::Kind::environment, name}, value});
  }

  /// Makes a stand-in for a file, and returns its path.
  [[nodiscard]] std::filesystem::path stand_in(const std::filesystem::path& original, const std::string& text) const;
  [[nodiscard]] bool dry() const { return dry_; }
  [[nodiscard]] const std::vector<Setting>& settings() const { return settings_; }

 private:
  LinkTree link_tree_;
  bool dry_;
  std::vector<Setting> settings_;
};

/// Edits the trainer's command, its environment and copies of its config files. `folder` and `dry` are as for a
/// Rewrite. Throws Error.
Command apply_settings(const Trainer& trainer, const std::vector<Setting>& settings,
                       const std::filesystem::path& folder, bool dry);

/// How the command or the environment spells the path of a file, or nothing if neither names it.
std::optional<std::string> spelling_of(const Trainer& trainer, const std::filesystem::path& file);

}  // namespace supervise::supervisor
