#pragma once

#include <map>
#include <string>

#include "policies/knobs/knob_spec.h"
#include "supervisor/agent/wrap/files/stand_in.h"
#include "supervisor/agent/wrap/trainer.h"
#include "supervisor/agent/wrap/wrapped_command.h"

namespace supervise::supervisor {

/// The edits that one attempt makes to the trainer's command, environment and config files.
class Rewrite {
 public:
  /// Copies go under `folder`, which is RUN_DIR/wrap/attempt-N. With `dry`, they are named but not written.
  Rewrite(const Trainer& trainer, const std::filesystem::path& folder, bool dry);

  /// With no value it turns a switch on.
  void set(const policies::Target& target, const std::optional<std::string>& value);
  void set(std::string_view option, const std::optional<std::string>& value);
  /// Takes an option away, or turns it off where a config file sets it.
  void drop(std::string_view option);
  /// Sets a variable that the user has not set.
  void offer_environment(const std::string& name, const std::string& value);
  /// Makes a stand-in for a file, and returns its path.
  std::filesystem::path stand_in(const std::filesystem::path& original, const std::string& text);
  [[nodiscard]] bool dry() const { return dry_; }

  /// Fills in the command, the environment and the edits. Throws Error.
  void finish(Launch& launch);

 private:
  void set_environment(const std::string& name, const std::string& value);
  void redirect(const std::string& file, const std::string& copy);

  const Trainer& trainer_;
  Mirror mirror_;
  bool dry_;
  policies::CommandLine line_;
  std::map<std::string, std::string> environment_;
  std::map<std::string, std::map<std::string, std::string>> file_edits_;  ///< By file, as it was typed, then by key.
};

/// How the command or the environment spells the path of a file, or nothing if neither names it.
std::optional<std::string> spelling_of(const Trainer& trainer, const std::filesystem::path& file);

}  // namespace supervise::supervisor
