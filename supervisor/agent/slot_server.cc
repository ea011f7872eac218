#include "supervisor/agent/slot_server.h"

#include <algorithm>

#include "supervisor/protocol/transport/sockets.h"

namespace supervise::supervisor {
namespace {

constexpr std::size_t key_digits = 64;
constexpr std::ptrdiff_t max_strangers = 256;

}  // namespace

SlotServer::Reader::Reader(Descriptor socket, const std::string& key, const Slots& slots)
    : connection_(std::move(socket), Cipher(Cipher::Side::listener, key), "a rank"),
      thread_(start_thread([this, &slots] { serve(slots); })) {}

SlotServer::Reader::~Reader() {
  connection_.hang_up();
  thread_.join();
}

void SlotServer::Reader::serve(const Slots& slots) try {
  while (true) {
    const SlotConnection::Request request = connection_.next_request();
    trusted_ = true;
    connection_.answer(request, *slots.at(request.rank));
  }
} catch (const std::exception&) {
  // The rank has hung up, or else it reports the error itself and falls back on the disk.
  connection_.hang_up();
  done_ = true;
}

SlotServer::SlotServer(EventLoop& events, const std::string& master_addr, Slots slots)
    : slots_(std::move(slots)),
      key_(random_hex(key_digits)),
      listener_(listen_on(master_addr, 0)),
      accepting_(events.when_readable(listener_.get(), [this] { accept(); })) {}

RemoteSlots SlotServer::where() const {
  RemoteSlots where{.port = own_port(listener_), .key = key_};
  for (const auto& [rank, slot] : slots_) where.ranks.push_back(rank);
  return where;
}

void SlotServer::accept() try {
  readers_.remove_if([](const Reader& reader) { return reader.is_done(); });
  if (std::ranges::count_if(readers_, &Reader::is_stranger) >= max_strangers) {
    if (const auto oldest = std::ranges::find_if(readers_, &Reader::is_stranger); oldest != readers_.end())
      readers_.erase(oldest);
  }
  if (Descriptor socket = accept_from(listener_)) readers_.emplace_back(std::move(socket), key_, slots_);
} catch (const std::system_error&) {
  // No thread could be started, so the connection is closed, and the rank falls back on the disk.
  return;
}

}  // namespace supervise::supervisor
