#include "supervisor/launch/network/uplink.h"

#include <fmt/format.h>

#include <algorithm>

#include "supervisor/base/exit_codes.h"
#include "supervisor/base/units.h"
#include "supervisor/launch/network/secret.h"
#include "supervisor/launch/network/tcp.h"
#include "supervisor/protocol/transport/sockets.h"

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;

constexpr Duration first_pause = 10ms;
constexpr Duration max_pause = 500ms;
constexpr Duration slow_joining = 10s;
// The port may still be held by the node 0 of another job, which is leaving.
constexpr Duration patience_with_secret = 3s;
constexpr const char* sharing_hint =
    "give all nodes one --run-dir on a shared file system, or the same SUPERVISE_SECRET";

}  // namespace

Uplink::Uplink(Agent& agent, const Options& options, std::filesystem::path run_dir, Handlers handlers)
    : agent_(agent),
      options_(options),
      run_dir_(std::move(run_dir)),
      handlers_(std::move(handlers)),
      deadline_(Clock::now() + options.cluster.join_timeout),
      complain_at_(Clock::now() + slow_joining),
      pause_(first_pause),
      may_lead_(!options.cluster.node_rank) {
  call();
}

void Uplink::call() {
  retry_.reset();
  agent_.off_loop([this, may_lead = may_lead_]() -> EventLoop::Handler {
    std::shared_ptr<Descriptor> socket;
    // When this node started, the port may still have been held by the head node of the last run.
    if (auto listener = may_lead ? listen_if_master(options_.cluster) : std::nullopt) {
      socket = std::make_shared<Descriptor>(std::move(*listener));
      return [this, socket] { handlers_.on_vacant(std::move(*socket)); };
    }
    try {
      socket = std::make_shared<Descriptor>(connect_to(options_.cluster.master_addr, *options_.cluster.master_port));
      const std::string secret = read_secret(run_dir_);
      return [this, socket, secret] { on_connected(std::move(*socket), secret); };
    } catch (const std::runtime_error& error) {
      return [this, reached = socket != nullptr, obstacle = std::string(error.what())] {
        if (reached) obstacle_within_reach_ = obstacle;
        try_again(obstacle);
      };
    }
  });
}

void Uplink::on_connected(Descriptor socket, const std::string& secret) {
  obstacle_within_reach_.reset();
  const Cluster& cluster = options_.cluster;
  link_.emplace(agent_.events(), std::move(socket), Cipher(Cipher::Side::caller, secret), cluster.node_timeout,
                NodeLink::Handlers{[this](const std::string& text) { on_message(text); },
                                   [this](NodeLink::End why) { on_end(why); }});
  link_->send(encode(ToHead(to_head::Join{cluster_version, cluster.id, *cluster.nodes, cluster.node_rank,
                                          options_.ranks, host_name(), cluster.min_nodes, cluster.local_addr})));
}

void Uplink::on_message(const std::string& text) {
  const auto message = decode<ToFollower>(text);
  if (!message) return;
  if (const auto* refused = std::get_if<to_follower::Refused>(&*message)) {
    if (refused->for_now) return try_again(obstacle_within_reach_.emplace(refused->reason));
    return fail(Error(fmt::format("{0} 0 at {1} refuses this {0}: {2}", member_noun(options_.cluster),
                                  master_endpoint(options_.cluster), refused->reason),
                      "run the same supervise, with the same options, on every node"),
                exit_code::own_error);
  }
  admitted_ = true;
  may_lead_ = false;
  if (const auto* begin = std::get_if<to_follower::Begin>(&*message)) master_host_ = begin->host;
  handlers_.on_message(*message);
}

void Uplink::on_end(NodeLink::End why) {
  const std::string how = describe(why, options_.cluster.node_timeout);
  if (master_host_) {
    link_.reset();
    return handlers_.on_lost(
        fmt::format("{} 0 ({}) was lost: it {}", member_noun(options_.cluster), *master_host_, how));
  }
  // The connection dropped after we were admitted: restart the join timeout.
  if (std::exchange(admitted_, false)) deadline_ = Clock::now() + options_.cluster.join_timeout;
  if (why == NodeLink::End::wrong_secret) {
    first_wrong_secret_ = first_wrong_secret_.value_or(Clock::now());
    if (Clock::now() > std::min(deadline_, *first_wrong_secret_ + patience_with_secret)) {
      return fail(
          Error(fmt::format("{} 0 at {} {}", member_noun(options_.cluster), master_endpoint(options_.cluster), how),
                fmt::format("{}; if it belongs to another job, choose another --master-port", sharing_hint)),
          exit_code::own_error);
    }
  }
  try_again("it " + how);
}

void Uplink::try_again(const std::string& obstacle) {
  link_.reset();
  const std::string master = master_endpoint(options_.cluster);
  if (Clock::now() > deadline_) {
    return fail(
        Error(fmt::format("could not join {} 0 at {} within {}: {}", member_noun(options_.cluster), master,
                          time_in_words(options_.cluster.join_timeout), obstacle_within_reach_.value_or(obstacle)),
              fmt::format("check that {} 0 runs and can be reached, and {}", member_noun(options_.cluster),
                          sharing_hint)),
        exit_code::stopped);
  }
  if (Clock::now() > complain_at_) {
    complain_at_ = Time::max();
    agent_.say(Tone::note,
               fmt::format("waiting to join {} 0 at {}: {}", member_noun(options_.cluster), master, obstacle));
  }
  retry_ = agent_.events().every(pause_, [this] { call(); });
  pause_ = std::min(2 * pause_, max_pause);
}

void Uplink::fail(const Error& error, int exit_code) {
  link_.reset();
  handlers_.on_failed(error, exit_code);
}

void Uplink::send(const Report& report) {
  if (in_run()) link_->send(encode(ToHead(to_head::Deliver{report})));
}

}  // namespace supervise::supervisor
