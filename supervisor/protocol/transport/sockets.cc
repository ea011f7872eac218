#include "supervisor/protocol/transport/sockets.h"

#include <fmt/format.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <memory>
#include <system_error>
#include <vector>

#include "supervisor/base/numbers.h"
#include "supervisor/base/system.h"

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::milliseconds time_to_connect = 3s;

struct Address {
  sockaddr_storage storage{};
  socklen_t size = 0;

  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
};

std::vector<Address> look_up(const std::string& host, int port) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error = ::getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &first); error != 0) {
    throw std::runtime_error(fmt::format("cannot look its name up ({})", ::gai_strerror(error)));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owned(first, ::freeaddrinfo);
  std::vector<Address> found;
  for (const addrinfo* one = first; one != nullptr; one = one->ai_next) {
    found.push_back({.size = one->ai_addrlen});
    std::memcpy(&found.back().storage, one->ai_addr, one->ai_addrlen);
  }
  return found;
}

Descriptor socket_for(const Address& address) {
  return Descriptor(::socket(address.storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

void set(const Descriptor& socket, int level, int option, int value) {
  ::setsockopt(socket.get(), level, option, &value, sizeof value);
}

/// A machine's own name often resolves to loopback on that machine alone, so only an address that is loopback for
/// everyone narrows where we listen.
std::vector<Address> listening_addresses(const std::string& host, int port) {
  if (is_loopback(host)) return look_up(host == "localhost" ? "127.0.0.1" : host, port);
  return {look_up("::", port).front(), look_up("0.0.0.0", port).front()};
}

std::pair<std::string, int> numeric(const Address& address) {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  ::getnameinfo(address.get(), address.size, host.data(), host.size(), port.data(), port.size(),
                NI_NUMERICHOST | NI_NUMERICSERV);
  return {host.data(), parse_integer<int>(port.data()).value_or(0)};
}

Address own_address(const Descriptor& socket) {
  Address own{.size = sizeof own.storage};
  ::getsockname(socket.get(), reinterpret_cast<sockaddr*>(&own.storage), &own.size);
  return own;
}

/// Returns an errno value.
int connect(const Descriptor& socket, const Address& address) {
  if (!socket || (::connect(socket.get(), address.get(), address.size) != 0 && errno != EINPROGRESS)) return errno;
  pollfd wanted{socket.get(), POLLOUT, 0};
  if (::poll(&wanted, 1, static_cast<int>(time_to_connect.count())) <= 0) return ETIMEDOUT;
  int error = 0;
  socklen_t size = sizeof error;
  ::getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &size);
  // Calling a free port of one's own machine can connect a socket to itself, which would keep node 0 from the port.
  const Address own = own_address(socket);
  if (error != 0 || std::memcmp(&own.storage, &address.storage, address.size) != 0) return error;
  const linger at_once{.l_onoff = 1};
  ::setsockopt(socket.get(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
  return ECONNREFUSED;
}

}  // namespace

bool is_this_machine(const std::string& host) try {
  // In Kubernetes a pod's own name may not resolve yet.
  const std::string own = host_name();
  if (host == own || host.starts_with(own + '.')) return true;
  return std::ranges::any_of(look_up(host, 0), [](const Address& address) {
    return ::bind(socket_for(address).get(), address.get(), address.size) == 0;
  });
} catch (const std::runtime_error&) {
  return false;
}

bool is_loopback(const std::string& host) { return host == "localhost" || host.starts_with("127.") || host == "::1"; }

Descriptor listen_on(const std::string& master_addr, int port) {
  int error = 0;
  for (const Address& address : listening_addresses(master_addr, port)) {
    Descriptor socket = socket_for(address);
    if (socket) set(socket, SOL_SOCKET, SO_REUSEADDR, 1);
    if (socket && address.storage.ss_family == AF_INET6) set(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    if (socket && ::bind(socket.get(), address.get(), address.size) == 0 && ::listen(socket.get(), SOMAXCONN) == 0) {
      return socket;
    }
    error = errno;
    if (error == EADDRINUSE) break;
  }
  throw std::system_error(error, std::generic_category());
}

Descriptor accept_from(const Descriptor& listener) {
  Descriptor socket(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (socket) set(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  return socket;
}

Descriptor connect_to(const std::string& host, int port) {
  int error = 0;
  for (const Address& address : look_up(host, port)) {
    Descriptor socket = socket_for(address);
    error = connect(socket, address);
    if (error != 0) continue;
    set(socket, IPPROTO_TCP, TCP_NODELAY, 1);
    return socket;
  }
  throw std::runtime_error(std::generic_category().message(error));
}

int own_port(const Descriptor& socket) { return numeric(own_address(socket)).second; }

std::string peer_address(const Descriptor& socket) {
  constexpr std::string_view mapped_ipv4 = "::ffff:";
  Address peer{.size = sizeof peer.storage};
  ::getpeername(socket.get(), reinterpret_cast<sockaddr*>(&peer.storage), &peer.size);
  const std::string host = numeric(peer).first;
  return host.starts_with(mapped_ipv4) ? host.substr(mapped_ipv4.size()) : host;
}

}  // namespace supervise::supervisor
