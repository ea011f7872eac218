// An ObjectStore that runs rclone for each call. Objects pass through pipes, so that we hash exactly the bytes that are
// sent, and can go on reading a file that retention has deleted.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <re2/re2.h>

#include <sstream>

#include "supervisor/agent/processes/orphan_killer.h"
#include "supervisor/base/system.h"
#include "supervisor/launch/mirror/object_store.h"
#include "supervisor/launch/mirror/piped_command.h"

namespace supervise::supervisor::mirror {
namespace {

/// rclone's exit code for a folder or a bucket that does not exist.
constexpr int directory_not_found = 3;

std::filesystem::path find_rclone() try { return find_program("rclone"); } catch (const CannotRun&) {
  throw Error("rclone is not on PATH, and any mirror but a folder needs it",
              "install it, as with `conda install -c conda-forge rclone` or `apt install rclone`");
}

/// Any of rclone's flags can be set by a variable. Ours are only defaults, so the user's own come first.
Environment rclone_environment(Location::Kind kind) {
  Environment variables = own_environment();
  // These would hide objects from us, mix other text into them, or print credentials.
  static const RE2 harmful(
      "RCLONE_(DRY_RUN|INTERACTIVE|PROGRESS|VERBOSE|QUIET|DUMP.*|LOG_.*|USE_JSON_LOG|SYSLOG|RC|(IN|EX)CLUDE.*|FILTER.*|"
      "FILES_FROM.*|(MIN|MAX)_(AGE|SIZE)|MAX_DEPTH|HEAD|TAIL|OFFSET|COUNT|DISCARD)");
  std::erase_if(variables, [](const auto& variable) { return RE2::FullMatch(variable.first, harmful); });
  variables.insert({{"RCLONE_ASK_PASSWORD", "false"},
                    {"RCLONE_RETRIES", "1"},
                    {"RCLONE_LOW_LEVEL_RETRIES", "3"},
                    {"RCLONE_CONTIMEOUT", "10s"},
                    {"RCLONE_TIMEOUT", "60s"},
                    {"RCLONE_S3_NO_CHECK_BUCKET", "true"},
                    {"RCLONE_GCS_NO_CHECK_BUCKET", "true"}});
  const auto pass_on = [&](const char* from, const char* to) {
    if (const auto value = environment(from)) variables.emplace(to, *value);
  };
  if (kind == Location::Kind::s3) {
    pass_on("AWS_ENDPOINT_URL_S3", "RCLONE_S3_ENDPOINT");
    pass_on("AWS_ENDPOINT_URL", "RCLONE_S3_ENDPOINT");
    pass_on("AWS_REGION", "RCLONE_S3_REGION");
    pass_on("AWS_DEFAULT_REGION", "RCLONE_S3_REGION");
    variables.emplace("RCLONE_S3_ENV_AUTH", "true");
    variables.emplace("RCLONE_S3_PROVIDER", variables.contains("RCLONE_S3_ENDPOINT") ? "Other" : "AWS");
  } else if (kind == Location::Kind::gcs) {
    variables.emplace("RCLONE_GCS_ENV_AUTH", "true");
    // A bucket with uniform access refuses an upload that carries an access list.
    variables.emplace("RCLONE_GCS_BUCKET_POLICY_ONLY", "true");
  }
  return variables;
}

/// rclone's last line sums up what went wrong.
std::string last_complaint(std::string errors) {
  static const RE2 time_and_level(R"(^[\d/]+ [\d:]+ ([A-Z]+ ?: )?)");
  while (errors.ends_with('\n')) errors.pop_back();
  errors.erase(0, errors.rfind('\n') + 1);
  RE2::Replace(&errors, time_and_level, "");
  return errors;
}

class RcloneStore final : public ObjectStore {
 public:
  RcloneStore(Location location, const std::string& marker, OnProgress on_progress)
      : ObjectStore(std::move(on_progress)),
        location_(std::move(location)),
        command_{.program = find_rclone(), .environment = rclone_environment(location_.kind)} {
    command_.environment[marker_variable] = marker;
  }

  void create() override {
    if (exists(location_.path)) return;
    // In a bucket any path exists, so there this means that the bucket does not.
    const std::size_t slash = location_.path.rfind('/');
    if (slash == std::string::npos || !exists(location_.path.substr(0, std::max<std::size_t>(slash, 1))))
      throw Error("there is no such bucket or folder", "check the name, or make it: supervise makes no bucket");
    require(run({"mkdir", root()}));
  }

  Listing list() override {
    std::string text;
    require(run({"lsf", "--files-only", "--format", "sp", "--separator", " ", root()}, nothing,
                [&](auto bytes) { text.append(reinterpret_cast<const char*>(bytes.data()), bytes.size()); }));
    static const RE2 size_and_name(R"((\d+) (.+))");
    Listing listing;
    std::istringstream lines(text);
    std::uint64_t size = 0;
    for (std::string line, name; std::getline(lines, line);) {
      if (RE2::FullMatch(line, size_and_name, &size, &name)) listing[name] = size;
    }
    return listing;
  }

  void put(const std::string& name, std::uint64_t size, const Producer& next) override {
    require(run({"rcat", "--size", std::to_string(size), root() + name}, next));
  }

  void get(const std::string& name, const Consumer& take) override {
    require(run({"cat", root() + name}, nothing, take));
  }

  void remove(const std::vector<std::string>& names) override {
    const std::string lines = fmt::format("{}\n", fmt::join(names, "\n"));
    auto unsent = std::as_bytes(std::span(lines));
    require(
        run({"delete", "--files-from-raw", "-", "--no-traverse", root()}, [&] { return std::exchange(unsent, {}); }));
  }

 private:
  static std::span<const std::byte> nothing() { return {}; }
  static void discard(std::span<const std::byte> /*bytes*/) {}

  /// Without the slash, rclone first asks whether it is an object, which keys that are limited to the folder may not
  /// do.
  [[nodiscard]] std::string folder(const std::string& path) const {
    return location_.remote + path + (path.empty() || path.ends_with('/') ? "" : "/");
  }
  [[nodiscard]] std::string root() const { return folder(location_.path); }

  [[nodiscard]] bool exists(const std::string& path) const {
    const CommandResult result = run({"lsf", folder(path)});
    if (result.ending.shell_code() == directory_not_found) return false;
    require(result);
    return true;
  }

  [[nodiscard]] CommandResult run(std::vector<std::string> arguments, const Producer& input = nothing,
                                  const Consumer& output = discard) const {
    Spawn command = command_;
    command.arguments = std::move(arguments);
    command.arguments.insert(command.arguments.begin(), "rclone");
    return run_piped(std::move(command), input, output, on_progress());
  }

  void require(const CommandResult& result) const {
    constexpr std::size_t max_complaint = 600;
    if (result.ending.ok()) return on_progress()();
    const std::string complaint = last_complaint(location_.mask(result.errors)).substr(0, max_complaint);
    if (result.ending.signal != 0 || complaint.empty())
      throw Error(fmt::format("rclone ended with exit code {}", result.ending.shell_code()));
    throw Error("rclone: " + complaint);
  }

  const Location location_;
  Spawn command_;
};

}  // namespace

std::shared_ptr<ObjectStore> open_rclone_store(const Location& location, const std::string& marker,
                                               OnProgress on_progress) {
  return std::make_shared<RcloneStore>(location, marker, std::move(on_progress));
}

}  // namespace supervise::supervisor::mirror
