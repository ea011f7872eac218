// The bytes of a connection between two nodes.
//
// Each side first sends a greeting: a magic string and a random number. Both numbers and the run's secret give a key
// for each direction, so nothing can be replayed from another connection. Every later frame is a length and a message
// that is sealed with XSalsa20-Poly1305, under the count of the frames before it. Two ends that both have AEGIS-256,
// which is several times as fast, may agree to use that for some messages.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace supervise::supervisor {

class Cipher {
 public:
  enum class Side { listener, caller };
  enum class Fault {
    garbage,       ///< The peer is no supervisor, or the stream has been tampered with.
    wrong_secret,  ///< It is one, but does not hold the secret.
  };

  enum class Algorithm { xsalsa20, aegis };

  /// AEGIS needs libsodium 1.0.19, and is fast only with the CPU's AES instructions.
  [[nodiscard]] static bool has_aegis();

  Cipher(Side side, const std::string& secret);

  /// Adds a message to the output. Until the peer has greeted, it is held back, and must not be for AEGIS.
  void write(std::string_view message, Algorithm algorithm = Algorithm::xsalsa20);
  /// What has yet to go to the peer. The caller erases what it has sent.
  [[nodiscard]] std::string& output() { return output_; }

  void feed(std::string_view bytes) { input_ += bytes; }
  /// The next whole message. There is none after a fault.
  [[nodiscard]] std::optional<std::string> read(Algorithm algorithm = Algorithm::xsalsa20);

  [[nodiscard]] std::optional<Fault> fault() const { return fault_; }
  /// Whether the peer has shown that it holds the secret.
  [[nodiscard]] bool trusted() const { return received_ > 0; }

 private:
  using Key = std::array<unsigned char, 32>;
  using Keys = std::array<Key, 2>;  ///< By algorithm.

  void read_greeting();
  [[nodiscard]] Keys keys_for(Side sender, std::string_view their_nonce) const;

  Side side_;
  Key secret_{};
  std::string nonce_;
  std::optional<Keys> sending_keys_;
  Keys receiving_keys_{};
  std::uint64_t sent_ = 0;
  std::uint64_t received_ = 0;
  std::string output_;
  std::string input_;
  std::size_t consumed_ = 0;
  std::vector<std::string> held_back_;
  std::optional<Fault> fault_;
};

}  // namespace supervise::supervisor
