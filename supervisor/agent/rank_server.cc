#include "supervisor/agent/rank_server.h"

#include <algorithm>
#include <csignal>
#include <system_error>

#include "supervisor/base/descriptor_limit.h"

namespace supervise::supervisor {
namespace {

constexpr std::size_t max_unknown = 4096;
// So that a rank that floods us cannot keep the loop from its other work. A socket's buffer holds fewer.
constexpr int max_messages_at_once = 1024;

}  // namespace

RankServer::RankServer(EventLoop& events, Handlers handlers) : events_(events), handlers_(std::move(handlers)) {}

void RankServer::start() {
  accepting_ = events_.when_readable(listener_.fd(), [this] { accept(); });
}

void RankServer::accept() {
  while (auto channel = listener_.accept()) {
    if (connections_.size() - ranks_.size() >= max_unknown) continue;
    Connection& connection = connections_.try_emplace(++last_number_, std::move(*channel)).first->second;
    connection.readable =
        events_.when_readable(connection.channel.fd(), [this, number = last_number_] { read(number); });
  }
  if (is_short_of_descriptors()) handlers_.on_out_of_descriptors();
}

void RankServer::read(std::int64_t number) {
  Connection* const connection = &connections_.at(number);
  if (connection->channel.closed()) return;
  bool stranger = false;
  for (int count = 0; count < max_messages_at_once && !stranger; ++count) {
    const auto packet = connection->channel.receive();
    if (!packet) break;
    if (is_short_of_descriptors()) return handlers_.on_out_of_descriptors();
    const auto message = decode<FromRank>(packet->text);
    if (!connection->page) {
      stranger = !message || !greet(number, *message, packet->files);
    } else if (connection->welcomed && message) {
      on_message(*connection, *message, packet->files);
    }
  }
  if (!stranger && !connection->channel.closed()) return;
  // A rank's last heartbeat is evidence, so its entry stays.
  connection->readable.reset();
  if (connection->welcomed) return report_left(*connection);
  connections_.erase(number);
}

void RankServer::on_message(Connection& connection, const FromRank& message, const Files& files) {
  constexpr int max_records = 8;
  if (const auto* record = std::get_if<from_rank::RecordSlot>(&message)) {
    if (files.size() == 1 && record->index >= 0 && record->index < max_records)
      connection.records[record->index] = files.front();
    return;
  }
  const bool is_cleanup = is_launchers_cleanup(message);
  if (is_cleanup || std::holds_alternative<from_rank::Leaving>(message)) {
    // The loader workers of a dead rank keep its connection open for some seconds.
    for (const auto& [rank, other] : ranks_) {
      if (other != &connection && other->channel.peer_has_exited()) report_left(*other);
    }
  }
  if (!is_cleanup) handlers_.on_message(connection.claimed_rank, message, files);
}

void RankServer::report_left(Connection& connection) const {
  if (!std::exchange(connection.has_left, true)) handlers_.on_left(connection.claimed_rank);
}

bool RankServer::is_launchers_cleanup(const FromRank& message) const {
  const auto* told = std::get_if<from_rank::Signalled>(&message);
  const auto has_exited = [](const auto& entry) { return entry.second->channel.peer_has_exited(); };
  return told != nullptr && told->signal == SIGTERM && std::ranges::any_of(ranks_, has_exited);
}

bool RankServer::greet(std::int64_t number, const FromRank& message, const Files& files) {
  Connection& connection = connections_.at(number);
  const auto* hello = std::get_if<from_rank::Hello>(&message);
  if (hello == nullptr || hello->token != token_ || files.size() != 1) return false;
  try {
    connection.page.emplace(files.front());
  } catch (const std::system_error&) {
    return false;
  }
  connection.claimed_rank = hello->rank;
  handlers_.on_hello({number, *hello});
  return true;
}

void RankServer::answer(std::int64_t connection, const ToRank& message) {
  const auto found = connections_.find(connection);
  if (found == connections_.end()) return;
  Connection& worker = found->second;
  worker.channel.send(encode(message));
  worker.welcomed = std::holds_alternative<to_rank::Welcome>(message);
  if (worker.welcomed) ranks_[worker.claimed_rank] = &worker;
}

void RankServer::send(std::optional<int> rank, const ToRank& message, const Files& files) const {
  const std::string text = encode(message);
  const auto [first, last] = rank ? ranks_.equal_range(*rank) : std::pair(ranks_.begin(), ranks_.end());
  for (auto entry = first; entry != last; ++entry) {
    // Descriptors that are on their way count against the limit too.
    if (!entry->second->channel.send(text, files) && errno == ETOOMANYREFS)
      events_.post(handlers_.on_out_of_descriptors);
  }
}

void RankServer::drain() {
  // Reading may erase the connection.
  for (auto next = connections_.begin(); next != connections_.end();) read((next++)->first);
}

std::map<int, RankPulse> RankServer::pulses() const {
  std::map<int, RankPulse> all;
  for (const auto& [rank, connection] : ranks_) all[rank] = connection->page->read();
  return all;
}

std::map<int, RankPulse> RankServer::last_pulses() const {
  std::map<int, RankPulse> all;
  for (const auto& [rank, connection] : ranks_) all[rank] = connection->page->read_last();
  return all;
}

Files RankServer::records_of(int rank) const {
  Files files;
  if (!ranks_.contains(rank)) return files;
  for (const auto& [index, slot] : ranks_.at(rank)->records) files.push_back(slot);
  return files;
}

}  // namespace supervise::supervisor
