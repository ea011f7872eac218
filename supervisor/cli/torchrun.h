// torchrun's command line. docs/clusters.md lists the differences.
#pragma once

#include <optional>
#include <string>

#include "supervisor/cli/parsing.h"

namespace supervise::cli {

class TorchrunFlags {
 public:
  /// Adds the flags to `app`, which already has --max-restarts.
  TorchrunFlags(CLI::App& app, Options& options);
  TorchrunFlags(const TorchrunFlags&) = delete;
  TorchrunFlags& operator=(const TorchrunFlags&) = delete;

  /// The flag that `name` stands for, with dashes for underscores and written out if argparse would take it so.
  [[nodiscard]] std::string canonical_name(std::string name) const;

  /// After the flags are parsed: reads PET_* for those that were not given, settles the options that depend on several,
  /// and puts Python before a script. `dashes` tells whether `--` stood before the command. Throws Error.
  void finish(Words& command, bool dashes);

 private:
  void add_placement();
  void add_logs();
  void add_others();
  void read_settings(const std::string& settings);
  [[nodiscard]] bool takes_ranks_from(const std::string& value, const Words& command) const;
  void read_variables(const Words& command);
  void resolve_placement();
  [[nodiscard]] bool any_given() const;

  CLI::App& app_;
  Options& options_;
  std::vector<CLI::Option*> flags_;
  std::string endpoint_;
  bool dynamic_ = false;  ///< The backend is c10d.
  bool is_host_ = false;
  bool standalone_ = false;
  bool module_ = false;
  bool no_python_ = false;
};

}  // namespace supervise::cli
