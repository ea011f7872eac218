#include "supervisor/launch/scheduler/job_notes.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cctype>
#include <cerrno>

#include "checkpoint/io/descriptor.h"
#include "supervise/error.h"
#include "supervisor/base/system.h"
#include "supervisor/run_dir/journal.h"

namespace supervise::supervisor {
namespace {

constexpr std::string_view turn_ended = "ended\n";

Descriptor open_note(const std::filesystem::path& file, int how) {
  ::mkdir(file.parent_path().c_str(), 0700);
  return Descriptor(::open(file.c_str(), O_WRONLY | O_CLOEXEC | O_NOFOLLOW | how, 0600));
}

/// The name may be the user's own.
std::string as_file_name(const std::string& name) {
  constexpr std::size_t max_length = 200;
  std::string safe;
  for (const unsigned char c : name)
    safe += std::isalnum(c) != 0 || c == '-' ? std::string(1, static_cast<char>(c)) : fmt::format("%{:02x}", c);
  return safe.substr(0, max_length);
}

}  // namespace

JobNotes::JobNotes(const std::filesystem::path& run_dir, const std::string& job)
    : run_dir_(run_dir), job_(as_file_name(job)) {}

std::filesystem::path JobNotes::file(const std::string& ending) const {
  return run_dir_ / "jobs" / (job_ + '.' + ending);
}

std::string JobNotes::run_id() const {
  try {
    const auto started = read_journal(run_dir_).history.started;
    return started ? started->run_id : "";
  } catch (const Error&) {
    return "of a newer release";
  }
}

void JobNotes::note_fresh() const {
  const std::string line = run_id() + '\n';
  const std::filesystem::path path = file("fresh");
  const Descriptor note = open_note(path, O_CREAT | O_TRUNC);
  checked(note && write_all(note.get(), line) ? ::fsync(note.get()) : -1, "write " + path.string());
  checkpoint::real_file_system().sync_folder(path.parent_path());
}

bool JobNotes::has_started_fresh() const {
  const std::string noted = read_tail(file("fresh")).value_or("");
  return noted.ends_with('\n') && noted != run_id() + '\n';
}

std::string JobNotes::progress() const {
  const History history = read_journal(run_dir_).history;
  return fmt::format("step {}, own checkpoint {}\n", history.highest_step, history.own_checkpoint.value_or(0));
}

JobNotes::Turn JobNotes::take_turn(std::int64_t restart, bool shared) const try {
  const Descriptor note = open_note(file(std::to_string(restart)), O_CREAT | (shared ? O_EXCL : O_TRUNC));
  if (!note && errno != EEXIST) return {};
  const std::string now = progress();
  if (note && (!write_all(note.get(), now) || ::fsync(note.get()) != 0)) return {};
  Turn turn{.ours = static_cast<bool>(note), .stalls = 0};
  // A start that Slurm requeued by itself may have left no note.
  for (std::int64_t earlier = restart - 1; earlier >= 0; --earlier) {
    const auto then = read_tail(file(std::to_string(earlier)));
    if (then && !then->starts_with(now)) break;
    if (then) ++*turn.stalls;
  }
  return turn;
} catch (const std::exception&) {
  return {};
}

void JobNotes::end_turn(std::int64_t restart) const {
  if (const Descriptor note = open_note(file(std::to_string(restart)), O_APPEND)) write_all(note.get(), turn_ended);
}

bool JobNotes::turn_has_ended(std::int64_t restart) const {
  return read_tail(file(std::to_string(restart))).value_or("").ends_with(turn_ended);
}

}  // namespace supervise::supervisor
