#include "supervisor/worker/mailbox.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <array>
#include <system_error>

#include "supervise/error.h"

namespace supervise::supervisor {
namespace {

Channel connect_or_explain(const std::string& address) {
  try {
    return Channel::connect(address);
  } catch (const std::system_error& error) {
    throw Error(error.what(), fmt::format("a rank must share the supervisor's user and network namespace; to run "
                                          "without a supervisor, unset {}",
                                          socket_variable));
  }
}

}  // namespace

Mailbox::Mailbox(const std::string& address, Filter filter)
    : channel_(connect_or_explain(address)), filter_(std::move(filter)), thread_(start_thread([this] { listen(); })) {}

void Mailbox::close() {
  if (!thread_.joinable()) return;
  {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
  }
  ::shutdown(channel_.fd(), SHUT_RDWR);
  thread_.join();
}

void Mailbox::send(const FromRank& message, const Files& files) const { channel_.send_waiting(encode(message), files); }

ReceivedMessage Mailbox::next() {
  std::unique_lock lock(mutex_);
  arrived_.wait(lock, [this] { return !received_.empty(); });
  ReceivedMessage received = std::move(received_.front());
  received_.pop_front();
  if (const auto* refused = std::get_if<to_rank::Refused>(&received.message)) {
    throw Error(refused->problem, refused->hint);
  }
  return received;
}

void Mailbox::listen() {
  while (!channel_.closed()) {
    std::array<pollfd, 2> sources{{{channel_.fd(), POLLIN, 0}, {signals_.fd(), POLLIN, 0}}};
    ::poll(sources.data(), sources.size(), -1);
    if (eventfd_t count = 0; ::eventfd_read(signals_.fd(), &count) == 0)
      send(from_rank::Signalled{signals_.received()});
    while (auto packet = channel_.receive()) {
      auto message = decode<ToRank>(packet->text);
      if (!message || filter_(*message, packet->files)) continue;
      const std::scoped_lock lock(mutex_);
      received_.push_back({std::move(*message), std::move(packet->files)});
      arrived_.notify_one();
    }
  }
  const std::scoped_lock lock(mutex_);
  // A rank must not outlive its supervisor: the next one would find it still holding memory and writing files.
  if (!closing_) ::kill(::getpid(), SIGKILL);
}

}  // namespace supervise::supervisor
