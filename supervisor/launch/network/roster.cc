#include "supervisor/launch/network/roster.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "supervisor/base/units.h"
#include "supervisor/launch/network/tcp.h"
#include "supervisor/protocol/transport/sockets.h"

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t max_strangers = 256;  // Beyond the nodes themselves.
constexpr Duration slow_gathering = 10s;
constexpr Duration time_to_leave = 3s;

template <typename Items>
std::string first_few(Items items) {
  constexpr std::size_t few = 8;
  const std::size_t more = items.size() - std::min(items.size(), few);
  items.resize(items.size() - more);
  return fmt::format("{}{}", fmt::join(items, ", "), more > 0 ? fmt::format(" and {} more", more) : "");
}

std::string as_flag(std::optional<int> min_nodes, int nodes) {
  return min_nodes ? fmt::format("{}:{}", *min_nodes, nodes) : std::to_string(nodes);
}

}  // namespace

Roster::Roster(EventLoop& events, Descriptor listener, const Options& options, std::string secret, Handlers handlers)
    : events_(events),
      options_(options),
      nodes_(*options.cluster.nodes),
      secret_(std::move(secret)),
      handlers_(std::move(handlers)),
      listener_(std::move(listener)),
      accepting_(events.when_readable(listener_.get(), [this] { accept(); })),
      gathering_(events.every(100ms, [this] { check_deadline(); })) {}

void Roster::accept() {
  Descriptor socket = accept_from(listener_);
  if (!socket) return;
  if (strangers_.size() >= max_strangers + static_cast<std::size_t>(nodes_)) strangers_.pop_front();
  const auto peer = strangers_.emplace(strangers_.end());
  peer->address = peer_address(socket);
  peer->link.emplace(events_, std::move(socket), Cipher(Cipher::Side::listener, secret_), options_.cluster.node_timeout,
                     NodeLink::Handlers{[this, peer](const std::string& text) { on_message(peer, text); },
                                        [this, peer](NodeLink::End why) { on_end(peer, why); }});
}

void Roster::on_message(Position peer, const std::string& text) {
  auto message = decode<ToHead>(text);
  if (!message) return;
  if (peer->joined) {
    auto* delivery = std::get_if<to_head::Deliver>(&*message);
    if (delivery != nullptr && gathered_) handlers_.on_report(*peer->joined->node, std::move(delivery->report));
    return;
  }
  const auto* join = std::get_if<to_head::Join>(&*message);
  if (join == nullptr) return;
  if (const auto refusal = objection(*join)) return peer->link->send(encode(ToFollower(*refusal)));
  peer->joined = *join;
  peer->link->send(encode(ToFollower(to_follower::Admitted{})));
  members_.splice(members_.end(), strangers_, peer);
  last_arrival_ = Clock::now();
  if (gathered_) {
    const Member member = enrol(*peer);
    handlers_.on_report(member.node, report::Joined{member});
  } else if (std::ssize(members_) + 1 == nodes_) {
    complete();
  }
}

std::optional<to_follower::Refused> Roster::objection(const to_head::Join& join) const {
  if (join.version != cluster_version) return to_follower::Refused{"it runs another release of supervise"};
  if (join.id != options_.cluster.id) {
    return to_follower::Refused{fmt::format("its --rdzv-id is '{}', not '{}'", options_.cluster.id, join.id), true};
  }
  const std::optional<int>& min_nodes = options_.cluster.min_nodes;
  if (join.nodes != nodes_ || join.min_nodes.value_or(nodes_) != min_nodes.value_or(nodes_)) {
    return to_follower::Refused{
        fmt::format("its --nnodes is {}, not {}", as_flag(min_nodes, nodes_), as_flag(join.min_nodes, join.nodes))};
  }
  const char* const noun = member_noun(options_.cluster);
  if (join.ranks.has_value() != options_.ranks.has_value()) return to_follower::Refused{"only one of the two has -n"};
  if (join.ranks.value_or(1) < 1 || join.node.value_or(1) < 1 || (!min_nodes && join.node >= nodes_)) {
    return to_follower::Refused{fmt::format("this {}'s number or its -n is out of range", noun)};
  }
  if (min_nodes && join.ranks != options_.ranks && (gathered_ || min_nodes != nodes_)) {
    return to_follower::Refused{fmt::format("its -n is {}, not {}, and an elastic run needs the same on all nodes",
                                            *options_.ranks, *join.ranks)};
  }
  if (!gathering_ && !(gathered_ && min_nodes))
    return to_follower::Refused{fmt::format("its run has all its {}s already", noun), true};
  for (const Peer& member : members_) {
    if (!join.node || member.joined->node != join.node) continue;
    return to_follower::Refused{fmt::format("{} has joined as {} {} already", member.joined->host, noun, *join.node),
                                true};
  }
  if (join.node && by_node_.contains(*join.node))
    return to_follower::Refused{fmt::format("it is not yet done with the last {} {}", noun, *join.node), true};
  return std::nullopt;
}

void Roster::complete() {
  gathering_.reset();
  if (!options_.ranks) stop_listening();
  gathered_ = true;
  // Those that know their number keep it. The others are numbered by name, so that a later run numbers them alike.
  members_.sort([](const Peer& a, const Peer& b) {
    return std::pair(!a.joined->node, a.joined->host) < std::pair(!b.joined->node, b.joined->host);
  });
  std::vector<Member> nodes{
      {head_node, host_name(), options_.ranks.value_or(1), "", options_.cluster.task.has_value()}};
  for (Peer& member : members_) nodes.push_back(enrol(member));
  handlers_.on_gathered(Membership(std::move(nodes)));
}

Member Roster::enrol(Peer& peer) {
  to_head::Join& join = *peer.joined;
  for (int vacant = 1; !join.node; ++vacant) {
    if (!by_node_.contains(vacant)) join.node = vacant;
  }
  by_node_[*join.node] = &peer;
  peer.link->send(encode(ToFollower(to_follower::Begin{host_name()})));
  // A node that calls from a loopback address is on this machine, so the others reach it where they reach us.
  const std::string seen = is_loopback(peer.address) ? options_.cluster.master_addr : peer.address;
  return {*join.node, join.host, join.ranks.value_or(1), join.address.empty() ? seen : join.address,
          options_.cluster.task.has_value()};
}

void Roster::remove(int node, int exit_code) {
  const auto peer = std::ranges::find(members_, by_node_.at(node), [](Peer& one) { return &one; });
  by_node_.erase(node);
  if (peer == members_.end()) return;
  peer->link->send(encode(ToFollower(
      to_follower::Leave{.exit_code = exit_code, .text = "the run goes on without this node", .run_goes_on = true})));
  // The connection stays until the node has read that and hung up.
  peer->joined.reset();
  strangers_.splice(strangers_.end(), members_, peer);
}

void Roster::on_end(Position peer, NodeLink::End why) {
  const auto joined = peer->joined;
  (joined ? members_ : strangers_).erase(peer);
  if (!joined || !gathered_) return;
  by_node_.at(*joined->node) = nullptr;
  handlers_.on_report(*joined->node,
                      report::Lost{describe(why, options_.cluster.node_timeout), why == NodeLink::End::closed});
}

std::string Roster::missing() const {
  std::set<int> present{0};
  std::vector<std::string> hosts{host_name()};
  for (const Peer& member : members_) {
    if (member.joined->node) present.insert(*member.joined->node);
    hosts.push_back(member.joined->host);
  }
  const int needed = options_.cluster.min_nodes.value_or(nodes_);
  if (present.size() < hosts.size() || needed < nodes_) {
    return fmt::format("{} of the {} nodes (those here are {})", needed - std::ssize(hosts), needed, first_few(hosts));
  }
  std::vector<int> absent;
  for (int node = 0; node < nodes_; ++node) {
    if (!present.contains(node)) absent.push_back(node);
  }
  return fmt::format("{}{} {}", member_noun(options_.cluster), absent.size() == 1 ? "" : "s", first_few(absent));
}

void Roster::check_deadline() {
  const Duration waited = Clock::now() - start_;
  const bool are_enough = std::ssize(members_) + 1 >= options_.cluster.min_nodes.value_or(nodes_);
  if (are_enough) {
    if (Clock::now() - last_arrival_ >= options_.cluster.last_call_timeout || waited > options_.cluster.join_timeout)
      complete();
  } else if (waited > options_.cluster.join_timeout) {
    gathering_.reset();
    handlers_.on_timeout(Error(
        fmt::format("{} did not join within {}", missing(), time_in_words(options_.cluster.join_timeout)),
        fmt::format("read the missing {}'s log; it must reach {} and see the same run directory, or be given longer "
                    "with --join-timeout",
                    member_noun(options_.cluster), master_endpoint(options_.cluster))));
  } else if (waited > slow_gathering && !std::exchange(said_slow_, true)) {
    handlers_.on_slow(fmt::format("waiting for {} to join", missing()));
  }
}

void Roster::send(int node, const Order& order) {
  if (const auto* removal = std::get_if<order::Remove>(&order)) return remove(node, removal->exit_code);
  if (Peer* peer = by_node_.at(node)) peer->link->send(encode(ToFollower(to_follower::Deliver{order})));
}

void Roster::stop_listening() {
  accepting_.reset();
  listener_.reset();
}

void Roster::dismiss(const to_follower::Leave& leave) {
  stop_listening();
  for (Peer& member : members_) member.link->send(encode(ToFollower(leave)));
  const Time deadline = Clock::now() + time_to_leave;
  for (Peer& member : members_) member.link->linger(deadline);
}

}  // namespace supervise::supervisor
