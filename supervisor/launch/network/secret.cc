#include "supervisor/launch/network/secret.h"

#include <fmt/format.h>

#include <span>

#include "checkpoint/io/file_system.h"
#include "policies/knobs/spelling.h"
#include "supervise/error.h"
#include "supervisor/base/system.h"

namespace supervise::supervisor {
namespace {

namespace fs = std::filesystem;

constexpr const char* variable = "SUPERVISE_SECRET";
constexpr const char* file_name = "secret";
constexpr std::size_t min_secret_size = 16;
constexpr std::size_t max_secret_size = 4096;

std::optional<std::string> secret_in_file(const fs::path& run_dir) {
  std::string secret(policies::trimmed(read_tail(run_dir / file_name, max_secret_size).value_or("")));
  return secret.size() >= min_secret_size ? std::optional(std::move(secret)) : std::nullopt;
}

}  // namespace

std::optional<std::string> secret_in_environment() {
  const auto given = environment(variable);
  if (!given) return std::nullopt;
  // One that came from a file or a Kubernetes Secret often ends in a line break.
  if (const auto secret = policies::trimmed(*given); secret.size() >= min_secret_size) return std::string(secret);
  throw Error(fmt::format("{} must have at least {} characters", variable, min_secret_size),
              "make one with `openssl rand -hex 16`");
}

std::string establish_secret(const fs::path& run_dir) {
  if (auto given = secret_in_environment()) return *given;
  if (auto stored = secret_in_file(run_dir)) return *stored;
  if (fs::exists(fs::symlink_status(run_dir / file_name))) {
    throw Error(fmt::format("{} cannot be the nodes' secret, which has at least {} characters",
                            (run_dir / file_name).string(), min_secret_size),
                fmt::format("move it, or set {}", variable));
  }
  const std::string secret = random_hex(64);
  checkpoint::FileSystem& disk = checkpoint::real_file_system();
  const fs::path draft = run_dir / fmt::format(".supervise-{}.partial", random_hex(8));
  const auto file = disk.open(draft, checkpoint::Access::create);
  file->write(0, std::as_bytes(std::span(secret)));
  file->sync();
  disk.rename(draft, run_dir / file_name);
  return secret;
}

std::string read_secret(const fs::path& run_dir) {
  if (auto given = secret_in_environment()) return *given;
  // NFS remembers that a name was absent. Opening the folder makes it ask the server again.
  for (const fs::path& folder : {run_dir.parent_path().parent_path(), run_dir.parent_path(), run_dir}) {
    std::error_code absent;
    const fs::directory_iterator opened(folder, absent);
  }
  if (auto stored = secret_in_file(run_dir)) return *stored;
  throw std::runtime_error(fmt::format("cannot read the run's secret, {}", (run_dir / file_name).string()));
}

}  // namespace supervise::supervisor
