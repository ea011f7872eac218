#include "supervisor/protocol/transport/slot_connection.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <system_error>

#include "checkpoint/io/posix.h"
#include "supervisor/base/little_endian.h"

namespace supervise::supervisor {
namespace {

constexpr std::size_t number_size = 8;
constexpr Duration time_for_a_message = std::chrono::seconds(20);

Time deadline_for_a_message() { return Clock::now() + time_for_a_message; }

std::string as_message(std::initializer_list<std::uint64_t> numbers) {
  std::string message;
  for (const std::uint64_t number : numbers) message += to_little_endian(number, number_size);
  return message;
}

Cipher::Algorithm algorithm_for(bool aegis) { return aegis ? Cipher::Algorithm::aegis : Cipher::Algorithm::xsalsa20; }

}  // namespace

std::uint64_t SlotConnection::Request::bytes_in(std::uint64_t slot_size) const {
  return std::min(size, slot_size - std::min(offset, slot_size));
}

SlotConnection::SlotConnection(Descriptor socket, Cipher cipher, std::string peer)
    : socket_(std::move(socket)), cipher_(std::move(cipher)), peer_(std::move(peer)) {}

std::uint64_t SlotConnection::read(int rank, std::uint64_t offset, std::span<std::byte> into) {
  cipher_.write(as_message({static_cast<std::uint64_t>(rank), offset, into.size(), Cipher::has_aegis() ? 1U : 0U}));
  const auto answer = receive_numbers(2, deadline_for_a_message());
  const std::uint64_t slot_size = answer[0];
  for (into = into.first(Request{rank, offset, into.size()}.bytes_in(slot_size)); !into.empty();) {
    const std::string piece = receive(deadline_for_a_message(), algorithm_for(answer[1] != 0));
    if (piece.size() > into.size()) fail(EPROTO);
    std::memcpy(into.data(), piece.data(), piece.size());
    into = into.subspan(piece.size());
  }
  return slot_size;
}

SlotConnection::Request SlotConnection::next_request() {
  const auto numbers = receive_numbers(4, cipher_.trusted() ? Time::max() : deadline_for_a_message());
  return {static_cast<int>(numbers[0]), numbers[1], numbers[2], numbers[3] != 0};
}

void SlotConnection::answer(const Request& request, const Descriptor& slot) {
  const std::uint64_t slot_size = checkpoint::size_of_file(slot.get(), "a snapshot in memory");
  const bool aegis = request.has_aegis && Cipher::has_aegis();
  cipher_.write(as_message({slot_size, aegis ? 1U : 0U}));
  const std::uint64_t size = request.bytes_in(slot_size);
  for (std::uint64_t done = 0; done < size; done += piece_size) {
    const std::span piece = std::span(buffer_).first(std::min<std::uint64_t>(piece_size, size - done));
    if (checkpoint::read_at(slot.get(), request.offset + done, std::as_writable_bytes(piece), "a snapshot in memory") <
        piece.size())
      fail(EIO);
    cipher_.write({piece.data(), piece.size()}, algorithm_for(aegis));
    flush();
  }
  flush();
}

void SlotConnection::hang_up() const { ::shutdown(socket_.get(), SHUT_RDWR); }

std::vector<std::uint64_t> SlotConnection::receive_numbers(std::size_t count, Time deadline) {
  const std::string message = receive(deadline);
  if (message.size() != count * number_size) fail(EPROTO);
  std::vector<std::uint64_t> numbers(count);
  for (std::size_t i = 0; i < count; ++i) numbers[i] = from_little_endian(message.substr(i * number_size, number_size));
  return numbers;
}

void SlotConnection::flush() {
  const Time deadline = deadline_for_a_message();
  for (std::string& output = cipher_.output(); !output.empty();) {
    const ssize_t sent = ::send(socket_.get(), output.data(), output.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN && errno != EINTR) fail(errno);
    sent < 0 ? wait_for(POLLOUT, deadline) : static_cast<void>(output.erase(0, static_cast<std::size_t>(sent)));
  }
}

std::string SlotConnection::receive(Time deadline, Cipher::Algorithm algorithm) {
  while (true) {
    auto message = cipher_.read(algorithm);
    if (message) return std::move(*message);
    // The peer's greeting releases what was held back for it.
    flush();
    if (cipher_.fault()) fail(cipher_.fault() == Cipher::Fault::wrong_secret ? EACCES : EPROTO);
    if (Clock::now() > deadline) fail(ETIMEDOUT);
    const ssize_t count = ::recv(socket_.get(), buffer_.data(), buffer_.size(), 0);
    if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR)) fail(count == 0 ? ECONNRESET : errno);
    count < 0 ? wait_for(POLLIN, deadline) : cipher_.feed({buffer_.data(), static_cast<std::size_t>(count)});
  }
}

void SlotConnection::wait_for(short event, Time deadline) const {
  constexpr int milliseconds_between_checks = 1000;
  pollfd wanted{socket_.get(), event, 0};
  if (::poll(&wanted, 1, milliseconds_between_checks) <= 0 && Clock::now() > deadline) fail(ETIMEDOUT);
}

void SlotConnection::fail(int error) const {
  throw std::system_error(error, std::generic_category(), "the connection to " + peer_ + " failed");
}

}  // namespace supervise::supervisor
