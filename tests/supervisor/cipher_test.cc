#include <gmock/gmock.h>

#include <utility>

#include "supervisor/protocol/transport/cipher.h"

namespace supervise::supervisor {
namespace {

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

}  // namespace
}  // namespace supervise::supervisor
