#include "supervisor/run_dir/run_directory.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/stat.h>

#include <algorithm>
#include <cctype>
#include <climits>
#include <fstream>
#include <system_error>

#include "supervise/error.h"

namespace supervise::supervisor {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr const char* lock_name = "lock";
constexpr const char* attempts_name = "attempts";
constexpr const char* writable_hint = "choose a writable folder with --run-dir";

// A record lock, unlike flock(), is not inherited by forked children, and names its holder.
struct flock whole_file() {
  struct flock range{};
  range.l_type = F_WRLCK;
  return range;
}

std::optional<pid_t> holder(const Descriptor& file) {
  struct flock range = whole_file();
  if (::fcntl(file.get(), F_GETLK, &range) != 0 || range.l_type == F_UNLCK) return std::nullopt;
  return range.l_pid;
}

/// Such a process keeps its lock for as long as one of its threads waits for the disk.
bool has_been_killed(pid_t pid) {
  const std::string status = read_tail(fmt::format("/proc/{}/status", pid)).value_or("");
  const std::string_view name = "\nShdPnd:";
  const std::size_t at = status.find(name);
  return at != status.npos && (std::strtoull(&status[at + name.size()], nullptr, 16) >> (SIGKILL - 1) & 1) != 0;
}

/// FNV-1a. Later releases must find the same directory, so this can never change.
std::uint64_t stable_hash(const std::vector<std::string>& words) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const std::string& word : words) {
    for (const char c : word + '\0') hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001b3;
  }
  return hash;
}

std::string label(const std::vector<std::string>& command) {
  const auto script = std::ranges::find_if(command, [](const std::string& word) { return word.ends_with(".py"); });
  std::string name = fs::path(script != command.end() ? *script : command.front()).stem().string().substr(0, 40);
  std::ranges::replace_if(name, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return name;
}

}  // namespace

fs::path default_run_dir(const std::vector<std::string>& command) {
  std::vector<std::string> words = command;
  // A requeued job keeps its id, and each task of an array has its own.
  words.push_back(environment("SLURM_JOB_ID").value_or(""));
  return fs::path(".supervise") / fmt::format("{}-{:012x}", label(command), stable_hash(words) >> 16);
}

fs::path attempt_folder(const fs::path& run_dir, std::int64_t attempt) {
  return run_dir / attempts_name / std::to_string(attempt);
}

bool has_owner(const fs::path& run_dir) {
  return holder(Descriptor(::open((run_dir / lock_name).c_str(), O_RDONLY | O_CLOEXEC))).has_value();
}

RunDirectory::RunDirectory(const fs::path& path, const std::vector<std::string>& command)
    : command_(command), is_default_(path.empty()), name_(is_default_ ? default_run_dir(command) : path) {
  try {
    create();
    lock();
    file_system_.emplace(fence_.emplace(path_).folder());
    if (fence_->displaced_another()) renew_journal();
  } catch (const std::system_error& error) {
    throw Error(fmt::format("cannot use the run directory {}: {}", name_, error.code().message()), writable_hint);
  }
}

void RunDirectory::create() {
  const bool created = fs::create_directories(name_);
  path_ = fs::canonical(name_);
  // A folder that holds the user's own files keeps its mode. What we put in it is private all the same.
  if (created || (::access(path_.c_str(), W_OK) == 0 && fs::is_empty(path_))) ::chmod(path_.c_str(), 0700);
  if (created && is_default_) std::ofstream(path_.parent_path() / ".gitignore") << "*\n";
  if (created) checkpoint::real_file_system().sync_folder(path_.parent_path());
}

void RunDirectory::lock() {
  lock_.reset(checked(::open((path_ / lock_name).c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600), "open"));
  // An owner that was killed a moment ago holds the lock until the kernel has taken it apart. One whose node has died
  // holds it until the file server gives up on that node, which takes NFS 90 s.
  const std::string here = host_name();
  std::string last_host(HOST_NAME_MAX, '\0');
  last_host.resize(
      static_cast<std::size_t>(std::max<ssize_t>(0, ::read(lock_.get(), last_host.data(), last_host.size()))));
  const bool elsewhere = !last_host.empty() && last_host != here;
  const Time start = Clock::now();
  bool waiting = false;
  pid_t dying = -1;
  for (struct flock range = whole_file(); ::fcntl(lock_.get(), F_SETLK, &range) != 0;) {
    if (errno == ENOLCK || errno == ENOSYS || errno == EOPNOTSUPP) {
      notes_.emplace_back("this file system has no locks, so a second supervisor would take the run over");
      break;
    }
    if (errno != EAGAIN && errno != EACCES) checked(-1, "lock");
    if (elsewhere && !std::exchange(waiting, true))
      write_all(STDERR_FILENO, fmt::format("supervise: waiting for {} to let go of {}\n", last_host, name_));
    const auto held_by = holder(lock_);
    const pid_t owner = held_by.value_or(0);
    if (has_been_killed(owner)) dying = owner;
    if (Clock::now() - start > (elsewhere || !held_by || owner == dying ? 120s : 1s)) {
      throw Error(fmt::format("the run directory {} is locked: it is in use by {}", name_,
                              elsewhere   ? "a process on " + last_host
                              : owner > 0 ? fmt::format("process {}", owner)
                                          : "another process"),
                  "wait for that run or stop it, or choose another --run-dir");
    }
    std::this_thread::sleep_for(10ms);
  }
  if (last_host != here && ::ftruncate(lock_.get(), 0) == 0 && ::lseek(lock_.get(), 0, SEEK_SET) == 0)
    write_all(lock_.get(), here);
  struct stat status{};
  checked(::fstat(lock_.get(), &status), "inspect");
  identity_ = fmt::format("{:x}.{:x}", status.st_dev, status.st_ino);
}

void RunDirectory::renew_journal() {
  // The last owner may still be alive. What it writes through its open journal must go to a file that has no name.
  const fs::path copy = fence() / journal_name;
  std::error_code error;
  fs::copy_file(path_ / journal_name, copy, error);
  // A full disk must not keep a run from resuming.
  if (error == std::errc::no_such_file_or_directory || is_disk_full(error.value())) return;
  if (error) throw std::system_error(error);
  checkpoint::FileSystem& disk = checkpoint::real_file_system();
  disk.open(copy, checkpoint::Access::update)->sync();
  disk.rename(copy, path_ / journal_name);
  disk.sync_folder(path_);
}

void RunDirectory::record(const Event& event) {
  file_system_->check();
  journal_->append(event);
}

bool RunDirectory::has_finished() const {
  const auto ended = read_journal(path_).history.ended;
  return ended && ended->state == RunState::finished;
}

void RunDirectory::set_aside() {
  if (!fs::exists(path_ / journal_name) && checkpoint::Store(path_).ids().empty()) return;
  // The directory itself stays: it may be a mount point, or hold the user's files.
  fs::path folder;
  for (int number = 1; folder.empty() || fs::exists(path_ / folder / journal_name); ++number) {
    folder = fs::path("previous") / std::to_string(number);
  }
  checkpoint::FileSystem& disk = checkpoint::real_file_system();
  disk.make_folder(path_ / folder.parent_path());
  disk.make_folder(path_ / folder);
  // The journal goes last, so that a crash part-way is finished into the same folder.
  for (const char* entry : {"checkpoints", attempts_name, live_name, journal_name}) {
    if (fs::exists(path_ / entry)) disk.rename(path_ / entry, path_ / folder / entry);
  }
  for (const fs::path& changed : {path_ / folder, path_ / folder.parent_path(), path_}) disk.sync_folder(changed);
  notes_.push_back(fmt::format("the earlier run is now in {}", (name_ / folder).string()));
}

void RunDirectory::open(bool fresh, std::vector<Knob> knobs, const Keep& keep, int nodes) try {
  if (fresh || (is_default_ && has_finished())) set_aside();
  Replay past = read_journal(path_);
  history_ = std::move(past.history);
  if (!past.damaged_lines.empty()) {
    notes_.push_back(fmt::format("line {} of {} is damaged, and was passed over", past.damaged_lines[0], journal_name));
  }
  // Snapshots are named by attempt, so a number must not come twice even if the journal has lost lines.
  if (const auto ids = checkpoint::Store(path_).ids(); !ids.empty()) {
    history_.attempt = std::max(history_.attempt, ids.back().attempt);
  }

  const Redactor redactor(command_);
  const event::Started started{.run_id = history_.started ? history_.started->run_id : random_hex(16),
                               .command = redactor.command(command_),
                               .host = host_name(),
                               .knobs = std::move(knobs),
                               .nodes = nodes,
                               .keep = keep};
  if (history_.started && history_.started->command != started.command) {
    notes_.push_back(fmt::format("the command has changed since this run was last started; it was: {}",
                                 fmt::join(history_.started->command, " ")));
  }
  journal_.emplace(path_, past.sound_bytes, redactor);
  journal_->append(started);
  history_.apply(started);
} catch (const std::system_error& error) {
  throw Error(fmt::format("cannot use the run directory {}: {}", name_, error.what()), writable_hint);
}

void RunDirectory::reset_knobs() try {
  journal_.emplace(path_, read_journal(path_).sound_bytes, Redactor(command_));
  record(event::Reset{});
} catch (const std::system_error& error) {
  throw Error(fmt::format("cannot write to the journal in {}: {}", name_, error.code().message()));
}

}  // namespace supervise::supervisor
