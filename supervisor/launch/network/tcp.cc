#include "supervisor/launch/network/tcp.h"

#include <fmt/format.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <memory>
#include <system_error>
#include <vector>

#include "supervise/error.h"
#include "supervisor/base/system.h"

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::milliseconds time_to_connect = 3s;
// The last owner may be a moment from letting go of the port.
constexpr Duration time_for_port = 3s;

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

/// A machine's own name often resolves to loopback on that machine alone, so only an address that is loopback for
/// everyone narrows where we listen.
std::vector<Address> listening_addresses(const std::string& host, int port) {
  if (host == "localhost") return look_up("127.0.0.1", port);
  if (host.starts_with("127.") || host == "::1") return look_up(host, port);
  return {look_up("::", port).front(), look_up("0.0.0.0", port).front()};
}

/// Empty if the port is taken.
std::optional<Descriptor> try_to_listen(const Cluster& cluster) {
  int error = 0;
  for (const Address& address : listening_addresses(cluster.master_addr, *cluster.master_port)) {
    Descriptor socket = socket_for(address);
    if (socket) set(socket, SOL_SOCKET, SO_REUSEADDR, 1);
    if (socket && address.storage.ss_family == AF_INET6) set(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    if (socket && ::bind(socket.get(), address.get(), address.size) == 0 && ::listen(socket.get(), SOMAXCONN) == 0) {
      return socket;
    }
    error = errno;
    if (error == EADDRINUSE) return std::nullopt;
  }
  throw Error(fmt::format("cannot listen on {}: {}", master_endpoint(cluster), std::generic_category().message(error)),
              "choose another --master-port");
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
  Address own{.size = sizeof own.storage};
  ::getsockname(socket.get(), reinterpret_cast<sockaddr*>(&own.storage), &own.size);
  if (error != 0 || std::memcmp(&own.storage, &address.storage, address.size) != 0) return error;
  const linger at_once{.l_onoff = 1};
  ::setsockopt(socket.get(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
  return ECONNREFUSED;
}

}  // namespace

std::optional<Descriptor> listen_if_master(const Cluster& cluster) {
  if (!cluster.node_rank) return is_this_machine(cluster.master_addr) ? try_to_listen(cluster) : std::nullopt;
  if (cluster.node_rank != 0) return std::nullopt;
  for (const Time deadline = Clock::now() + time_for_port; Clock::now() < deadline; std::this_thread::sleep_for(20ms)) {
    if (auto listener = try_to_listen(cluster)) return listener;
  }
  throw Error(fmt::format("cannot listen on {}: the port is already in use", master_endpoint(cluster)),
              "end the run that holds it, or choose another --master-port; only one node may be --node-rank 0");
}

Descriptor accept_node(const Descriptor& listener) {
  Descriptor socket(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (socket) set(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  return socket;
}

Descriptor connect_to_master(const Cluster& cluster) {
  int error = 0;
  for (const Address& address : look_up(cluster.master_addr, *cluster.master_port)) {
    Descriptor socket = socket_for(address);
    error = connect(socket, address);
    if (error != 0) continue;
    set(socket, IPPROTO_TCP, TCP_NODELAY, 1);
    return socket;
  }
  throw std::runtime_error(std::generic_category().message(error));
}

std::string master_endpoint(const Cluster& cluster) {
  const bool ipv6 = cluster.master_addr.find(':') != std::string::npos;
  return fmt::format("{}{}{}:{}", ipv6 ? "[" : "", cluster.master_addr, ipv6 ? "]" : "", *cluster.master_port);
}

}  // namespace supervise::supervisor
