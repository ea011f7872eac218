#include <gtest/gtest.h>

#include <algorithm>

#include "supervisor/agent/rank_server.h"
#include "supervisor/protocol/channel.h"
#include "supervisor/protocol/cluster_messages.h"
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

// A released Worker reads and writes these names.
TEST(Messages, KeepTheNamesOfTheFirstRelease) {
  EXPECT_EQ(encode(ToRank(to_rank::Take{{{1, 2}, 3, 4}, 0})),
            R"({"message":"take","snapshot":{"attempt":1,"sequence":2,"step":3,"ranks":4},"slot":0,"wanted":false,)"
            R"("then_stop":false,"may_overlap":false,"then_retune":false})");
  EXPECT_EQ(encode(ToRank(to_rank::Load{{1, 2}})),
            R"({"message":"load","snapshot":{"attempt":1,"sequence":2},"remote":[]})");
  const auto hello = decode<FromRank>(R"({"message":"hello","version":1,"token":"t","rank":1,"ranks":2})");
  EXPECT_EQ(std::get<from_rank::Hello>(hello.value()).ranks, 2);
  EXPECT_EQ(std::get<from_rank::Hello>(*hello).capabilities, std::vector<std::string>{capability::overlap});
}

TEST(Messages, CarryOrdersAndReportsBetweenNodes) {
  const Setting setting{Setting::Action::remove, {policies::Target::Kind::file, "a.b", "c.yaml"}, "4"};
  const auto sent = decode<ToFollower>(encode(ToFollower(to_follower::Deliver{order::Start{.settings = {setting}}})));
  const Setting got = std::get<order::Start>(std::get<to_follower::Deliver>(sent.value()).order).settings.at(0);
  EXPECT_EQ(std::tie(got.action, got.target, got.value), std::tie(setting.action, setting.target, setting.value));

  const report::Heartbeat heartbeat{{.pulses = {{17, {{Phase::eval, 40}}}}}};
  const auto heard = decode<ToHead>(encode(ToHead(to_head::Deliver{heartbeat})));
  const Vitals vitals = std::get<report::Heartbeat>(std::get<to_head::Deliver>(heard.value()).report).vitals;
  EXPECT_EQ(vitals.pulses.at(17).heartbeat.phase, Phase::eval);
  EXPECT_FALSE(decode<ToHead>(R"({"message":"report","report":[999,{}]})"));
}

TEST(RankServer, AdmitsOnlyTheHolderOfTheToken) {
  EventLoop events;
  std::vector<int> admitted;
  RankServer server(events, {[&](const report::Hello& hello) {
                               admitted.push_back(hello.hello.rank);
                               server.answer(hello.connection, to_rank::Welcome{});
                             },
                             [](int, const FromRank&, const Files&) {}, [](int) {}});
  server.start();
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
