#include "supervisor/agent/rank_server.h"

#include <algorithm>
#include <cmath>
#include <csignal>
#include <system_error>

#include "supervisor/base/descriptor_limit.h"

namespace supervise::supervisor {
namespace {

constexpr std::size_t most_unknown = 4096;
// So that a rank that floods us cannot keep the loop from its other work. A socket's buffer holds fewer.
constexpr int most_messages_at_once = 1024;

}  // namespace

RankServer::RankServer(EventLoop& events, Handlers handlers)
    : events_(events),
      handlers_(std::move(handlers)),
      accepting_(events.when_readable(listener_.fd(), [this] { accept(); })) {}

void RankServer::accept() {
  while (auto channel = listener_.accept()) {
    if (connections_.size() - ranks_.size() >= most_unknown) continue;
    const auto connection = connections_.emplace(connections_.end(), std::move(*channel));
    connection->readable = events_.when_readable(connection->channel.fd(), [this, connection] { read(connection); });
  }
  if (is_short_of_descriptors()) handlers_.on_out_of_descriptors();
}

void RankServer::read(Position connection) {
  if (connection->channel.closed()) return;
  bool stranger = false;
  for (int count = 0; count < most_messages_at_once && !stranger; ++count) {
    const auto packet = connection->channel.receive();
    if (!packet) break;
    if (is_short_of_descriptors()) return handlers_.on_out_of_descriptors();
    const auto message = decode<FromRank>(packet->text);
    if (!connection->page) {
      stranger = !message || !greet(*connection, *message, packet->files);
    } else if (connection->rank && message && !is_launchers_cleanup(*message)) {
      handlers_.on_message(*connection->rank, *message, packet->files);
    }
  }
  if (!stranger && !connection->channel.closed()) return;
  // A rank's last heartbeat is evidence, so its entry stays.
  connection->readable.reset();
  if (connection->rank) return handlers_.on_left(*connection->rank);
  connections_.erase(connection);
}

bool RankServer::is_launchers_cleanup(const FromRank& message) const {
  const auto* told = std::get_if<from_rank::Signalled>(&message);
  const auto has_exited = [](const auto& entry) { return entry.second->channel.peer_has_exited(); };
  return told != nullptr && told->signal == SIGTERM && std::ranges::any_of(ranks_, has_exited);
}

bool RankServer::greet(Connection& connection, const FromRank& message, const Files& files) {
  const auto* hello = std::get_if<from_rank::Hello>(&message);
  if (hello == nullptr || hello->token != token_ || files.size() != 1) return false;
  try {
    connection.page.emplace(files.front());
  } catch (const std::system_error&) {
    return false;
  }
  handlers_.on_hello(
      *hello, [this, &connection, alive = std::weak_ptr(connection.alive), rank = hello->rank](const ToRank& answer) {
        if (alive.expired()) return;
        connection.channel.send(encode(answer));
        if (!std::holds_alternative<to_rank::Welcome>(answer)) return;
        connection.rank = rank;
        ranks_[rank] = &connection;
      });
  return true;
}

void RankServer::send(int rank, const ToRank& message, const Files& files) const {
  const auto found = ranks_.find(rank);
  if (found == ranks_.end() || found->second->channel.send(encode(message), files)) return;
  // Descriptors that are on their way count against the limit too.
  if (errno == ETOOMANYREFS) events_.post(handlers_.on_out_of_descriptors);
}

void RankServer::drain() {
  for (auto connection = connections_.begin(); connection != connections_.end();) read(connection++);
}

std::map<int, RankPulse> RankServer::pulses() const {
  std::map<int, RankPulse> all;
  for (const auto& [rank, connection] : ranks_) {
    // A crashing rank may have written anything over its page.
    const Pulse& pulse = connection->page->pulse();
    const Phase phase = pulse.phase;
    const std::int64_t epoch = pulse.epoch;
    const double loss = pulse.loss;
    const std::int64_t total = pulse.total_steps;
    all[rank] = {{.phase = phase >= Phase::unknown && phase <= Phase::save ? phase : Phase::unknown,
                  .step = std::clamp<std::int64_t>(pulse.step, 0, INT64_MAX / 4),
                  .epoch = epoch >= 0 ? std::optional(epoch) : std::nullopt},
                 pulse.beats,
                 std::isfinite(loss) ? std::optional(loss) : std::nullopt,
                 total > 0 ? std::optional(total) : std::nullopt};
  }
  return all;
}

}  // namespace supervise::supervisor
