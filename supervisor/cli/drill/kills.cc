#include "supervisor/cli/drill/kills.h"

#include <algorithm>

#include "supervisor/run_dir/journal.h"

namespace supervise::drill {
namespace {

using namespace std::chrono_literals;
using namespace supervisor;

/// Reads the journal again only when it has grown.
class JournalWatch {
 public:
  explicit JournalWatch(std::filesystem::path run_dir) : run_dir_(std::move(run_dir)) {}

  const History& history() {
    std::error_code absent;
    const auto size = std::filesystem::file_size(run_dir_ / journal_name, absent);
    if (std::exchange(size_, size) != size) history_ = read_journal(run_dir_).history;
    return history_;
  }

 private:
  std::filesystem::path run_dir_;
  std::uintmax_t size_ = 0;
  History history_;
};

}  // namespace

std::int64_t interval_for(std::int64_t steps) { return steps / 14 | 1; }

std::vector<std::int64_t> halts_for(std::int64_t steps) {
  std::vector<std::int64_t> halts;
  for (const int eighths : {3, 5, 7}) {
    const std::int64_t step = std::min(steps * eighths / 8 | 1, steps - 1);
    if (step > (halts.empty() ? 0 : halts.back())) halts.push_back(step);
  }
  return halts;
}

int inject_kills(Trial& trial, std::span<const std::int64_t> halts) {
  JournalWatch journal(trial.run_dir());
  std::int64_t killed_attempt = 0;
  std::size_t sent = 0;
  while (sent < halts.size() && trial.runs_after(2ms)) {
    const History& history = journal.history();
    const auto& saved = history.newest;
    if (!saved || !history.attempt_open || history.attempt == killed_attempt || saved->id.attempt != history.attempt)
      continue;
    if (saved->step <= (sent == 0 ? 0 : halts[sent - 1])) continue;
    trial.halt_at(sent + 1 < halts.size() ? std::optional(halts[sent + 1]) : std::nullopt);
    if (sent == 1) {
      trial.kill_job();
    } else if (!trial.kill_rank(sent / 2)) {
      continue;
    }
    killed_attempt = history.attempt;
    ++sent;
  }
  trial.wait();
  return static_cast<int>(sent);
}

std::optional<checkpoint::SnapshotInfo> kill_at_halt(Trial& trial, std::int64_t halt) {
  JournalWatch journal(trial.run_dir());
  while (trial.runs_after(2ms)) {
    const auto saved = journal.history().newest;
    if (!saved || saved->step < halt) continue;
    trial.halt_at(std::nullopt);
    std::filesystem::remove(trial.trace());
    if (trial.kill_rank(0)) return saved;
  }
  return std::nullopt;
}

std::optional<OwnCheckpoint> last_saved(const WrappedCommand& wrapped, const std::filesystem::path& run_dir,
                                        std::optional<int> ranks) {
  return wrapped.newest_checkpoint({.ranks = ranks, .run_dir = run_dir});
}

std::optional<OwnCheckpoint> kill_after_save(Trial& trial, const WrappedCommand& wrapped, std::optional<int> ranks) {
  while (trial.runs_after(20ms)) {
    auto saved = last_saved(wrapped, trial.run_dir(), ranks);
    if (saved && trial.kill_rank(0)) return saved;
  }
  return std::nullopt;
}

}  // namespace supervise::drill
