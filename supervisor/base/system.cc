#include "supervisor/base/system.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <random>
#include <sstream>
#include <system_error>

namespace supervise::supervisor {

int checked(int result, std::string_view action) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), "cannot " + std::string(action));
  return result;
}

bool is_disk_full(int error) { return error == ENOSPC || error == EDQUOT || error == EFBIG; }

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::optional<std::string> read_tail(const std::filesystem::path& path, std::size_t limit) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) != 0) return std::nullopt;
  if (std::cmp_greater(status.st_size, limit)) ::lseek(file.get(), -static_cast<off_t>(limit), SEEK_END);
  std::string text;
  std::array<char, 16384> buffer;
  while (text.size() < limit) {
    const ssize_t count = ::read(file.get(), buffer.data(), buffer.size());
    if (count == 0) break;
    if (count < 0 && errno != EINTR) return std::nullopt;
    if (count > 0) text.append(buffer.data(), static_cast<std::size_t>(count));
  }
  return text;
}

bool write_all(int fd, std::string_view data) {
  while (!data.empty()) {
    if (const ssize_t count = ::write(fd, data.data(), data.size()); count >= 0) {
      data.remove_prefix(static_cast<std::size_t>(count));
    } else if (errno == EAGAIN) {
      pollfd writable{fd, POLLOUT, 0};
      ::poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      return false;
    }
  }
  return true;
}

std::pair<Descriptor, Descriptor> make_pipe() {
  std::array<int, 2> ends{};
  checked(::pipe2(ends.data(), O_CLOEXEC), "create a pipe");
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

std::pair<Descriptor, Descriptor> make_socket_pair() {
  std::array<int, 2> ends{};
  checked(::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()), "create a socket");
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

Descriptor open_null() { return Descriptor(checked(::open("/dev/null", O_RDONLY | O_CLOEXEC), "open /dev/null")); }

std::string random_hex(std::size_t digits) {
  std::random_device source;
  std::string text(digits, '0');
  for (char& digit : text) digit = "0123456789abcdef"[source() % 16];
  return text;
}

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  ::gethostname(name.data(), HOST_NAME_MAX);
  return name.data();
}

std::vector<std::string> own_command() {
  std::istringstream words(read_tail("/proc/self/cmdline").value_or("trainer"));
  std::vector<std::string> command;
  for (std::string word; std::getline(words, word, '\0');) command.push_back(word);
  return command;
}

SignalsBlocked::SignalsBlocked() {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before_);
}

SignalsBlocked::~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

std::thread start_thread(std::function<void()> body) {
  const SignalsBlocked inherited;
  return std::thread(std::move(body));
}

}  // namespace supervise::supervisor
