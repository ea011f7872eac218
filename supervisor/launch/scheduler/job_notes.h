// What one start of a scheduler's job leaves for the next, and its nodes for each other, in RUN_DIR/jobs/. The journal
// cannot hold it: --fresh sets that aside, and only node 0 writes to it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace supervise::supervisor {

class JobNotes {
 public:
  JobNotes(const std::filesystem::path& run_dir, const std::string& job);

  /// Notes that --fresh is about to set aside the run that is there now, if any. Throws std::system_error.
  void note_fresh() const;
  /// Whether that has happened, so that the run which is there now is this job's own.
  [[nodiscard]] bool has_started_fresh() const;

  struct Turn {
    bool ours = true;                    ///< No other node has taken it.
    std::optional<std::int64_t> stalls;  ///< Requeues in a row from where the run stands. Empty if none can be noted.
  };
  /// Takes the turn to requeue the job's start number `restart`. If it is `shared`, only one node gets it.
  [[nodiscard]] Turn take_turn(std::int64_t restart, bool shared) const;
  void end_turn(std::int64_t restart) const;
  [[nodiscard]] bool turn_has_ended(std::int64_t restart) const;

 private:
  [[nodiscard]] std::filesystem::path file(const std::string& ending) const;
  [[nodiscard]] std::string run_id() const;
  [[nodiscard]] std::string progress() const;

  std::filesystem::path run_dir_;
  std::string job_;
};

}  // namespace supervise::supervisor
