#include "supervisor/launch/network/tcp.h"

#include <fmt/format.h>

#include <system_error>

#include "supervise/error.h"
#include "supervisor/base/system.h"
#include "supervisor/protocol/transport/sockets.h"

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;

// The last owner may be a moment from letting go of the port.
constexpr Duration time_for_port = 3s;

/// Empty if the port is taken.
std::optional<Descriptor> try_to_listen(const Cluster& cluster) try {
  return listen_on(cluster.master_addr, *cluster.master_port);
} catch (const std::system_error& error) {
  if (error.code() == std::errc::address_in_use) return std::nullopt;
  throw Error(fmt::format("cannot listen on {}: {}", master_endpoint(cluster), error.code().message()),
              "choose another --master-port");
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

std::string master_endpoint(const Cluster& cluster) {
  const bool ipv6 = cluster.master_addr.find(':') != std::string::npos;
  return fmt::format("{}{}{}:{}", ipv6 ? "[" : "", cluster.master_addr, ipv6 ? "]" : "", *cluster.master_port);
}

}  // namespace supervise::supervisor
