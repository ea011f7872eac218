#include "supervisor/agent/output/relay.h"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <termios.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <set>
#include <span>

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;
using namespace std::string_view_literals;

constexpr auto short_hold = 20ms;
constexpr auto long_hold = 1s;
constexpr std::size_t read_size = std::size_t{64} << 10;
constexpr int max_final_reads = 256;
constexpr std::uint64_t finishing_key = UINT64_MAX;  // A stream's key is its index.

/// The reading end, then the writing end.
using Ends = std::pair<Descriptor, Descriptor>;

std::optional<Ends> open_terminal() {
  Descriptor master(::posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC));
  std::array<char, 64> name{};
  if (!master || ::unlockpt(master.get()) != 0 || ::ptsname_r(master.get(), name.data(), name.size()) != 0)
    return std::nullopt;
  Descriptor slave(::open(name.data(), O_RDWR | O_NOCTTY | O_CLOEXEC));
  termios settings{};
  if (!slave || ::tcgetattr(slave.get(), &settings) != 0) return std::nullopt;
  // The real terminal translates newlines; doing it here too would double the carriage returns.
  settings.c_oflag &= ~static_cast<tcflag_t>(OPOST);
  ::tcsetattr(slave.get(), TCSANOW, &settings);
  // A program may divide by the width, and there may be no real terminal to take it from.
  const winsize usual{.ws_row = 24, .ws_col = 80};
  ::ioctl(master.get(), TIOCSWINSZ, &usual);
  return Ends{std::move(master), std::move(slave)};
}

void copy_terminal_size(int from, int to) {
  if (winsize size{}; ::ioctl(from, TIOCGWINSZ, &size) == 0) ::ioctl(to, TIOCSWINSZ, &size);
}

}  // namespace

Relay::Relay(Console& console, std::filesystem::path folder, int first_rank, std::vector<RankRoutes> routes)
    : console_(console),
      folder_(std::move(folder)),
      first_rank_(first_rank),
      routes_(std::move(routes)),
      finishing_(checked(::eventfd(0, EFD_CLOEXEC), "create an eventfd")),
      poller_(checked(::epoll_create1(EPOLL_CLOEXEC), "create an epoll")) {
  watch(finishing_, finishing_key);
}

void Relay::watch(const Descriptor& source, std::uint64_t key) const {
  epoll_event event{.events = EPOLLIN, .data = {.u64 = key}};
  checked(::epoll_ctl(poller_.get(), EPOLL_CTL_ADD, source.get(), &event), "watch a rank's output");
}

Relay::RankStreams Relay::open_streams(Console& console, bool line_buffered) {
  const auto open = [](const Outlet& outlet, bool captured, bool as_terminal) {
    auto terminal = as_terminal || (!captured && ::isatty(outlet.fd()) != 0) ? open_terminal() : std::nullopt;
    if (terminal) copy_terminal_size(outlet.fd(), terminal->first.get());
    return terminal ? std::move(*terminal) : make_pipe();
  };
  RankStreams streams;
  std::tie(streams.sources.out, streams.ends.out) = open(console.out(), console.captured().out, line_buffered);
  if (!console.merged())
    std::tie(streams.sources.err, streams.ends.err) = open(console.err(), console.captured().err, false);
  return streams;
}

void Relay::add_stream(Outlet& outlet, Descriptor source, const Route& route) {
  ::fcntl(source.get(), F_SETFL, O_NONBLOCK);
  copy_terminal_size(outlet.fd(), source.get());
  watch(source, streams_.size());
  streams_.push_back({.source = std::move(source), .outlet = &outlet, .rank = seen_.size() - 1, .route = route});
}

Relay::RankEnds Relay::add_rank(RankStreams streams) {
  const RankRoutes& routes = routes_.at(seen_.size());
  seen_.emplace_back();
  add_stream(console_.out(), std::move(streams.sources.out), routes.out);
  if (streams.sources.err) add_stream(console_.err(), std::move(streams.sources.err), routes.err);
  return std::move(streams.ends);
}

void Relay::start() {
  thread_ = start_thread([this] { run(); });
}

void Relay::finish() {
  if (!thread_.joinable()) return;
  ::eventfd_write(finishing_.get(), 1);
  thread_.join();
}

void Relay::follow_terminal_size() const {
  for (const Stream& stream : streams_) copy_terminal_size(stream.outlet->fd(), stream.source.get());
}

void Relay::run() {
  for (std::size_t rank = 0; rank < seen_.size(); ++rank)
    logs_.emplace_back(log_file(folder_, first_rank_ + static_cast<int>(rank)));
  for (Stream& stream : streams_) {
    if (!stream.route.file.empty())
      stream.copy.reset(::open(stream.route.file.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  }
  std::set<Stream*> holding;
  std::array<epoll_event, 64> events{};
  for (bool finishing = false; !finishing;) {
    const int ready = ::epoll_wait(poller_.get(), events.data(), events.size(),
                                   holding.empty() ? -1 : static_cast<int>(short_hold.count()));
    for (const epoll_event& event : std::span(events).first(static_cast<std::size_t>(std::max(ready, 0)))) {
      if (event.data.u64 == finishing_key) {
        finishing = true;
      } else if (Stream& stream = streams_[event.data.u64]; read(stream)) {
        holding.insert(&stream);
      }
    }
    const Time now = Clock::now();
    std::erase_if(holding, [&](Stream* stream) {
      if (now - stream->partial_since >= hold_for(*stream)) pass_on(*stream, stream->partial.size());
      return stream->partial.empty();
    });
  }

  for (Stream& stream : streams_) {
    for (int reads = 0; reads < max_final_reads && read(stream);) ++reads;
    pass_on(stream, stream.partial.size());
  }
}

Duration Relay::hold_for(const Stream& stream) const {
  // Python writes a line in pieces, and on a busy machine the next may be a while. Bars and prompts cannot wait for it.
  const std::string& text = stream.partial;
  const bool awaited = stream.mid_line || text.find('\r') != text.npos || text.ends_with(") ") || text.ends_with("> ");
  return awaited || seen_.size() == 1 ? Duration(short_hold) : long_hold;
}

bool Relay::read(Stream& stream) {
  std::array<char, read_size> buffer;
  const ssize_t count = ::read(stream.source.get(), buffer.data(), buffer.size());
  if (count <= 0) {
    if (count == 0 || errno != EAGAIN) ::epoll_ctl(poller_.get(), EPOLL_CTL_DEL, stream.source.get(), nullptr);
    return false;
  }
  const bool was_holding = !stream.partial.empty();
  stream.partial.append(buffer.data(), static_cast<std::size_t>(count));
  const std::size_t whole = stream.partial.size() > read_size ? stream.partial.size() : stream.partial.rfind('\n') + 1;
  pass_on(stream, whole);
  if (whole > 0 || !was_holding) stream.partial_since = Clock::now();
  return true;
}

void Relay::pass_on(Stream& stream, std::size_t count) {
  if (count == 0) return;
  const std::string_view data(stream.partial.data(), count);
  {
    const std::scoped_lock lock(mutex_);
    Seen& seen = seen_[stream.rank];
    seen.bytes += count;
    seen.tail += data;
    if (seen.tail.size() > tail_size + tail_size / 8) seen.tail.erase(0, seen.tail.size() - tail_size);
  }
  logs_[stream.rank].write(data);
  if (stream.copy) write_all(stream.copy.get(), data);
  if (const Route& route = stream.route; route.shown)
    route.prefix.empty() ? stream.outlet->relay(data) : stream.outlet->relay(stream.prefixer(route.prefix, data));
  stream.mid_line = data.back() != '\n';
  stream.partial.erase(0, count);
}

std::string Relay::tail(int rank) const {
  const std::scoped_lock lock(mutex_);
  return seen_.at(static_cast<std::size_t>(rank)).tail;
}

std::vector<std::uint64_t> Relay::written() const {
  const std::scoped_lock lock(mutex_);
  std::vector<std::uint64_t> bytes(seen_.size());
  std::ranges::transform(seen_, bytes.begin(), &Seen::bytes);
  return bytes;
}

bool Relay::at_prompt() const {
  const std::scoped_lock lock(mutex_);
  // What the user is typing may follow the prompt.
  constexpr std::size_t near_the_end = 200;
  std::string_view end = seen_.front().tail;
  end.remove_prefix(end.size() - std::min(end.size(), near_the_end));
  end.remove_prefix(end.rfind('\n') + 1);
  const auto shows = [&](std::string_view prompt) { return end.find(prompt) != end.npos; };
  // Programs also print the interpreters' prompts for other reasons.
  return std::ranges::any_of(std::array{"(Pdb"sv, "ipdb>"sv, "(gdb)"sv, "(lldb)"sv}, shows) ||
         ((end == ">>> " || end.starts_with("In [")) && ::isatty(STDIN_FILENO) != 0);
}

}  // namespace supervise::supervisor
