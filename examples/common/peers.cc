#include "examples/common/peers.h"

#include <boost/asio/connect.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ip/v6_only.hpp>
#include <boost/asio/read.hpp>
#include <boost/asio/write.hpp>
#include <chrono>
#include <cstdlib>
#include <map>
#include <stdexcept>
#include <string>
#include <thread>

namespace example {

namespace asio = boost::asio;
using asio::ip::tcp;
using namespace std::chrono_literals;

namespace {

/// Unless all ranks are on this host, it listens at every address: here the master's name may mean a loopback address,
/// a service in front of us, or nothing yet.
tcp::acceptor listen_at(asio::io_context& context, const std::string& address, const std::string& port) {
  boost::system::error_code error;
  const auto number = static_cast<unsigned short>(std::stoi(port));
  const auto literal = asio::ip::make_address(address == "localhost" ? "127.0.0.1" : address, error);
  if (!error && literal.is_loopback()) return {context, {literal, number}};
  tcp::acceptor acceptor(context);
  try {
    acceptor.open(tcp::v6());
  } catch (const boost::system::system_error&) {
    return {context, {tcp::v4(), number}};
  }
  acceptor.set_option(asio::ip::v6_only(false));
  acceptor.set_option(tcp::acceptor::reuse_address(true));
  acceptor.bind({tcp::v6(), number});
  acceptor.listen();
  return acceptor;
}

tcp::socket connect_to(asio::io_context& context, const std::string& address, const std::string& port) {
  const auto start = std::chrono::steady_clock::now();
  for (;;) {
    try {
      tcp::socket socket(context);
      const tcp::endpoint master = asio::connect(socket, tcp::resolver(context).resolve(address, port));
      // With no one listening yet, a socket on the same host can be given that very port, and reach itself.
      if (socket.local_endpoint() != master) return socket;
    } catch (const boost::system::system_error& error) {
      const auto waited = std::chrono::steady_clock::now() - start;
      if (waited > 5min)
        throw std::runtime_error("cannot reach rank 0 at " + address + ':' + port + ": " + error.what());
      std::this_thread::sleep_for(waited < 2s ? 5ms : 200ms);
    }
  }
}

}  // namespace

struct Peers::Sockets {
  asio::io_context context;
  std::map<int, tcp::socket> to;  // Rank 0 has one to every other rank, and those have one to rank 0.

  void add(int rank, tcp::socket socket) {
    socket.set_option(tcp::no_delay(true));
    to.emplace(rank, std::move(socket));
  }
};

Peers::Peers(int rank, int ranks) : rank_(rank), ranks_(ranks), sockets_(std::make_unique<Sockets>()) {
  if (ranks == 1) return;
  const char* address = std::getenv("MASTER_ADDR");
  const char* port = std::getenv("MASTER_PORT");
  if (address == nullptr || port == nullptr) throw std::runtime_error("MASTER_ADDR and MASTER_PORT must be set");

  if (rank != 0) {
    sockets_->add(0, connect_to(sockets_->context, address, port));
    asio::write(sockets_->to.at(0), asio::buffer(&rank, sizeof rank));
    return;
  }
  tcp::acceptor acceptor = listen_at(sockets_->context, address, port);
  while (std::ssize(sockets_->to) < ranks - 1) {
    tcp::socket socket = acceptor.accept();
    int peer = 0;
    boost::system::error_code error;
    asio::read(socket, asio::buffer(&peer, sizeof peer), error);
    // Anything else is not a rank, but perhaps a health check.
    if (!error && peer > 0 && peer < ranks) sockets_->add(peer, std::move(socket));
  }
}

Peers::~Peers() = default;

void Peers::all_gather(std::span<std::byte> all) try {
  const std::size_t size = all.size() / static_cast<std::size_t>(ranks_);
  const auto part = [&](int rank) { return asio::buffer(all.data() + size * static_cast<std::size_t>(rank), size); };
  if (rank_ == 0) {
    for (auto& [peer, socket] : sockets_->to) asio::read(socket, part(peer));
    for (auto& [peer, socket] : sockets_->to) asio::write(socket, asio::buffer(all.data(), all.size()));
  } else {
    asio::write(sockets_->to.at(0), part(rank_));
    asio::read(sockets_->to.at(0), asio::buffer(all.data(), all.size()));
  }
} catch (const boost::system::system_error& error) {
  throw std::runtime_error("all_gather: Connection closed by peer (" + error.code().message() + ")");
}

}  // namespace example
