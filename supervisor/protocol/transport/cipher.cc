#include "supervisor/protocol/transport/cipher.h"

#include <sodium.h>

#include <stdexcept>
#include <utility>

#include "supervisor/base/little_endian.h"

namespace supervise::supervisor {
namespace {

constexpr std::string_view magic = "supervise-node\r\n";
constexpr std::size_t nonce_size = 32;
constexpr std::size_t header_size = 4;
constexpr std::uint32_t max_first_frame = std::uint32_t{4} << 10;
constexpr std::uint32_t max_frame = std::uint32_t{256} << 20;
/// In place of a length, it tells a caller why it is being dropped.
constexpr std::uint32_t wrong_secret_mark = UINT32_MAX;

const unsigned char* bytes(std::string_view text) { return reinterpret_cast<const unsigned char*>(text.data()); }
unsigned char* writable(char* text) { return reinterpret_cast<unsigned char*>(text); }

constexpr std::size_t counter_size = 32;  // XSalsa20 reads the first 24 bytes.

/// The calls of one algorithm. Both return 0 on success.
struct Box {
  using Call = int (*)(unsigned char* to, const unsigned char* from, unsigned long long size,
                       const unsigned char* counter, const unsigned char* key);
  std::size_t tag_size;
  Call seal;
  Call open;
};

constexpr std::array boxes{
    Box{crypto_secretbox_MACBYTES, crypto_secretbox_easy, crypto_secretbox_open_easy},
#ifdef crypto_aead_aegis256_KEYBYTES
    Box{crypto_aead_aegis256_ABYTES,
        [](auto* to, const auto* from, auto size, const auto* counter, const auto* key) {
          return crypto_aead_aegis256_encrypt(to, nullptr, from, size, nullptr, 0, nullptr, counter, key);
        },
        [](auto* to, const auto* from, auto size, const auto* counter, const auto* key) {
          return crypto_aead_aegis256_decrypt(to, nullptr, nullptr, from, size, nullptr, 0, counter, key);
        }},
#endif
};

}  // namespace

bool Cipher::has_aegis() { return boxes.size() > 1 && sodium_init() >= 0 && crypto_aead_aes256gcm_is_available() != 0; }

Cipher::Cipher(Side side, const std::string& secret) : side_(side), nonce_(nonce_size, '\0') {
  if (sodium_init() < 0) throw std::runtime_error("cannot start libsodium");
  crypto_generichash(secret_.data(), secret_.size(), bytes(secret), secret.size(), nullptr, 0);
  randombytes_buf(nonce_.data(), nonce_.size());
  output_ = std::string(magic) + nonce_;
}

Cipher::Keys Cipher::keys_for(Side sender, std::string_view their_nonce) const {
  const std::string theirs(their_nonce);
  const std::string context =
      (sender == Side::listener ? "L" : "C") + (side_ == Side::listener ? nonce_ + theirs : theirs + nonce_);
  const auto derive = [this](const std::string& purpose) {
    Key key{};
    crypto_generichash(key.data(), key.size(), bytes(purpose), purpose.size(), secret_.data(), secret_.size());
    return key;
  };
  return {derive(context), derive(context + "aegis")};
}

void Cipher::write(std::string_view message, Algorithm algorithm) {
  if (!sending_keys_) {
    held_back_.emplace_back(message);
    return;
  }
  const auto index = static_cast<std::size_t>(algorithm);
  const Box& box = boxes.at(index);
  const std::size_t size = message.size() + box.tag_size;
  output_ += to_little_endian(size, header_size);
  output_.resize(output_.size() + size);
  box.seal(writable(&output_[output_.size() - size]), bytes(message), message.size(),
           bytes(to_little_endian(sent_++, counter_size)), sending_keys_->at(index).data());
}

void Cipher::read_greeting() {
  if (!magic.starts_with(std::string_view(input_).substr(0, magic.size()))) fault_ = Fault::garbage;
  if (fault_ || input_.size() < magic.size() + nonce_size) return;
  const std::string_view their_nonce = std::string_view(input_).substr(magic.size(), nonce_size);
  sending_keys_ = keys_for(side_, their_nonce);
  receiving_keys_ = keys_for(side_ == Side::listener ? Side::caller : Side::listener, their_nonce);
  consumed_ = magic.size() + nonce_size;
  for (const std::string& message : std::exchange(held_back_, {})) write(message);
}

std::optional<std::string> Cipher::read(Algorithm algorithm) {
  const auto index = static_cast<std::size_t>(algorithm);
  const Box& box = boxes.at(index);
  if (!sending_keys_) read_greeting();
  if (!sending_keys_ || fault_) return std::nullopt;
  const std::string_view rest = std::string_view(input_).substr(consumed_);
  const std::uint64_t size =
      rest.size() >= header_size ? from_little_endian(rest.substr(0, header_size)) : box.tag_size;
  if (size < box.tag_size || size > (trusted() ? max_frame : max_first_frame)) {
    fault_ = size == wrong_secret_mark && !trusted() ? Fault::wrong_secret : Fault::garbage;
    return std::nullopt;
  }
  if (rest.size() < header_size + size) {
    input_.erase(0, std::exchange(consumed_, 0));
    return std::nullopt;
  }
  std::string message(size - box.tag_size, '\0');
  if (box.open(writable(message.data()), bytes(rest) + header_size, size,
               bytes(to_little_endian(received_, counter_size)), receiving_keys_.at(index).data()) != 0) {
    fault_ = trusted() ? Fault::garbage : Fault::wrong_secret;
    if (!trusted()) output_ += to_little_endian(wrong_secret_mark, header_size);
    return std::nullopt;
  }
  ++received_;
  consumed_ += header_size + size;
  return message;
}

}  // namespace supervise::supervisor
