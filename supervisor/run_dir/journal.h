#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "checkpoint/io/file_system.h"
#include "supervisor/base/redactor.h"
#include "supervisor/base/wall_time.h"
#include "supervisor/run_dir/events.h"
#include "supervisor/run_dir/history.h"

namespace supervise::supervisor {

constexpr const char* journal_name = "events.jsonl";
constexpr const char* live_name = "live.json";

/// What a journal holds. A last line that was torn by a crash was never acted on, and is passed over.
struct Replay {
  History history;
  std::uint64_t sound_bytes = 0;            ///< Up to the end of the last whole line.
  std::vector<std::int64_t> damaged_lines;  ///< Counted from 1.
};

/// Hears each event of a journal, with the time at which it was written.
using EventVisitor = std::function<void(const Event&, std::optional<WallTime>)>;

/// Throws Error if the journal needs a newer supervise.
Replay replay(std::string_view journal, const EventVisitor& visit = {});
/// A run directory with no journal has an empty history. Also throws std::system_error.
Replay read_journal(const std::filesystem::path& run_dir,
                    checkpoint::FileSystem& file_system = checkpoint::real_file_system(),
                    const EventVisitor& visit = {});

/// The owner's end of the journal.
class Journal {
 public:
  /// `sound_bytes` comes from read_journal(). Throws std::system_error.
  Journal(const std::filesystem::path& run_dir, std::uint64_t sound_bytes, Redactor redactor,
          checkpoint::FileSystem& file_system = checkpoint::real_file_system());

  /// The event is durable when this returns. If it throws std::system_error, the event goes out with the next one.
  void append(Event event);

 private:
  std::unique_ptr<checkpoint::File> file_;
  Redactor redactor_;
  std::uint64_t size_ = 0;
  std::string unwritten_;
};

/// Both do their best and never throw: nothing depends on this file.
void write_live(const std::filesystem::path& run_dir, const Live& live);
std::optional<Live> read_live(const std::filesystem::path& run_dir);

}  // namespace supervise::supervisor
