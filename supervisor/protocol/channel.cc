#include "supervisor/protocol/channel.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <span>
#include <system_error>

#include "supervisor/base/system.h"

namespace supervise::supervisor {
namespace {

constexpr std::size_t max_message = std::size_t{64} << 10;
constexpr std::size_t max_files = 8192;
// The kernel passes at most 253 descriptors at once, so the rest go ahead in packets that hold only this text.
constexpr std::size_t files_per_packet = 250;
constexpr std::string_view more_follows = "+";

struct alignas(cmsghdr) ControlBuffer {
  std::array<char, CMSG_SPACE(files_per_packet * sizeof(int))> bytes{};
};

struct Address {
  explicit Address(const std::string& name) {
    storage.sun_family = AF_UNIX;
    // The leading NUL puts it in the abstract namespace.
    const std::size_t copied = name.copy(&storage.sun_path[1], sizeof storage.sun_path - 1);
    size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + copied);
  }
  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }

  sockaddr_un storage{};
  socklen_t size = 0;
};

Descriptor make_socket(int flags) {
  return Descriptor(checked(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | flags, 0), "create a socket"));
}

std::optional<ucred> peer_of(const Descriptor& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 ? std::optional(peer) : std::nullopt;
}

bool peer_is_same_user(const Descriptor& socket) {
  const auto peer = peer_of(socket);
  return peer && peer->uid == ::geteuid();
}

bool send_packet(int socket, std::string_view text, std::span<const Files::value_type> files, int flags) {
  iovec data{const_cast<char*>(text.data()), text.size()};
  ControlBuffer control;
  msghdr message{};
  message.msg_iov = &data;
  message.msg_iovlen = 1;
  if (!files.empty()) {
    message.msg_control = control.bytes.data();
    message.msg_controllen = CMSG_SPACE(files.size() * sizeof(int));
    auto* header = reinterpret_cast<cmsghdr*>(control.bytes.data());
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    header->cmsg_len = CMSG_LEN(files.size() * sizeof(int));
    for (std::size_t i = 0; i < files.size(); ++i) {
      const int fd = files[i]->get();
      std::memcpy(CMSG_DATA(header) + i * sizeof fd, &fd, sizeof fd);
    }
  }
  return TEMP_FAILURE_RETRY(::sendmsg(socket, &message, flags | MSG_NOSIGNAL)) >= 0;
}

void take_files(msghdr& message, Files& files) {
  const cmsghdr* header = CMSG_FIRSTHDR(&message);
  if (header == nullptr || header->cmsg_type != SCM_RIGHTS) return;
  for (std::size_t at = 0; CMSG_LEN(at) < header->cmsg_len; at += sizeof(int)) {
    int fd = -1;
    std::memcpy(&fd, CMSG_DATA(header) + at, sizeof fd);
    files.push_back(std::make_shared<Descriptor>(fd));
  }
}

Descriptor copy_of(int fd) { return Descriptor(checked(::fcntl(fd, F_DUPFD_CLOEXEC, 3), "duplicate a descriptor")); }

}  // namespace

std::vector<Descriptor> duplicate(const Files& files) {
  std::vector<Descriptor> copies;
  copies.reserve(files.size());
  for (const auto& file : files) copies.push_back(copy_of(file->get()));
  return copies;
}

std::shared_ptr<const Descriptor> duplicate(int fd) { return std::make_shared<Descriptor>(copy_of(fd)); }

bool Channel::peer_has_exited() const {
  const auto peer = peer_of(socket_);
  return peer && peer->pid > 0 && ::kill(peer->pid, 0) != 0 && errno == ESRCH;
}

std::pair<Channel, Channel> Channel::pair() {
  auto [one, other] = make_socket_pair();
  return {Channel(std::move(one)), Channel(std::move(other))};
}

Channel Channel::connect(const std::string& address) {
  Descriptor socket = make_socket(0);
  const Address to(address);
  checked(static_cast<int>(TEMP_FAILURE_RETRY(::connect(socket.get(), to.get(), to.size))), "reach the supervisor");
  if (!peer_is_same_user(socket)) {
    throw std::system_error(EACCES, std::generic_category(), "the supervisor belongs to another user");
  }
  return Channel(std::move(socket));
}

bool Channel::send(std::string_view text, const Files& files) const { return send(text, files, MSG_DONTWAIT); }
bool Channel::send_waiting(std::string_view text, const Files& files) const { return send(text, files, 0); }

bool Channel::send(std::string_view text, const Files& files, int flags) const {
  std::span rest(files);
  for (; rest.size() > files_per_packet; rest = rest.subspan(files_per_packet)) {
    if (!send_packet(fd(), more_follows, rest.first(files_per_packet), flags)) return false;
  }
  return send_packet(fd(), text, rest, flags);
}

std::optional<Packet> Channel::receive() { return receive(MSG_DONTWAIT); }
std::optional<Packet> Channel::receive_waiting() { return receive(0); }

std::optional<Packet> Channel::receive(int flags) {
  std::vector<char> buffer(max_message);
  while (!closed_) {
    iovec data{buffer.data(), buffer.size()};
    ControlBuffer control;
    msghdr message{};
    message.msg_iov = &data;
    message.msg_iovlen = 1;
    message.msg_control = control.bytes.data();
    message.msg_controllen = control.bytes.size();
    const ssize_t count = ::recvmsg(fd(), &message, flags | MSG_CMSG_CLOEXEC);
    if (count < 0 && errno == EAGAIN) break;
    // A peer that died with messages unread gives one ECONNRESET, ahead of what it had sent.
    if (count < 0 && (errno == EINTR || errno == ECONNRESET)) continue;
    if (count > 0) take_files(message, early_files_);
    closed_ = count <= 0 || early_files_.size() > max_files;
    if (closed_) break;
    const std::string_view text(buffer.data(), static_cast<std::size_t>(count));
    if (text != more_follows) return Packet{std::string(text), std::exchange(early_files_, {})};
  }
  return std::nullopt;
}

Listener::Listener() : address_("supervise-" + random_hex(24)), socket_(make_socket(SOCK_NONBLOCK)) {
  const Address at(address_);
  checked(::bind(fd(), at.get(), at.size), "bind the supervisor's socket");
  checked(::listen(fd(), SOMAXCONN), "listen on the supervisor's socket");
}

std::optional<Channel> Listener::accept() {
  while (Descriptor socket{::accept4(fd(), nullptr, nullptr, SOCK_CLOEXEC)}) {
    if (peer_is_same_user(socket)) return Channel(std::move(socket));
  }
  return std::nullopt;
}

}  // namespace supervise::supervisor
