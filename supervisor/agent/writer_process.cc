#include "supervisor/agent/writer_process.h"

namespace supervise::supervisor {

WriterProcess::WriterProcess(EventLoop& events, Spawn how, std::function<void(const FromWriter&)> on_message) {
  auto [ours, theirs] = Channel::pair();
  how.streams[0] = theirs.fd();
  pid_ = spawn(how);
  channel_.emplace(std::move(ours));
  readable_ = events.when_readable(channel_->fd(), [this, on_message = std::move(on_message)] {
    const auto packet = channel_->receive();
    if (channel_->closed()) readable_.reset();
    // Last, since the handler may destroy this object.
    if (const auto message = packet ? decode<FromWriter>(packet->text) : std::nullopt) on_message(*message);
  });
}

}  // namespace supervise::supervisor
