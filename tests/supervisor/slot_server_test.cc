#include <gmock/gmock.h>
#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include <system_error>

#include "supervisor/agent/slot_server.h"
#include "supervisor/base/little_endian.h"
#include "supervisor/protocol/transport/sockets.h"

namespace supervise::supervisor {
namespace {

class ServedSlot : public testing::Test {
 protected:
  ServedSlot() {
    for (int number = 0; bytes_.size() < 3 * SlotConnection::piece_size; ++number) bytes_ += std::to_string(number);
    const auto slot = std::make_shared<Descriptor>(::memfd_create("slot", MFD_CLOEXEC));
    write_all(slot->get(), bytes_);
    server_.emplace(events_, "127.0.0.1", SlotServer::Slots{{rank, slot}});
    where_ = server_->where();
    loop_ = std::thread([this] { events_.run(); });
  }
  ~ServedSlot() override { stop_serving(); }

  void stop_serving() {
    events_.stop();
    if (loop_.joinable()) loop_.join();
    server_.reset();
  }
  [[nodiscard]] SlotConnection connect(const std::string& key) const {
    return {connect_to("127.0.0.1", where_.port), Cipher(Cipher::Side::caller, key), "the server"};
  }
  static std::string read(SlotConnection& connection, std::uint64_t offset, std::size_t size, int of = rank) {
    std::string found(size, '?');
    connection.read(of, offset, std::as_writable_bytes(std::span(found)));
    return found;
  }

  static constexpr int rank = 5;
  std::string bytes_;
  RemoteSlots where_;

 private:
  EventLoop events_;
  std::optional<SlotServer> server_;
  std::thread loop_;
};

TEST_F(ServedSlot, GivesAnyRangeUpToTheEndOfTheSlot) {
  EXPECT_THAT(where_.ranks, testing::ElementsAre(rank));
  SlotConnection connection = connect(where_.key);
  EXPECT_EQ(connection.read(rank, 0, {}), bytes_.size());
  EXPECT_EQ(read(connection, 7, bytes_.size() - 9), bytes_.substr(7, bytes_.size() - 9));
  EXPECT_EQ(read(connection, bytes_.size() - 2, 4), bytes_.substr(bytes_.size() - 2) + "??");
  EXPECT_EQ(read(connection, UINT64_MAX, 2), "??");
}

TEST_F(ServedSlot, AnswersAReaderThatHasNoAegis) {
  const Descriptor socket = connect_to("127.0.0.1", where_.port);
  Cipher cipher(Cipher::Side::caller, where_.key);
  cipher.write(to_little_endian(rank, 8) + to_little_endian(1, 8) + to_little_endian(4, 8) + to_little_endian(0, 8));
  std::vector<std::string> answers;
  for (char byte = 0; answers.size() < 2 && !cipher.fault();) {
    write_all(socket.get(), std::exchange(cipher.output(), {}));
    pollfd wanted{socket.get(), POLLIN, 0};
    ASSERT_EQ(::poll(&wanted, 1, -1), 1);
    ASSERT_EQ(::read(socket.get(), &byte, 1), 1);
    cipher.feed({&byte, 1});
    if (auto message = cipher.read()) answers.push_back(*message);
  }
  EXPECT_THAT(answers, testing::ElementsAre(testing::_, "1234"));
}

TEST_F(ServedSlot, RefusesAnotherKeyAndAnotherRankAndGoesOnServing) {
  SlotConnection stranger = connect("another key");
  EXPECT_THROW(read(stranger, 0, 4), std::system_error);
  SlotConnection mistaken = connect(where_.key);
  EXPECT_THROW(read(mistaken, 0, 4, rank + 1), std::system_error);
  SlotConnection connection = connect(where_.key);
  EXPECT_EQ(read(connection, 0, 4), "0123");
}

TEST_F(ServedSlot, HangsUpOnItsReadersWhenItEnds) {
  SlotConnection connection = connect(where_.key);
  EXPECT_EQ(read(connection, 0, 4), "0123");
  stop_serving();
  EXPECT_THROW(read(connection, 0, 4), std::system_error);
}

}  // namespace
}  // namespace supervise::supervisor
