#pragma once

#include <functional>
#include <memory>
#include <string>

#include "checkpoint/io/descriptor.h"
#include "supervisor/base/async/event_loop.h"
#include "supervisor/protocol/transport/cipher.h"

namespace supervise::supervisor {

/// One end of the connection between node 0 and another node. It never blocks, and notices a peer that falls silent.
class NodeLink {
 public:
  enum class End { closed, silent, garbage, wrong_secret };

  /// Either may destroy the link. Nothing is called after `on_end`.
  struct Handlers {
    std::function<void(const std::string&)> on_message;  ///< Only ever from a holder of the secret.
    std::function<void(End)> on_end;
  };

  /// `socket` is connected and non-blocking.
  NodeLink(EventLoop& events, Descriptor socket, Cipher cipher, Duration timeout, Handlers handlers);
  NodeLink(const NodeLink&) = delete;
  NodeLink& operator=(const NodeLink&) = delete;

  /// The message must not be empty. It calls no handler.
  void send(std::string_view message);

  /// Once the event loop has ended: waits until the peer has taken all that was sent and has hung up.
  void linger(Time deadline);

 private:
  void receive();
  void flush();
  void beat();
  void end(End why);

  EventLoop& events_;
  Descriptor socket_;
  Descriptor same_socket_;  ///< To wait for room on.
  Cipher cipher_;
  const Duration timeout_;
  const Duration beat_period_;
  Duration silence_{};  ///< Counted in beats, so that the time for which a job was suspended is left out.
  std::shared_ptr<const Handlers> handlers_;
  std::shared_ptr<void> alive_ = std::make_shared<char>();
  EventLoop::Subscription readable_;
  EventLoop::Subscription writable_;
  EventLoop::Subscription beats_;
};

/// Such as "closed its connection", to follow the name of a node.
std::string describe(NodeLink::End end, Duration timeout);

}  // namespace supervise::supervisor
