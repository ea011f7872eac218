#pragma once

#include <atomic>
#include <list>
#include <map>
#include <string>
#include <thread>

#include "supervisor/base/async/event_loop.h"
#include "supervisor/protocol/channel.h"
#include "supervisor/protocol/transport/slot_connection.h"
#include "supervisor/protocol/worker_messages.h"

namespace supervise::supervisor {

/// Lets the ranks of other nodes read the sealed slots of one snapshot, for as long as it lives. Only a holder of its
/// key gets an answer, and the key travels to them over the supervisors' own connections. Each connection has a
/// thread, so that the event loop copies nothing.
class SlotServer {
 public:
  using Slots = std::map<int, Files::value_type>;  ///< By rank.

  /// Throws std::system_error.
  SlotServer(EventLoop& events, const std::string& master_addr, Slots slots);

  /// Without the host.
  [[nodiscard]] RemoteSlots where() const;

 private:
  class Reader {
   public:
    Reader(Descriptor socket, const std::string& key, const Slots& slots);
    Reader(const Reader&) = delete;
    Reader& operator=(const Reader&) = delete;
    ~Reader();

    [[nodiscard]] bool is_done() const { return done_; }
    [[nodiscard]] bool is_stranger() const { return !trusted_; }

   private:
    void serve(const Slots& slots);

    SlotConnection connection_;
    std::atomic<bool> trusted_ = false;
    std::atomic<bool> done_ = false;
    std::thread thread_;
  };

  void accept();

  const Slots slots_;
  const std::string key_;
  const Descriptor listener_;
  std::list<Reader> readers_;  ///< Oldest first.
  EventLoop::Subscription accepting_;
};

}  // namespace supervise::supervisor
