#include "supervisor/agent/processes/launchers.h"

#include <algorithm>
#include <array>
#include <filesystem>

#include "policies/knobs/spelling.h"
#include "supervisor/agent/processes/spawn.h"

namespace supervise::supervisor {

bool runs_torchrun(const std::vector<std::string>& command) {
  return std::ranges::any_of(command, [](const std::string& argument) {
    return std::ranges::any_of(policies::split(argument, ' '), [](const std::string& word) {
      return word == "torchrun" || word.ends_with("/torchrun") || word == "torch.distributed.run" ||
             word == "torch.distributed.launch";
    });
  });
}

CommandKind kind_of_command(const std::vector<std::string>& command) {
  constexpr std::array launchers{"accelerate", "deepspeed", "horovodrun", "mpiexec", "mpirun", "srun"};
  if (runs_torchrun(command)) return CommandKind::launcher;
  if (command.front().ends_with(".py") || is_compiled_trainer(command.front())) return CommandKind::one_rank;
  bool runs_python = false;
  for (const std::string& argument : command) {
    for (const std::string& word : policies::split(argument, ' ')) {
      const std::string name = std::filesystem::path(word).filename();
      if (name.ends_with(".py")) return runs_python ? CommandKind::one_rank : CommandKind::unknown;
      // A module such as accelerate.commands.launch counts as its package.
      if (std::ranges::count(launchers, name.substr(0, name.find('.'))) > 0) return CommandKind::launcher;
      if (name.ends_with(".sh")) return CommandKind::unknown;
      if (runs_python && !word.starts_with('-')) return CommandKind::one_rank;
      runs_python |= name.starts_with("python");
    }
  }
  return runs_python ? CommandKind::one_rank : CommandKind::unknown;
}

}  // namespace supervise::supervisor
