#include "supervisor/base/async/event_loop.h"

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <utility>

namespace supervise::supervisor {
namespace {

namespace asio = boost::asio;

/// Waits on `source` again and again, for as long as someone else keeps it alive.
template <typename Source, typename Wait, typename Handler>
void repeat(const std::shared_ptr<Source>& source, Wait wait, const Handler& handler) {
  wait(*source, [alive = std::weak_ptr(source), wait, handler](const boost::system::error_code& error, auto... result) {
    if (error || alive.expired()) return;
    handler(result...);
    if (const auto still = alive.lock()) repeat(still, wait, handler);
  });
}

EventLoop::Subscription when_ready(asio::io_context& io, int fd, asio::posix::stream_descriptor::wait_type what,
                                   const EventLoop::Handler& handler) {
  using Source = asio::posix::stream_descriptor;
  const std::shared_ptr<Source> source(new Source(io, fd), [](Source* borrowed) {
    borrowed->release();
    delete borrowed;
  });
  repeat(source, [what](Source& on, auto then) { on.async_wait(what, std::move(then)); }, handler);
  return source;
}

}  // namespace

struct EventLoop::Context {
  asio::io_context io;
};

EventLoop::EventLoop() : context_(std::make_unique<Context>()) {}
EventLoop::~EventLoop() = default;

void EventLoop::run() { context_->io.run(); }
void EventLoop::stop() { context_->io.stop(); }
void EventLoop::post(Handler handler) { asio::post(context_->io, std::move(handler)); }

EventLoop::Subscription EventLoop::when_readable(int fd, const Handler& handler) {
  return when_ready(context_->io, fd, asio::posix::stream_descriptor::wait_read, handler);
}

EventLoop::Subscription EventLoop::when_writable(int fd, const Handler& handler) {
  return when_ready(context_->io, fd, asio::posix::stream_descriptor::wait_write, handler);
}

EventLoop::Subscription EventLoop::every(Duration period, const Handler& handler) {
  auto timer = std::make_shared<asio::steady_timer>(context_->io);
  const auto wait = [period](asio::steady_timer& on, auto then) {
    on.expires_after(period);
    on.async_wait(std::move(then));
  };
  repeat(timer, wait, handler);
  return timer;
}

EventLoop::Subscription EventLoop::on_signals(const std::vector<int>& signals,
                                              const std::function<void(int)>& handler) {
  auto set = std::make_shared<asio::signal_set>(context_->io);
  for (const int signal : signals) set->add(signal);
  repeat(set, [](asio::signal_set& on, auto then) { on.async_wait(std::move(then)); }, handler);
  return set;
}

}  // namespace supervise::supervisor
