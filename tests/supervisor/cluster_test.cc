#include <gmock/gmock.h>

#include "supervisor/launch/network/cipher.h"
#include "supervisor/launch/network/command_merge.h"
#include "tests/supervisor/fake_host.h"

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

struct Ends {
  explicit Ends(const std::string& callers_secret = "secret") : caller(Cipher::Side::caller, callers_secret) {
    deliver(listener, caller);
    deliver(caller, listener);
  }

  static std::vector<std::string> feed(Cipher& to, std::string_view bytes) {
    std::vector<std::string> messages;
    for (const char byte : bytes) {
      to.feed({&byte, 1});
      while (auto message = to.read()) messages.push_back(*message);
    }
    return messages;
  }
  static std::vector<std::string> deliver(Cipher& from, Cipher& to) {
    return feed(to, std::exchange(from.output(), {}));
  }

  Cipher listener{Cipher::Side::listener, "secret"};
  Cipher caller;
};

TEST(Cipher, CarriesMessagesWholeAndHidden) {
  Ends ends;
  const std::string large(100'000, 'x');
  for (const std::string& message : {std::string("a token"), std::string(), large}) ends.caller.write(message);
  EXPECT_THAT(ends.caller.output(), Not(HasSubstr("a token")));
  EXPECT_THAT(Ends::deliver(ends.caller, ends.listener), ElementsAre("a token", "", large));
}

TEST(Cipher, TellsBothSidesOfAWrongSecret) {
  Ends ends("guess");
  ends.caller.write("join");
  EXPECT_THAT(Ends::deliver(ends.caller, ends.listener), IsEmpty());
  EXPECT_THAT(Ends::deliver(ends.listener, ends.caller), IsEmpty());
  EXPECT_EQ(ends.listener.fault(), Cipher::Fault::wrong_secret);
  EXPECT_EQ(ends.caller.fault(), Cipher::Fault::wrong_secret);
}

TEST(Cipher, AcceptsNoFrameWithAChangedByte) {
  for (std::size_t at = 0; at < 24; ++at) {
    Ends ends;
    ends.caller.write("join");
    ends.caller.output().at(at) ^= 1;
    EXPECT_THAT(Ends::deliver(ends.caller, ends.listener), IsEmpty()) << at;
  }
}

TEST(Cipher, AcceptsNoFrameTwiceOrReflectedOrOnAnotherConnection) {
  Ends ends;
  ends.caller.write("join");
  const std::string frame = ends.caller.output();
  EXPECT_THAT(Ends::feed(ends.listener, frame + frame), ElementsAre("join"));
  EXPECT_THAT(Ends::feed(ends.caller, frame), IsEmpty());
  Ends other;
  EXPECT_THAT(Ends::feed(other.listener, frame), IsEmpty());
}

TEST(Cipher, BuffersLittleForAStranger) {
  Ends ends;
  Ends::feed(ends.listener, std::string_view("\0\0\1\0", 4));
  EXPECT_EQ(ends.listener.fault(), Cipher::Fault::garbage);
}

TEST(MergeCommands, KeepsWhatIsTheNodesOwn) {
  EXPECT_THAT(
      merge_commands({"run", "--node", "0", "--batch", "8"}, {"run", "--node", "0", "--batch", "4", "--resume", "a b"},
                     {"run", "--node", "1", "--batch", "8", "--quiet", ""}),
      ElementsAre("run", "--node", "1", "--batch", "4", "--quiet", "", "--resume", "a b"));
  EXPECT_THAT(merge_commands({"sh", "-c", "run --node=0 --batch 8"}, {"sh", "-c", "run --node=0 --batch 4"},
                             {"sh", "-c", "run --node=1 --batch 8"}),
              ElementsAre("sh", "-c", "run --node=1 --batch 4"));
  EXPECT_THAT(merge_commands({"run", "8"}, {"run", "4"}, {"run", "6"}), ElementsAre("run", "4"));
}

/// Two nodes of one rank each, of which rank 0 has loaded a checkpoint that rank 1 cannot find.
struct SlowDisk : testing::Test {
  SlowDisk() {
    host.join();
    host.writer_done();
    host.writer_done({.listed = {{1, 1}, {1, 2}}});
    host.from(0, from_rank::Loaded{.step = 20});
    host.from(1, missing);
  }

  const from_rank::Loaded missing{.problem = Problem{Trouble::missing, "a.h5 is missing"}};
  FakeHost host{{.ranks = 1, .cluster = {.nodes = 2}}};
};

TEST_F(SlowDisk, ARankIsAskedAgainRatherThanAllFallingBack) {
  host.pass(1s);
  EXPECT_EQ(host.sent<to_rank::Load>(0).size(), 1U);
  EXPECT_EQ(host.sent<to_rank::Load>(1).at(1).id, (checkpoint::SnapshotId{1, 2}));
  host.from(1, from_rank::Loaded{.step = 20});
  EXPECT_EQ(host.sent<to_rank::Begin>(0).at(0).step, 20);
}

TEST_F(SlowDisk, TheWaitEndsAndNamesTheRank) {
  host.pass(2min);
  host.from(1, missing);
  EXPECT_THAT(host.said, HasSubstr("rank 1 cannot see the checkpoint"));
  EXPECT_EQ(host.exit_code, 125);
}

}  // namespace
}  // namespace supervise::supervisor
