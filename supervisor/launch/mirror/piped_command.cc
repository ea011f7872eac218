#include "supervisor/launch/mirror/piped_command.h"

#include <fcntl.h>
#include <poll.h>
#include <re2/re2.h>
#include <sys/wait.h>

#include <array>
#include <boost/scope_exit.hpp>
#include <tuple>

#include "checkpoint/io/buffer.h"
#include "checkpoint/io/descriptor.h"
#include "supervisor/agent/probes/process_table.h"
#include "supervisor/base/system.h"

namespace supervise::supervisor::mirror {
namespace {

constexpr Duration max_stall = std::chrono::minutes(5);
constexpr std::size_t max_error_bytes = 64 << 10;
constexpr int pipe_bytes = 1 << 20;

struct Pipe {
  Pipe() {
    std::tie(read_end, write_end) = make_pipe();
    ::fcntl(read_end.get(), F_SETPIPE_SZ, pipe_bytes);
  }

  Descriptor read_end;
  Descriptor write_end;
};

/// All that the process has written so far, to sockets too.
std::uint64_t bytes_written_by(pid_t pid) {
  static const RE2 line(R"(wchar: (\d+))");
  std::uint64_t bytes = 0;
  RE2::PartialMatch(read_proc(pid, "io").value_or(""), line, &bytes);
  return bytes;
}

/// Passes on what a readable pipe holds, and closes it at its end.
void drain(Descriptor& pipe, std::span<std::byte> block, const Consumer& take) {
  const int count = checked(static_cast<int>(::read(pipe.get(), block.data(), block.size())), "read from a pipe");
  count == 0 ? pipe.reset() : take(block.first(static_cast<std::size_t>(count)));
}

}  // namespace

CommandResult run_piped(Spawn command, const Producer& input, const Consumer& output, const OnProgress& on_progress) {
  Pipe in;
  Pipe out;
  Pipe err;
  command.streams = {in.read_end.get(), out.write_end.get(), err.write_end.get()};
  pid_t pid = spawn(command);
  // This comes before its input is closed, which it would take for the end of a whole object.
  BOOST_SCOPE_EXIT_ALL(&pid) {
    if (pid != 0 && ::kill(-pid, SIGKILL) == 0) ::waitpid(pid, nullptr, 0);
  };
  for (Descriptor* theirs : {&in.read_end, &out.write_end, &err.write_end}) theirs->reset();
  ::fcntl(in.write_end.get(), F_SETFL, O_NONBLOCK);

  CommandResult result;
  Time last_moved = Clock::now();
  const auto moved = [&] {
    last_moved = Clock::now();
    on_progress();
  };
  const auto keep_error = [&](checkpoint::Bytes bytes) {
    result.errors.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    if (result.errors.size() > max_error_bytes) result.errors.erase(0, result.errors.find('\n', max_error_bytes / 2));
  };
  checkpoint::Buffer buffer;
  const std::span block = buffer.take(pipe_bytes);
  checkpoint::Bytes unsent;
  std::uint64_t written = 0;
  while (out.read_end || err.read_end) {
    if (in.write_end && unsent.empty()) unsent = input();
    if (unsent.empty()) in.write_end.reset();
    std::array<pollfd, 3> pipes{
        {{in.write_end.get(), POLLOUT, 0}, {out.read_end.get(), POLLIN, 0}, {err.read_end.get(), POLLIN, 0}}};
    if (::poll(pipes.data(), pipes.size(), 1000) <= 0) {
      // On a slow link it takes long to send what it has already read. An idle process writes a little too.
      constexpr std::uint64_t more_than_idle = 8 << 10;
      const std::uint64_t before = std::exchange(written, bytes_written_by(pid));
      if (written > before + more_than_idle) moved();
      if (Clock::now() - last_moved > max_stall) throw Error("it does not answer");
    }
    if (pipes[0].revents != 0) {
      const ssize_t count = ::write(in.write_end.get(), unsent.data(), unsent.size());
      if (count > 0) moved();
      if (count > 0) unsent = unsent.subspan(static_cast<std::size_t>(count));
      // It has stopped reading, and its exit code will say why.
      if (count < 0 && errno != EAGAIN) in.write_end.reset();
    }
    if (pipes[1].revents != 0) {
      drain(out.read_end, block, output);
      if (out.read_end) moved();
    }
    if (pipes[2].revents != 0) drain(err.read_end, block, keep_error);
  }
  int status = 0;
  checked(::waitpid(std::exchange(pid, 0), &status, 0), "wait for " + command.program.string());
  result.ending = decode_wait_status(status);
  return result;
}

}  // namespace supervise::supervisor::mirror
