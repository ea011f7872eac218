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
#include "supervisor/protocol/events.h"
#include "supervisor/run_dir/history.h"
#include "supervisor/run_dir/layout.h"

namespace supervise::supervisor {

/// What a journal holds. A last line that was torn by a crash was never acted on, and is passed over.
struct Replay {
  History history;
  std::uint64_t sound_bytes = 0;            ///< Up to the end of the last whole line.
  std::vector<std::int64_t> damaged_lines;  ///< Counted from 1.
};

/// Hears each event of a journal, with the time at which it was written.
using EventVisitor = std::function<void(const Event&, std::optional<WallTime>)>;

/// `before` is the sum of the lines that come before these, if any. Throws Error if the journal needs a newer
/// supervise.
Replay replay(std::string_view journal, const EventVisitor& visit = {}, History before = {});
/// A run directory with no journal has an empty history. Also throws std::system_error.
Replay read_journal(const std::filesystem::path& run_dir,
                    checkpoint::FileSystem& file_system = checkpoint::real_file_system(),
                    const EventVisitor& visit = {});

/// The journal as it stands, or nothing if there is none. Throws std::system_error.
std::optional<std::string> read_journal_text(const std::filesystem::path& run_dir,
                                             checkpoint::FileSystem& file_system = checkpoint::real_file_system());

/// The owner's end of the journal.
class Journal {
 public:
  /// `sound_bytes` comes from read_journal(). Throws std::system_error.
  Journal(const std::filesystem::path& run_dir, std::uint64_t sound_bytes, Redactor redactor,
          checkpoint::FileSystem& file_system = checkpoint::real_file_system());

  /// The event is durable when this returns. If it throws std::system_error, the event goes out with the next one.
  /// A metric is only written, since there may be one in every step: it becomes durable with the next other event.
  void append(Event event);

  /// All that is durable, even if the file has been deleted. Throws std::system_error.
  [[nodiscard]] std::string text() const;
  /// Goes on in the journal that is now in `run_dir`, which must hold text(). Throws std::system_error.
  void reopen(const std::filesystem::path& run_dir);

 private:
  std::unique_ptr<checkpoint::File> file_;
  Redactor redactor_;
  std::uint64_t size_ = 0;   ///< Of the part that is durable.
  std::string unsynced_;     ///< The lines that follow it.
  std::size_t written_ = 0;  ///< How many of their bytes are known to be in the file.
};

/// Both do their best and never throw: nothing depends on this file. One that is not ours is left alone.
void write_live(const std::filesystem::path& run_dir, const Live& live);
std::optional<Live> read_live(const std::filesystem::path& run_dir);
/// Whether live.json is there, and has the form that write_live() gives it.
bool has_our_live(const std::filesystem::path& run_dir);

}  // namespace supervise::supervisor
