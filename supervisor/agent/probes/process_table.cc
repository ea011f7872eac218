#include "supervisor/agent/probes/process_table.h"

#include <dirent.h>
#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <span>
#include <unordered_map>

namespace supervise::supervisor {
namespace {

/// The id that the kernel gave out last, or 0 if it does not say.
pid_t newest_id() {
  const std::string text = read_tail("/proc/sys/kernel/ns_last_pid").value_or("");
  pid_t pid = 0;
  std::from_chars(text.data(), text.data() + text.size(), pid);
  return pid;
}

}  // namespace

std::vector<pid_t> list_processes() {
  std::vector<pid_t> pids;
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(::opendir("/proc"), ::closedir);
  while (const dirent* entry = folder ? ::readdir(folder.get()) : nullptr) {
    pid_t pid = 0;
    std::from_chars(entry->d_name, entry->d_name + std::strlen(entry->d_name), pid);
    if (pid > 0) pids.push_back(pid);
  }
  return pids;
}

std::optional<std::string> read_proc(pid_t pid, std::string_view file) {
  return read_tail(fmt::format("/proc/{}/{}", pid, file));
}

std::optional<ProcessInfo> inspect(pid_t pid) {
  const std::string text = read_proc(pid, "stat").value_or("");
  // The name is in brackets, and may hold brackets and blanks itself.
  const std::size_t open = text.find('(');
  const std::size_t close = text.rfind(')');
  if (open == text.npos || close == text.npos) return std::nullopt;
  ProcessInfo info{.pid = pid, .name = text.substr(open + 1, close - open - 1)};
  if (close + 3 >= text.size()) return std::nullopt;
  info.state = text[close + 2];
  // Numbered as in proc(5).
  std::array<std::uint64_t, 53> field{};
  const char* next = text.c_str() + close + 3;
  for (std::uint64_t& value : std::span(field).subspan(4)) {
    char* end = nullptr;
    value = std::strtoull(next, &end, 10);
    next = end;
  }
  // /proc also answers for a thread's id. A thread has no exit signal.
  if (static_cast<int>(field[38]) == -1) return std::nullopt;
  info.parent = static_cast<pid_t>(field[4]);
  info.session = static_cast<pid_t>(field[6]);
  info.cpu_ticks = field[14] + field[15] + field[16] + field[17];
  info.threads = static_cast<int>(field[20]);
  info.started = field[22];
  info.wait_status = static_cast<int>(field[52]);
  return info;
}

std::uint64_t ticks_since_boot() {
  timespec now{};
  ::clock_gettime(CLOCK_BOOTTIME, &now);
  const long per_second = ::sysconf(_SC_CLK_TCK);
  return static_cast<std::uint64_t>(now.tv_sec * per_second + now.tv_nsec * per_second / 1'000'000'000);
}

std::optional<std::string> variable_of(pid_t pid, std::string_view name) {
  const std::string all = '\0' + read_proc(pid, "environ").value_or("");
  const std::string key = '\0' + std::string(name) + '=';
  const std::size_t at = all.find(key);
  if (at == all.npos) return std::nullopt;
  return std::string(all.c_str() + at + key.size());
}

bool is_piped(pid_t from, pid_t to) {
  const auto stream = [](pid_t pid, int fd) {
    std::error_code gone;
    return std::filesystem::read_symlink(fmt::format("/proc/{}/fd/{}", pid, fd), gone).string();
  };
  const std::string input = stream(to, STDIN_FILENO);
  return input.starts_with("pipe:") && input == stream(from, STDOUT_FILENO);
}

policies::Ending decode_wait_status(int status) {
  return WIFSIGNALED(status) ? policies::Ending{.signal = WTERMSIG(status)}
                             : policies::Ending{.code = WEXITSTATUS(status)};
}

std::vector<ProcessInfo> PoolScanner::scan() {
  newest_ids_.fill(newest_id());
  listed_ = Clock::now();
  return members_among(list_processes(), {});
}

std::vector<ProcessInfo> PoolScanner::update() {
  constexpr pid_t max_new = 128;
  const pid_t newest = newest_id();
  // From the look before the last, since a process has its id a moment before it shows in /proc.
  const pid_t known = newest_ids_[0];
  if (known == 0 || newest < known || newest - known > max_new || Clock::now() - listed_ > std::chrono::seconds(10))
    return scan();
  newest_ids_ = {newest_ids_[1], newest};
  std::vector<pid_t> pids = members_;
  std::erase_if(pids, [&](pid_t pid) { return pid > known && pid <= newest; });
  for (pid_t pid = known + 1; pid <= newest; ++pid) {
    pids.push_back(pid);
    strangers_.erase(pid);
  }
  return members_among(pids, strangers_);
}

std::vector<ProcessInfo> PoolScanner::members_among(const std::vector<pid_t>& pids,
                                                    std::unordered_set<pid_t> strangers) {
  const pid_t our_session = ::getsid(0);
  std::unordered_multimap<pid_t, ProcessInfo> by_parent;
  for (const pid_t pid : pids) {
    const auto info = strangers_.contains(pid) ? std::nullopt : inspect(pid);
    const bool foreign_parent =
        info && info->parent != ::getpid() && (info->parent == 0 || strangers_.contains(info->parent));
    if (strangers_.contains(pid) || foreign_parent || (info && set_aside_ && set_aside_(info->session)) ||
        (info && (info->started < since_ || info->session == our_session))) {
      strangers.insert(pid);
    } else if (info) {
      by_parent.emplace(info->parent, *info);
    }
  }
  strangers_ = std::move(strangers);

  std::vector<ProcessInfo> members;
  const auto adopt_children_of = [&](pid_t parent) {
    for (auto child = by_parent.extract(parent); child; child = by_parent.extract(parent))
      members.push_back(child.mapped());
  };
  adopt_children_of(::getpid());
  for (std::size_t visited = 0; visited != members.size();) adopt_children_of(members[visited++].pid);
  members_.resize(members.size());
  std::ranges::transform(members, members_.begin(), &ProcessInfo::pid);
  return members;
}

}  // namespace supervise::supervisor
