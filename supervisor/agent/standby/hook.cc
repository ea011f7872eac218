#include "supervisor/agent/standby/hook.h"

#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <boost/crc.hpp>
#include <cstdint>
#include <initializer_list>
#include <string_view>

#include "supervisor/base/little_endian.h"
#include "supervisor/base/system.h"

namespace supervise::supervisor {
namespace {

struct SourceFile {
  std::string_view name;
  std::string_view text;
};

template <std::size_t Bytes>
std::string fields(std::initializer_list<std::size_t> numbers) {
  std::string bytes;
  for (const std::size_t number : numbers) bytes += to_little_endian(number, Bytes);
  return bytes;
}

/// Builds an uncompressed zip archive, which Python can import from.
std::string zip(std::initializer_list<SourceFile> files) {
  constexpr std::size_t version = 10;
  constexpr std::size_t new_year_1980 = 0x21;
  std::string contents;
  std::string directory;
  for (const auto& [name, text] : files) {
    boost::crc_32_type crc;
    crc.process_bytes(text.data(), text.size());
    const std::string header = fields<2>({version, 0, 0, 0, new_year_1980}) +
                               fields<4>({crc.checksum(), text.size(), text.size()}) + fields<2>({name.size(), 0});
    directory += "PK\1\2" + fields<2>({version}) + header + fields<2>({0, 0, 0}) + fields<4>({0, contents.size()}) +
                 std::string(name);
    contents += "PK\3\4" + header + std::string(name) + std::string(text);
  }
  return contents + directory + "PK\5\6" + fields<2>({0, 0, files.size(), files.size()}) +
         fields<4>({directory.size(), contents.size()}) + fields<2>({0});
}

}  // namespace

Hook::Hook() : archive_(checked(::memfd_create("supervise-hook", MFD_CLOEXEC), "create a file in memory")) {
  const std::string archive = zip({
#include "hook_files.inc"
  });
  checked(write_all(archive_.get(), archive) ? 0 : -1, "write a file in memory");
}

Spawn Hook::added_to(Spawn how, Role role, const HookLink& link, const std::string& own_package) const {
  std::string& path = how.environment["PYTHONPATH"];
  path = fmt::format("/proc/self/fd/{}{}{}", archive_.get(), path.empty() ? "" : ":", path);
  const int socket = link.child_end();
  how.environment["SUPERVISE_STANDBY"] =
      fmt::format("{} {} {} {}", role == Role::rank ? "rank" : "standby", socket, ::getpid(), own_package);
  how.inherited.insert(how.inherited.end(), {archive_.get(), socket});
  return how;
}

}  // namespace supervise::supervisor
