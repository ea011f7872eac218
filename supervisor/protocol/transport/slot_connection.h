#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/io/descriptor.h"
#include "supervisor/base/system.h"
#include "supervisor/protocol/transport/cipher.h"

namespace supervise::supervisor {

/// One end of a connection over which a rank reads slots in another node's memory. Unlike the supervisors' own
/// connections, it blocks. All methods throw std::system_error.
///
/// The rank sends a Request. The answer is a message with the slot's size and an algorithm that both ends have,
/// and then the bytes that the slot has in the range, sealed with that, in messages of at most `piece_size`.
class SlotConnection {
 public:
  struct Request {
    int rank = 0;
    std::uint64_t offset = 0;
    std::uint64_t size = 0;
    bool has_aegis = false;

    /// How many bytes answer it.
    [[nodiscard]] std::uint64_t bytes_in(std::uint64_t slot_size) const;
  };
  /// Small enough to stay in a core's cache while it is copied and sealed.
  static constexpr std::size_t piece_size = std::size_t{128} << 10;

  /// `peer` names the other end in errors.
  SlotConnection(Descriptor socket, Cipher cipher, std::string peer);

  // For the rank.
  /// Returns the slot's size.
  std::uint64_t read(int rank, std::uint64_t offset, std::span<std::byte> into);

  // For the node that holds the slots.
  /// Once the peer has shown that it holds the key, this waits without a limit.
  [[nodiscard]] Request next_request();
  void answer(const Request& request, const Descriptor& slot);
  /// Makes the other methods throw. Any thread may call it.
  void hang_up() const;

 private:
  void flush();
  [[nodiscard]] std::string receive(Time deadline, Cipher::Algorithm algorithm = Cipher::Algorithm::xsalsa20);
  /// Receives a message of so many numbers.
  [[nodiscard]] std::vector<std::uint64_t> receive_numbers(std::size_t count, Time deadline);
  void wait_for(short event, Time deadline) const;
  [[noreturn]] void fail(int error) const;

  Descriptor socket_;
  Cipher cipher_;
  std::string peer_;
  std::vector<char> buffer_ = std::vector<char>(piece_size);
};

}  // namespace supervise::supervisor
