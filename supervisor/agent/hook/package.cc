#include "supervisor/agent/hook/package.h"

#include "supervise/error.h"
#include "supervisor/agent/processes/spawn.h"

namespace supervise::supervisor {
namespace {

namespace fs = std::filesystem;

fs::path package_beside(const fs::path& program) {
  std::error_code absent;
  const fs::path prefix = fs::canonical(program, absent).parent_path().parent_path();
  // In a wheel, in a build tree, and in an installation. See python/CMakeLists.txt.
  for (const fs::path& folder : {prefix, prefix / "python/supervise", prefix / "lib/supervise/python/supervise"}) {
    if (!prefix.empty() && fs::exists(folder / "libsupervise_c.so.1", absent)) return folder;
  }
  return {};
}

}  // namespace

fs::path find_python_package() try {
  const fs::path own = package_beside("/proc/self/exe");
  return own.empty() ? package_beside(find_program("supervise")) : own;
} catch (const Error&) {
  return {};
}

}  // namespace supervise::supervisor
