#include "supervisor/base/config/text_file.h"

#include <fmt/format.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

#include "supervise/error.h"

namespace supervise::supervisor {
namespace {

/// The first two bytes are the byte-order mark.
std::string from_utf16(std::string_view bytes, const std::filesystem::path& file) try {
  const std::size_t high = bytes[0] == '\xFE' ? 0 : 1;
  std::u16string units;
  for (std::size_t i = 2; i + 1 < bytes.size(); i += 2) {
    units += static_cast<char16_t>(static_cast<unsigned char>(bytes[i + high]) << 8U |
                                   static_cast<unsigned char>(bytes[i + 1 - high]));
  }
  // std::filesystem has the standard library's only conversion from UTF-16 that is not deprecated.
  return std::filesystem::path(units).string();
} catch (const std::filesystem::filesystem_error&) {
  throw Error(fmt::format("cannot read {} as UTF-16", file.string()), "save it as UTF-8");
}

}  // namespace

std::string read_text_file(const std::filesystem::path& file, std::size_t max_bytes) {
  const auto unreadable = [&] {
    return Error(fmt::format("cannot read {}: {}", file.string(), std::generic_category().message(errno)),
                 "check the path, which is taken from the working directory");
  };
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> stream(std::fopen(file.c_str(), "rbe"), std::fclose);
  if (!stream) throw unreadable();
  std::string text;
  std::array<char, 16384> piece{};
  while (std::feof(stream.get()) == 0) {
    text.append(piece.data(), std::fread(piece.data(), 1, piece.size(), stream.get()));
    if (std::ferror(stream.get()) != 0) throw unreadable();
    if (text.size() > max_bytes) {
      throw Error(fmt::format("{} holds more than {} MiB", file.string(), max_bytes >> 20U), "is it the right file?");
    }
  }
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) return from_utf16(text, file);
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  return text;
}

}  // namespace supervise::supervisor
