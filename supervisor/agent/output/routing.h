// torchrun's log flags: which of a rank's streams reach the console, with what prefix, and which go to --log-dir.
// Whatever they say, the run directory and the diagnosis get all of the output.
#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "supervise/options.h"
#include "supervisor/protocol/orders.h"

namespace supervise::supervisor {

/// The values are the bits of --tee and --redirects.
enum class StandardStream { out = 1, err = 2 };

/// What becomes of one stream of one rank.
struct Route {
  bool shown = true;
  std::string prefix;          ///< For each line that is shown.
  std::filesystem::path file;  ///< If empty, there is no copy under --log-dir.
};

struct RankRoutes {
  Route out;
  Route err;
  std::filesystem::path error_file;  ///< Where --log-dir wants a copy of the rank's TORCHELASTIC_ERROR_FILE.
};

/// Puts a prefix before each line of a stream that comes in pieces. A progress bar that redraws its line keeps it.
class LinePrefixer {
 public:
  [[nodiscard]] std::string operator()(std::string_view prefix, std::string_view piece);

 private:
  char previous_ = '\n';
};

class Routing {
 public:
  /// Throws Error, naming the flag. It touches no file.
  explicit Routing(const Options& options);

  /// Whether any rank's stream goes elsewhere than straight to the console.
  [[nodiscard]] bool captures(StandardStream stream) const;

  /// The routes of this node's ranks in an attempt. It makes their folders, so it may block. If it cannot, the routes
  /// have no files, and `problem` says why.
  struct Plan {
    std::vector<RankRoutes> ranks;
    std::string problem;
  };
  [[nodiscard]] Plan plan(const order::Start& start);

 private:
  /// The value of --tee or --redirects.
  class Choice {
   public:
    Choice() = default;
    Choice(const char* flag, const std::string& text);

    [[nodiscard]] bool has(int local_rank, StandardStream stream) const;
    [[nodiscard]] bool has_any(StandardStream stream) const;

   private:
    int for_all_ = 0;
    std::map<int, int> by_local_rank_;
  };

  [[nodiscard]] std::filesystem::path make_folder(const order::Start& start, int local_rank);

  const Options& options_;
  Choice redirects_;
  Choice tee_;
  std::set<int> shown_ranks_;  ///< Empty for all.
  std::filesystem::path log_dir_;
  std::filesystem::path own_folder_;  ///< In `log_dir_`. As with torchrun, each start of each node has a new one.
};

/// Makes --log-dir, so that a bad one is refused before the run begins. Throws Error.
void make_log_dir(const Logs& logs);

}  // namespace supervise::supervisor
