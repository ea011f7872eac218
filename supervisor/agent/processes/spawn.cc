#include "supervisor/agent/processes/spawn.h"

#include <elf.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/prctl.h>
#include <unistd.h>

// Boost.Process 1.81 uses these two without including them.
#include <boost/optional.hpp>
#include <boost/type_traits.hpp>

#include <algorithm>
#include <boost/asio/io_context.hpp>
#include <boost/process/v2/default_launcher.hpp>
#include <boost/process/v2/process.hpp>
#include <climits>
#include <cstring>
#include <fstream>
#include <sstream>

#include "checkpoint/io/descriptor.h"
#include "supervisor/base/descriptor_limit.h"
#include "supervisor/base/exit_codes.h"
#include "supervisor/base/system.h"

namespace supervise::supervisor {
namespace {

namespace process = boost::process::v2;

CannotRun cannot_run(const std::filesystem::path& program, int error) {
  const std::string message = fmt::format("cannot run {}: ", program.string());
  if (error == EMFILE) return {out_of_descriptors().what(), out_of_descriptors().hint(), exit_code::own_error};
  if (error == ENOENT && ::access(program.c_str(), F_OK) == 0) {
    return {message + "its interpreter was not found", "check its #! line, which must not end in a carriage return",
            exit_code::not_found};
  }
  if (error == ENOENT || error == ENOTDIR) return {message + "no such file", "check the path", exit_code::not_found};
  const char* hint = error == EACCES
                         ? "make it executable with chmod +x, or name its interpreter, as in `python train.py`"
                     : error == ENOEXEC ? "give it a #! line, or name its interpreter, as in `python train.py`"
                                        : "";
  const bool ours = error == EAGAIN || error == ENOMEM;
  return {message + std::strerror(error), hint, ours ? exit_code::own_error : exit_code::not_executable};
}

std::string not_found_hint(const std::string& name) {
  if (name.find(' ') != name.npos) return "leave the quotes off the command, or put `sh -c` before it";
  if (name.starts_with('-')) return "the options of supervise go before the `--`";
  if (name.find('=') != name.npos) return fmt::format("to set a variable, write `env {} COMMAND`", name);
  if (::access(name.c_str(), F_OK) != 0)
    return name.ends_with(".py") ? fmt::format("check its path, and write `python {}`", name)
                                 : "check its spelling and PATH";
  return fmt::format("for the file in this folder, write `{}{}`", name.ends_with(".py") ? "python " : "./", name);
}

std::vector<const char*> null_terminated(const std::vector<std::string>& words) {
  std::vector<const char*> pointers(words.size() + 1);
  std::ranges::transform(words, pointers.begin(), &std::string::c_str);
  return pointers;
}

/// Runs between fork and exec, where it may only make system calls.
struct ChildSetup {
  const Spawn& what;
  pid_t parent = ::getpid();
  std::string oom_score = std::to_string(rank_oom_score());

  boost::system::error_code on_exec_setup(auto& launcher, const auto&, const auto&) const {
    what.is_rank ? ::setsid() : ::setpgid(0, 0);
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (::getppid() != parent) ::_exit(exit_code::own_error);
    for (int stream = 0; const int fd : what.streams) {
      if (::dup2(fd, stream++) < 0) return {errno, boost::system::system_category()};
    }
    if (what.is_rank) write_all(::open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC), oom_score);
    if (what.open_files) limit_open_files(0, *what.open_files);
    for (const int fd : what.inherited) ::fcntl(fd, F_SETFD, 0);
    close_all_but(launcher.fd_whitelist);
    reset_signals();
    return {};
  }

  /// Older Boost would go on to run our exit handlers in the child.
  static void on_exec_error(auto&, const auto&, const auto&, const auto&) { ::_exit(exit_code::not_executable); }

  /// Boost closes the same descriptors next, but one at a time, and we hold several for each rank. Starting 256 ranks
  /// would take four times as long, as it does before Linux 5.9, where this call fails.
  static void close_all_but(std::vector<int>& kept) {
    constexpr long close_range = 436;  // Older headers lack it.
    std::ranges::sort(kept);
    int first = 0;
    for (const int fd : kept) {
      if (fd > first) ::syscall(close_range, first, fd - 1, 0);
      first = fd + 1;
    }
    ::syscall(close_range, first, INT_MAX, 0);
  }

  static void reset_signals() {
    for (int signal = 1; signal < NSIG; ++signal) {
      // Under nohup, SIGHUP stays ignored.
      if (std::signal(signal, SIG_DFL) == SIG_IGN && signal == SIGHUP) std::signal(signal, SIG_IGN);
    }
    sigset_t none;
    sigemptyset(&none);
    ::sigprocmask(SIG_SETMASK, &none, nullptr);
  }
};

}  // namespace

Environment own_environment() {
  Environment variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (const char* equals = std::strchr(*entry, '='))
      variables.emplace(std::string(*entry, equals - *entry), equals + 1);
  }
  return variables;
}

std::filesystem::path find_program(const std::string& name) {
  const auto problem = [](const std::filesystem::path& path) {
    std::error_code ignored;
    return ::access(path.c_str(), X_OK) != 0 ? errno : std::filesystem::is_directory(path, ignored) ? EISDIR : 0;
  };
  if (name.find('/') != name.npos) {
    if (const int error = problem(name)) throw cannot_run(name, error);
    return name;
  }
  std::istringstream folders(environment("PATH").value_or("/usr/local/bin:/usr/bin:/bin"));
  std::optional<std::filesystem::path> forbidden;
  for (std::string folder; std::getline(folders, folder, ':');) {
    std::filesystem::path path = std::filesystem::path(folder.empty() ? "." : folder) / name;
    if (problem(path) == 0) return path;
    if (problem(path) == EACCES && ::access(path.c_str(), F_OK) == 0) forbidden = path;
  }
  if (forbidden) throw cannot_run(*forbidden, EACCES);
  throw CannotRun(fmt::format("cannot run {}: command not found", name), not_found_hint(name), exit_code::not_found);
}

bool is_compiled_trainer(const std::string& program) {
  std::error_code absent;
  const std::filesystem::path path = std::filesystem::canonical(program, absent);
  const auto is_in = [&](const char* folder) { return path.parent_path() == folder; };
  if (program.find('/') == program.npos || absent || is_in("/bin") || is_in("/usr/bin")) return false;
  if (path.filename().string().starts_with("python") || path.filename().string().starts_with("pypy")) return false;
  std::string magic(SELFMAG, '\0');
  std::ifstream(path).read(magic.data(), SELFMAG);
  return magic == ELFMAG;
}

int rank_oom_score() { return std::min(1000, std::stoi(read_tail("/proc/self/oom_score_adj").value_or("0")) + 300); }

void set_oom_score(pid_t pid, int score) {
  const Descriptor file(::open(fmt::format("/proc/{}/oom_score_adj", pid).c_str(), O_WRONLY | O_CLOEXEC));
  if (file) write_all(file.get(), std::to_string(score));
}

void limit_open_files(pid_t pid, rlim_t count) {
  rlimit limit{};
  if (::prlimit(pid, RLIMIT_NOFILE, nullptr, &limit) != 0) return;
  limit.rlim_cur = std::min(count, limit.rlim_max);
  ::prlimit(pid, RLIMIT_NOFILE, &limit, nullptr);
}

pid_t spawn(const Spawn& what) {
  std::vector<std::string> assignments;
  for (const auto& [name, value] : what.environment) assignments.push_back(name + '=' + value);
  const std::vector<const char*> variables = null_terminated(assignments);
  std::vector<const char*> arguments = null_terminated(what.arguments);

  // The child must not run our handlers, nor touch the event loop that they wake.
  const SignalsBlocked blocked;
  boost::asio::io_context context;
  process::default_process_launcher launcher;
  launcher.env = variables.data();
  launcher.fd_whitelist.insert(launcher.fd_whitelist.end(), what.inherited.begin(), what.inherited.end());
  boost::system::error_code error;
  auto child = launcher(context.get_executor(), error, what.program.string(), arguments.data(), ChildSetup{what});
  if (error) throw cannot_run(what.program, error.value());
  // Boost would kill the child and wait for it. The supervisor reaps all its children in one place, orphans included.
  child.detach();
  return launcher.pid;
}

}  // namespace supervise::supervisor
