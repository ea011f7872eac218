#include "supervisor/agent/standby/suggestion.h"

#include <algorithm>
#include <array>
#include <utility>

#include "supervisor/agent/probes/process_table.h"

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;

constexpr Duration slow = 1500ms;

/// These frameworks load slowly and print warnings meanwhile, so their output does not show that start-up is over.
bool has_loaded_a_framework(pid_t pid) {
  const std::string maps = read_proc(pid, "maps").value_or("");
  return std::ranges::any_of(std::array{"/libtorch", "/libtensorflow", "/jaxlib/"},
                             [&](const char* name) { return maps.find(name) != maps.npos; });
}

}  // namespace

void Suggestion::on_restart(const PythonCommand& command, pid_t rank) {
  due_ = command.obstacle.empty() && !command.inline_code ? std::optional(Clock::now() + slow) : std::nullopt;
  rank_ = rank;
}

void Suggestion::on_tick(const Vitals& vitals, Background& background) {
  if (!due_ || Clock::now() < *due_) return;
  due_.reset();
  if (!vitals.pulses.empty()) return;
  const bool silent = std::ranges::all_of(vitals.output, [](std::uint64_t bytes) { return bytes == 0; });
  background.run([this, silent, rank = rank_] {
    if ((silent || has_loaded_a_framework(rank)) && !std::exchange(said_, true))
      log_.say(Tone::note, "for quicker restarts, add --standby: it does Python's imports ahead of time");
  });
}

}  // namespace supervise::supervisor
