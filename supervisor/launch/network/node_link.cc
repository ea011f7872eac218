#include "supervisor/launch/network/node_link.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "supervisor/base/units.h"

namespace supervise::supervisor {

using namespace std::chrono_literals;

NodeLink::NodeLink(EventLoop& events, Descriptor socket, Cipher cipher, Duration timeout, Handlers handlers)
    : events_(events),
      socket_(std::move(socket)),
      cipher_(std::move(cipher)),
      timeout_(timeout),
      beat_period_(std::min<Duration>(1s, timeout / 8)),
      handlers_(std::make_shared<const Handlers>(std::move(handlers))),
      readable_(events.when_readable(socket_.get(), [this] { receive(); })),
      beats_(events.every(beat_period_, [this] { beat(); })) {
  flush();
}

void NodeLink::send(std::string_view message) {
  if (!handlers_) return;
  cipher_.write(message);
  if (!writable_) flush();
}

void NodeLink::flush() {
  std::string& output = cipher_.output();
  if (output.empty()) return;
  const ssize_t sent = TEMP_FAILURE_RETRY(::send(socket_.get(), output.data(), output.size(), MSG_NOSIGNAL));
  // Reading will show that the connection has broken, after whatever the peer had still said.
  output.erase(0, sent >= 0 ? static_cast<std::size_t>(sent) : errno == EAGAIN ? 0 : output.size());
  if (output.empty()) return writable_.reset();
  if (writable_) return;
  same_socket_.reset(::fcntl(socket_.get(), F_DUPFD_CLOEXEC, 0));
  if (same_socket_) writable_ = events_.when_writable(same_socket_.get(), [this] { flush(); });
}

void NodeLink::receive() {
  std::array<char, 1 << 16> buffer;  // NOLINT(*-member-init): recv() fills it.
  const ssize_t count = TEMP_FAILURE_RETRY(::recv(socket_.get(), buffer.data(), buffer.size(), 0));
  if (count < 0 && errno == EAGAIN) return;
  if (count <= 0) return end(count < 0 && errno != ECONNRESET && errno != EPIPE ? End::silent : End::closed);
  cipher_.feed({buffer.data(), static_cast<std::size_t>(count)});
  const std::weak_ptr alive(alive_);
  const auto handlers = handlers_;
  while (const auto message = cipher_.read()) {
    if (!message->empty()) handlers->on_message(*message);
    if (alive.expired()) return;
  }
  // A stranger cannot stay by trickling bytes.
  if (cipher_.trusted()) silence_ = {};
  flush();
  if (const auto fault = cipher_.fault()) end(fault == Cipher::Fault::garbage ? End::garbage : End::wrong_secret);
}

void NodeLink::beat() {
  silence_ += beat_period_;
  if (silence_ > timeout_) return end(End::silent);
  if (cipher_.trusted()) send({});
}

void NodeLink::end(End why) {
  readable_.reset();
  writable_.reset();
  beats_.reset();
  std::exchange(handlers_, nullptr)->on_end(why);
}

void NodeLink::linger(Time deadline) {
  // Closing a socket that has unread bytes resets it, which would lose our last message.
  for (std::array<char, 4096> ignored{}; handlers_ && Clock::now() < deadline;) {
    flush();
    pollfd wanted{socket_.get(), static_cast<short>(cipher_.output().empty() ? POLLIN : POLLIN | POLLOUT), 0};
    if (::poll(&wanted, 1, 50) <= 0) continue;
    const ssize_t count = ::recv(socket_.get(), ignored.data(), ignored.size(), 0);
    if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR)) return;
  }
}

std::string describe(NodeLink::End end, Duration timeout) {
  switch (end) {
    case NodeLink::End::closed:
      return "closed its connection";
    case NodeLink::End::silent:
      return "has not answered for " + time_in_words(timeout);
    case NodeLink::End::wrong_secret:
      return "has another secret";
    case NodeLink::End::garbage:
      break;
  }
  return "sent something that no supervisor would";
}

}  // namespace supervise::supervisor
