#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace supervise::supervisor {

/// Exactly `size` bytes: the number is padded with zeros, or loses its high bytes.
inline std::string to_little_endian(std::uint64_t number, std::size_t size) {
  std::string bytes(size, '\0');
  for (std::size_t i = 0; i < size; ++i, number >>= 8U) bytes[i] = static_cast<char>(number);
  return bytes;
}

/// Of at most eight bytes.
inline std::uint64_t from_little_endian(std::string_view bytes) {
  std::uint64_t number = 0;
  for (auto i = bytes.size(); i-- > 0;) number = number << 8U | static_cast<unsigned char>(bytes[i]);
  return number;
}

}  // namespace supervise::supervisor
