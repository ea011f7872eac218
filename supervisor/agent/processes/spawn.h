#pragma once

#include <sys/resource.h>
#include <sys/types.h>

#include <array>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "supervise/error.h"

namespace supervise::supervisor {

using Environment = std::map<std::string, std::string>;
Environment own_environment();

/// The command cannot be run. It carries the code that a shell would exit with.
class CannotRun : public Error {
 public:
  CannotRun(const std::string& message, std::string hint, int exit_code)
      : Error(message, std::move(hint)), exit_code_(exit_code) {}

  [[nodiscard]] int exit_code() const { return exit_code_; }

 private:
  int exit_code_;
};

/// Searches PATH as a shell does. Throws CannotRun.
std::filesystem::path find_program(const std::string& name);

/// Whether a command's first word is the path of a compiled program, such as `./train`, that is neither Python nor one
/// of the system's own. Such a program is taken to be the trainer itself, and not a shell or a launcher.
bool is_compiled_trainer(const std::string& program);

struct Spawn {
  std::filesystem::path program;
  std::vector<std::string> arguments;  ///< From argv[0] on.
  Environment environment;
  std::array<int, 3> streams{0, 1, 2};  ///< What become its standard input, output and error.
  /// A rank gets a session of its own, and goes first when memory runs out. A helper only gets a process group. Either
  /// way a terminal's Ctrl-C reaches the supervisor alone.
  bool is_rank = false;
  std::optional<rlim_t> open_files;
  std::vector<int> inherited;  ///< Other descriptors that stay open.
};

/// The oom_score_adj of a rank. Lowering our own would need privilege.
int rank_oom_score();
void set_oom_score(pid_t pid, int score);
/// Sets the soft limit, as far as the hard one allows. A pid of 0 is this process.
void limit_open_files(pid_t pid, rlim_t count);

/// Starts a child that dies with the calling thread, with default signal handling. The caller reaps it.
/// Throws CannotRun.
pid_t spawn(const Spawn& what);

}  // namespace supervise::supervisor
