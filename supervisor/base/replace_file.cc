#include "supervisor/base/replace_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <cstring>

#include "checkpoint/io/descriptor.h"
#include "supervise/error.h"
#include "supervisor/base/system.h"

namespace supervise::supervisor {

void replace_file(const std::filesystem::path& path, std::string_view text, mode_t mode) {
  const auto cannot = [&](std::string_view why) {
    return Error(fmt::format("cannot write {}: {}", path.string(), why), "name a file in a writable folder");
  };
  // Renaming would replace a device such as /dev/null.
  if (struct stat old{}; ::stat(path.c_str(), &old) == 0 && !S_ISREG(old.st_mode))
    throw cannot("it is not a regular file");
  const std::filesystem::path partial = path.parent_path() / fmt::format(".supervise-{}.partial", random_hex(8));
  Descriptor file(::open(partial.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (file && write_all(file.get(), text) && ::close(file.release()) == 0 &&
      ::rename(partial.c_str(), path.c_str()) == 0) {
    return;
  }
  const int error = errno;
  ::unlink(partial.c_str());
  throw cannot(std::strerror(error));
}

}  // namespace supervise::supervisor
