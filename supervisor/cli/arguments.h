#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "policies/diagnosis/evidence.h"
#include "supervise/options.h"
#include "supervisor/cli/help.h"

namespace supervise::cli {

struct Print {
  std::string text;
};

struct Supervise {
  std::vector<std::string> command;
  Options options;
  bool dry_run = false;
};

struct Drill {
  Supervise job;
};

struct Explain {
  std::string log;  ///< "-" is standard input.
  std::optional<policies::Ending> ending;
  std::vector<Signature> signatures;
  bool json = false;
};

struct Status {
  std::filesystem::path run_dir;
  bool json = false;
  bool watch = false;
};

struct List {
  std::filesystem::path run_dir;
  bool json = false;
};

struct Verify {
  std::filesystem::path run_dir;
};

struct Export {
  std::filesystem::path run_dir;
  std::filesystem::path out;
  std::optional<std::int64_t> step;
  std::string format;  ///< "pretrained" or "dcp" for a folder. Otherwise the extension of `out` decides.
  std::optional<std::uint64_t> max_part_bytes;
};

struct Report {
  std::filesystem::path run_dir;
  std::filesystem::path out;
};

struct Reset {
  std::filesystem::path run_dir;
};

using Request = std::variant<Help, Print, Supervise, Drill, Explain, Status, List, Verify, Export, Report, Reset>;

/// `words` leaves out the program's name. Throws Error.
Request parse_arguments(const std::vector<std::string>& words);

}  // namespace supervise::cli
