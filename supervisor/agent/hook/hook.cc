#include "supervisor/agent/hook/hook.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <boost/crc.hpp>
#include <cstdint>
#include <initializer_list>
#include <string_view>

#include "supervisor/agent/hook/package.h"
#include "supervisor/base/little_endian.h"
#include "supervisor/base/system.h"
#include "supervisor/protocol/observation.h"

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

Descriptor file_in_memory(const char* name) {
  return Descriptor(checked(::memfd_create(name, MFD_CLOEXEC), "create a file in memory"));
}

/// Not by getpid(), since /proc may be that of another namespace.
std::string path_of(const Descriptor& file) {
  return fmt::format("/proc/{}/fd/{}", std::filesystem::read_symlink("/proc/self").string(), file.get());
}

void put_first(std::string& list, const std::string& entry) { list = list.empty() ? entry : entry + ':' + list; }

}  // namespace

Hook::Hook()
    : archive_(file_in_memory("supervise-hook")),
      edit_(file_in_memory("supervise-edit")),
      package_(find_python_package()) {
  const std::string archive = zip({
#include "hook_files.inc"
  });
  checked(write_all(archive_.get(), archive) ? 0 : -1, "write a file in memory");
}

void Hook::add_to_path(Environment& variables) const {
  put_first(variables["PYTHONPATH"], path_of(archive_));
  // These are from a supervisor that has started this one.
  for (const char* name : {hook_variable, arguments_variable, "SUPERVISE_EDITED", "SUPERVISE_SETTINGS"})
    variables.erase(name);
}

void Hook::turn_on(Environment& variables, Mode mode, bool guard_path) {
  add_to_path(variables);
  variables[hook_variable] = fmt::format("{}:{}", mode == Mode::attach ? "attach" : "observe", package_.string());
  if (!guard_path || package_.empty()) return;
  // By its descriptor, since LD_PRELOAD cannot hold a path with a space in it.
  if (path_guard_.get() < 0)
    path_guard_ = Descriptor(::open((package_ / "libsupervise_path_guard.so").c_str(), O_RDONLY | O_CLOEXEC));
  if (path_guard_.get() < 0) return;
  std::string& preloaded = variables["LD_PRELOAD"];
  preloaded += (preloaded.empty() ? "" : ":") + path_of(path_guard_);
  variables["SUPERVISE_HOOK_PATH"] = path_of(archive_);
}

void Hook::offer_edit(Environment& variables, const std::vector<std::string>& from,
                      const std::vector<std::string>& to) const {
  std::string words = std::to_string(from.size()) + '\0';
  for (const auto* command : {&from, &to}) {
    for (const std::string& word : *command) words += word + '\0';
  }
  withdraw_edit();
  checked(write_all(edit_.get(), words) ? 0 : -1, "write a file in memory");
  variables[arguments_variable] = path_of(edit_);
}

void Hook::withdraw_edit() const {
  checked(::ftruncate(edit_.get(), 0), "empty a file in memory");
  ::lseek(edit_.get(), 0, SEEK_SET);
}

}  // namespace supervise::supervisor
