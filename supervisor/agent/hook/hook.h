#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "checkpoint/io/descriptor.h"
#include "supervisor/agent/processes/spawn.h"

namespace supervise::supervisor {

/// The Python code in python/hook/, which an interpreter finds on PYTHONPATH as its `sitecustomize`. It is a zip
/// archive in memory, so nothing has to be installed, and no disk can fail to deliver it: a standby without it would
/// run the script. Processes reach it, and its other files, through this process's folder in /proc.
class Hook {
 public:
  enum class Mode { attach, observe };

  /// Throws std::system_error.
  Hook();

  /// Makes every Python load the hook. That alone serves only --standby.
  void add_to_path(Environment& variables) const;
  /// Also makes it act in the processes that train. With `guard_path`, that holds even below a script that sets
  /// PYTHONPATH anew, at the cost of a library that every process preloads.
  void turn_on(Environment& variables, Mode mode, bool guard_path);

  /// Makes the hook turn the command `from` into `to`, in whichever processes are started with it.
  void offer_edit(Environment& variables, const std::vector<std::string>& from,
                  const std::vector<std::string>& to) const;
  void withdraw_edit() const;

 private:
  Descriptor archive_;
  Descriptor edit_;
  Descriptor path_guard_;
  std::filesystem::path package_;
};

}  // namespace supervise::supervisor
