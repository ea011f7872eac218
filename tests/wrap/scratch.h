#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <functional>
#include <sstream>

#include "policies/decision/decide.h"
#include "policies/decision/remedies.h"
#include "policies/knobs/spelling.h"
#include "supervise/error.h"
#include "supervisor/wrap/wrapped_command.h"
#include "tests/temporary_folder.h"

namespace supervise::supervisor {

namespace fs = std::filesystem;

#define EXPECT_HAS(text, part) EXPECT_PRED_FORMAT2(testing::IsSubstring, part, std::string(text))
#define EXPECT_LACKS(text, part) EXPECT_PRED_FORMAT2(testing::IsNotSubstring, part, std::string(text))

/// The smallest whole zip file, which is what torch.save writes.
inline const std::string zip = std::string("PK\3\4 tensors PK\5\6") + std::string(18, '\0');

/// Runs each test in a new working directory, and plays the run loop's part.
class Scratch : public testing::Test {
 protected:
  void SetUp() override { fs::current_path(root); }
  void TearDown() override { fs::current_path(home); }

  /// Each file is a second newer than the last.
  void write(const fs::path& file, const std::string& text) {
    fs::create_directories(fs::absolute(file).parent_path());
    std::ofstream(file, std::ios::binary) << text;
    fs::last_write_time(file, fs::file_time_type::clock::now() + std::chrono::seconds(++writes));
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
    launch = wrapped->prepare(request);
    std::string command = fmt::format("{}", fmt::join(launch.command, " "));
    const std::string prefix = root.string() + "/";
    while (command.find(prefix) != std::string::npos) command.erase(command.find(prefix), prefix.size());
    return command;
  }

  std::string remedy(Role role) {
    request.knobs = policies::step(request.knobs, role).value_or(request.knobs);
    return restart();
  }

  [[nodiscard]] std::string warnings() const { return fmt::format("{}", fmt::join(launch.warnings, "\n")); }

  fs::path home = fs::current_path();
  TemporaryFolder temporary;
  fs::path root = temporary.path();
  int writes = 0;
  int runs = 0;
  std::optional<WrappedCommand> wrapped;
  LaunchRequest request;
  Launch launch;
};

}  // namespace supervise::supervisor
