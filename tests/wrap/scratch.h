#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <functional>
#include <sstream>
#include <thread>

#include "policies/decision/decide.h"
#include "policies/decision/remedies.h"
#include "policies/knobs/spelling.h"
#include "supervise/error.h"
#include "supervisor/agent/wrap/wrapped_command.h"
#include "tests/temporary_folder.h"

namespace supervise::supervisor {

namespace fs = std::filesystem;

#define EXPECT_HAS(text, part) EXPECT_PRED_FORMAT2(testing::IsSubstring, part, std::string(text))
#define EXPECT_LACKS(text, part) EXPECT_PRED_FORMAT2(testing::IsNotSubstring, part, std::string(text))

/// The smallest whole zip file with this in it. That is the format which torch.save writes.
inline std::string zip_of(const std::string& content) {
  return "PK\3\4 " + content + " PK\5\6" + std::string(18, '\0');
}
inline const std::string zip = zip_of("tensors");

/// Runs each test in a new working directory, and plays the coordinator's part.
class Scratch : public testing::Test {
 protected:
  void SetUp() override { fs::current_path(root); }
  void TearDown() override { fs::current_path(home); }

  /// Each file is newer than the last, though the kernel's clock for files moves only every few milliseconds.
  void write(const fs::path& file, const std::string& text) {
    fs::create_directories(fs::absolute(file).parent_path());
    while (std::ofstream(file, std::ios::binary) << text << std::flush && fs::last_write_time(file) <= last_write)
      std::this_thread::sleep_for(std::chrono::microseconds(500));
    last_write = fs::last_write_time(file);
  }

  static std::string read(const fs::path& file) { return (std::ostringstream() << std::ifstream(file).rdbuf()).str(); }

  /// The message and hint of the Error that it throws.
  static std::string error_of(const std::function<void()>& body) {
    try {
      body();
    } catch (const Error& error) {
      return fmt::format("{} | {}", error.what(), error.hint());
    }
    return "no error";
  }

  std::string start(const std::string& command, const Options& options = {}) {
    wrapped.emplace(policies::split(command, ' '), options);
    request = {.attempt = 0,
               .ranks = options.ranks,
               .knobs = wrapped->knobs(),
               .run_dir = root / fmt::format("run{}", ++runs),
               .run_id = "run/1"};
    return restart();
  }

  /// The next attempt's command, with paths relative to the working directory.
  std::string restart() {
    ++request.attempt;
    const AttemptPlan plan = wrapped->plan(request);
    launch = {plan, wrapped->command_with(plan.settings, request.run_dir, request.attempt, {.nodes = request.nodes})};
    if (launch.unrecorded) request.saves.add(*launch.unrecorded);
    request.saves.begin_attempt(request.attempt, launch.baseline, launch.kept);
    std::string command = fmt::format("{}", fmt::join(launch.command, " "));
    const std::string prefix = root.string() + "/";
    while (command.find(prefix) != std::string::npos) command.erase(command.find(prefix), prefix.size());
    return command;
  }

  WrappedResult end_attempt() {
    WrappedResult result = wrapped->end_attempt(request, {});
    if (result.saves) request.saves.add(*result.saves);
    return result;
  }

  std::string remedy(Role role) {
    request.knobs = policies::step(request.knobs, role).value_or(request.knobs);
    return restart();
  }

  [[nodiscard]] std::string warnings() const { return fmt::format("{}", fmt::join(launch.warnings, "\n")); }

  fs::path home = fs::current_path();
  TemporaryFolder temporary;
  fs::path root = temporary.path();
  fs::file_time_type last_write = fs::file_time_type::min();
  int runs = 0;
  std::optional<WrappedCommand> wrapped;
  LaunchRequest request;
  Launch launch;
};

}  // namespace supervise::supervisor
