#include "supervisor/run_dir/run_lock.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <climits>
#include <optional>

#include "supervise/error.h"
#include "supervisor/base/system.h"
#include "supervisor/run_dir/journal.h"
#include "supervisor/run_dir/layout.h"

namespace supervise::supervisor {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr std::string_view signature = "supervise on ";

// A record lock, unlike flock(), is not inherited by forked children, and names its holder.
struct flock whole_file() {
  struct flock range{};
  range.l_type = F_WRLCK;
  return range;
}

Descriptor open_to_read(const fs::path& run_dir) {
  return Descriptor(::open((run_dir / lock_name).c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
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

/// The host that the file names, or nothing if it is not a file of ours.
std::optional<std::string> last_host(const Descriptor& file, const fs::path& run_dir) {
  std::string text(signature.size() + HOST_NAME_MAX, '\0');
  text.resize(static_cast<std::size_t>(std::max<ssize_t>(0, ::pread(file.get(), text.data(), text.size(), 0))));
  if (text.starts_with(signature)) return text.substr(signature.size());
  if (text.empty()) return std::nullopt;
  // The first release wrote the host's name alone.
  if (text == host_name()) return text;
  const auto started = read_journal(run_dir).history.started;
  return started && started->host == text ? std::optional(text) : std::nullopt;
}

}  // namespace

bool RunLock::is_ours(const fs::path& run_dir) { return last_host(open_to_read(run_dir), run_dir).has_value(); }

bool RunLock::is_held(const fs::path& run_dir) { return holder(open_to_read(run_dir)).has_value(); }

RunLock::RunLock(const fs::path& run_dir, const std::string& name) {
  const fs::path path = run_dir / lock_name;
  constexpr int flags = O_RDWR | O_CLOEXEC | O_NOFOLLOW;
  file_.reset(::open(path.c_str(), flags | O_CREAT | O_EXCL, 0600));
  if (file_) {
    write_host();
  } else {
    file_.reset(checked(errno == EEXIST ? ::open(path.c_str(), flags) : -1, "open " + path.string()));
  }
  const auto host = last_host(file_, run_dir);
  acquire(name, host.value_or(""));
  if (host && host != host_name()) write_host();
}

void RunLock::acquire(const std::string& name, const std::string& last_host) {
  // An owner that was killed a moment ago holds the lock until the kernel has taken it apart. One whose node has died
  // holds it until the file server gives up on that node, which takes NFS 90 s.
  const bool elsewhere = !last_host.empty() && last_host != host_name();
  const Time start = Clock::now();
  bool waiting = false;
  pid_t dying = -1;
  for (struct flock range = whole_file(); ::fcntl(file_.get(), F_SETLK, &range) != 0;) {
    if (errno == ENOLCK || errno == ENOSYS || errno == EOPNOTSUPP) {
      is_effective_ = false;
      return;
    }
    if (errno != EAGAIN && errno != EACCES) checked(-1, "lock");
    if (elsewhere && !std::exchange(waiting, true))
      write_all(STDERR_FILENO, fmt::format("supervise: waiting for {} to let go of {}\n", last_host, name));
    const auto held_by = holder(file_);
    const pid_t owner = held_by.value_or(0);
    if (has_been_killed(owner)) dying = owner;
    if (Clock::now() - start > (elsewhere || !held_by || owner == dying ? 120s : 1s)) {
      throw Error(fmt::format("the run directory {} is locked: it is in use by {}", name,
                              elsewhere   ? "a process on " + last_host
                              : owner > 0 ? fmt::format("process {}", owner)
                                          : "another process"),
                  "wait for that run or stop it, or choose another --run-dir");
    }
    std::this_thread::sleep_for(10ms);
  }
}

void RunLock::write_host() const {
  // The file is cut to size afterwards, so that it never lacks the signature. A full disk may refuse either call.
  const std::string text = std::string(signature) + host_name();
  if (::pwrite(file_.get(), text.data(), text.size(), 0) <= 0) return;
  [[maybe_unused]] const int cut = ::ftruncate(file_.get(), static_cast<off_t>(text.size()));
}

std::string RunLock::identity() const {
  struct stat status{};
  checked(::fstat(file_.get(), &status), "inspect the lock");
  return fmt::format("{:x}.{:x}", status.st_dev, status.st_ino);
}

}  // namespace supervise::supervisor
