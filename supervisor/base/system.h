// Small wrappers over the C library.
#pragma once

#include <chrono>
#include <csignal>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "checkpoint/io/descriptor.h"

namespace supervise::supervisor {

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;
using Duration = Clock::duration;

/// Returns `result`, unless it is negative: then it throws errno as a std::system_error.
int checked(int result, std::string_view action);

/// Whether the errno value means that there is no room on the disk.
bool is_disk_full(int error);

/// Empty for a variable that is unset or blank.
std::optional<std::string> environment(const char* name);

constexpr std::size_t default_read_limit = std::size_t{16} << 20;

/// The last `limit` bytes of a file, or nothing if it cannot be read.
std::optional<std::string> read_tail(const std::filesystem::path& path, std::size_t limit = default_read_limit);

/// Waits while the descriptor is full. Returns false on an error.
bool write_all(int fd, std::string_view data);

// The descriptors that these three return are closed on exec. All throw std::system_error.
/// Returns the reading end, then the writing end.
std::pair<Descriptor, Descriptor> make_pipe();
/// Returns two connected sockets that keep the boundaries of messages.
std::pair<Descriptor, Descriptor> make_socket_pair();
/// Opens /dev/null for reading.
Descriptor open_null();

std::string random_hex(std::size_t digits);
std::string host_name();
/// This process's command line.
std::vector<std::string> own_command();

/// Blocks every signal on this thread while it lives.
class SignalsBlocked {
 public:
  SignalsBlocked();
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked();

 private:
  sigset_t before_{};
};

/// Starts a thread that takes no signals.
std::thread start_thread(std::function<void()> body);

template <typename... Visitors>
struct Overloaded : Visitors... {
  using Visitors::operator()...;
};
template <typename... Visitors>
Overloaded(Visitors...) -> Overloaded<Visitors...>;

}  // namespace supervise::supervisor
