// The end of an attempt's output, fit to be shared. Only the supervisor knows the secrets in the run's command and
// environment, so it prepares this as the run goes, and a report never quotes a raw log.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "supervisor/base/redactor.h"

namespace supervise::supervisor {

struct LogTail {
  int version = 1;
  int rank = 0;  ///< Whose log it is.
  std::vector<std::string> lines;

  void fields(auto& field) {
    field("version", version);
    field("rank", rank);
    field("lines", lines);
  }
};

enum class Output { growing, complete };

/// Takes it from rank 0's log if `rank` has printed nothing. Errors lose the tail and nothing else.
void save_log_tail(const std::filesystem::path& attempt_folder, int rank, Output output, const Redactor& redactor);

std::optional<LogTail> read_log_tail(const std::filesystem::path& attempt_folder);

}  // namespace supervise::supervisor
