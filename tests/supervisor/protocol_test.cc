#include <gtest/gtest.h>

#include <algorithm>

#include "supervisor/agent/rank_server.h"
#include "supervisor/protocol/channel.h"
#include "supervisor/protocol/worker_messages.h"

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;

TEST(Channel, CarriesMoreDescriptorsThanOnePacketHolds) {
  auto [near, far] = Channel::pair();
  ASSERT_TRUE(near.send("slots", Files(600, duplicate(near.fd()))));
  const Packet packet = far.receive().value();
  EXPECT_EQ(packet.text, "slots");
  EXPECT_EQ(packet.files.size(), 600U);
  EXPECT_FALSE(far.receive());
  EXPECT_FALSE(far.closed());
}

TEST(Channel, DeliversTheLastWordsOfAPeerThatDiedWithMessagesUnread) {
  auto ends = Channel::pair();
  ends.first.send("never read");
  Channel(std::move(ends.second)).send("last words");
  EXPECT_EQ(ends.first.receive().value().text, "last words");
  EXPECT_FALSE(ends.first.receive());
  EXPECT_TRUE(ends.first.closed());
}

TEST(Messages, ToleratesWhatALaterReleaseMayAdd) {
  const auto want = decode<FromRank>(R"({"message": "want", "step": 4, "urgency": 2})");
  EXPECT_EQ(std::get<from_rank::Want>(want.value()).step, 4);
  for (const char* text : {R"({"message": "wave"})", R"({"message": "want", "step": "x"})", "[]", "{", ""}) {
    EXPECT_FALSE(decode<FromRank>(text)) << text;
  }
}

TEST(RankServer, AdmitsOnlyTheHolderOfTheToken) {
  EventLoop events;
  std::vector<int> admitted;
  RankServer server(events, {[&](const from_rank::Hello& hello, const PoolEvents::Reply& reply) {
                               admitted.push_back(hello.rank);
                               reply(to_rank::Welcome{});
                             },
                             [](int, const FromRank&, const Files&) {}, [](int) {}});
  const HeartbeatPage page;
  const auto hello = [](const std::string& token, int rank) {
    return encode(FromRank(from_rank::Hello{protocol_version, token, rank, 9}));
  };
  std::vector<Channel> clients;
  const auto client = [&]() -> Channel& { return clients.emplace_back(Channel::connect(server.address())); };
  client().send("garbage");
  client().send(encode(FromRank(from_rank::Ready{})));
  client().send(hello("guess", 1), {page.file()});
  client().send(hello(server.token(), 2), {duplicate(clients[0].fd())});
  client().send(hello(server.token(), 3), {page.file()});

  const auto watching = events.every(1ms, [&] {
    for (Channel& one : clients) one.receive();
    if (std::ranges::count(clients, true, &Channel::closed) == 4 && !admitted.empty()) events.stop();
  });
  events.run();
  EXPECT_EQ(admitted, std::vector{3});
  page.pulse().step = 12;
  EXPECT_EQ(server.pulses().at(3).heartbeat.step, 12);
}

}  // namespace
}  // namespace supervise::supervisor
