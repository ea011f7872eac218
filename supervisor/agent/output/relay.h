#pragma once

#include <cstdint>
#include <filesystem>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "checkpoint/io/descriptor.h"
#include "supervisor/agent/output/console.h"
#include "supervisor/agent/output/rank_log.h"
#include "supervisor/agent/output/routing.h"
#include "supervisor/base/system.h"

namespace supervise::supervisor {

/// Carries one attempt's output to the console and the ranks' logs, on a thread of its own, and keeps the tails for
/// diagnosis. Where we write to a terminal, so do the ranks, and their progress bars and colours work as usual.
class Relay {
 public:
  static constexpr std::size_t tail_size = std::size_t{256} << 10;

  /// For a rank to write to. `err` is empty if both streams go to the same place.
  struct RankEnds {
    Descriptor out;
    Descriptor err;

    [[nodiscard]] int stderr_fd() const { return (err ? err : out).get(); }
  };

  /// A rank's pipes or terminals. They can be opened before its attempt begins.
  struct RankStreams {
    RankEnds ends;
    RankEnds sources;  ///< For the relay to read.
  };
  /// With `line_buffered`, standard output is a terminal in any case. The C library writes each line to a terminal at
  /// once, but holds back what it writes to a pipe, and a kill loses that.
  static RankStreams open_streams(Console& console, bool line_buffered = false);

  /// There are `routes` for each rank that will be added.
  Relay(Console& console, std::filesystem::path folder, int first_rank, std::vector<RankRoutes> routes);
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;
  ~Relay() { finish(); }

  /// Ranks are added in order, before start().
  RankEnds add_rank(bool line_buffered) { return add_rank(open_streams(console_, line_buffered)); }
  RankEnds add_rank(RankStreams streams);
  void start();
  /// Passes on what has been written so far. It does not wait for the streams to close: a stray process may hold them.
  void finish();

  void follow_terminal_size() const;

  [[nodiscard]] std::string tail(int rank) const;
  /// Bytes so far, for each rank.
  [[nodiscard]] std::vector<std::uint64_t> written() const;
  /// Whether rank 0's output ends in a debugger's prompt.
  [[nodiscard]] bool at_prompt() const;

 private:
  struct Stream {
    Descriptor source;
    Outlet* outlet = nullptr;
    std::size_t rank = 0;
    std::string partial;  ///< An unfinished line waits a moment, so that ranks do not cut into each other's lines.
    Time partial_since;
    bool mid_line = false;  ///< The line's beginning has been passed on.
    Route route;
    Descriptor copy;  ///< The route's file.
    LinePrefixer prefixer;
  };

  struct Seen {
    std::string tail;
    std::uint64_t bytes = 0;
  };

  void add_stream(Outlet& outlet, Descriptor source, const Route& route);
  void watch(const Descriptor& source, std::uint64_t key) const;
  void run();
  [[nodiscard]] Duration hold_for(const Stream& stream) const;
  bool read(Stream& stream);
  void pass_on(Stream& stream, std::size_t count);

  Console& console_;
  std::filesystem::path folder_;
  int first_rank_;  ///< Of this node, for the names of the logs.
  std::vector<RankRoutes> routes_;
  Descriptor finishing_;
  Descriptor poller_;
  std::vector<Stream> streams_;
  std::vector<RankLog> logs_;
  mutable std::mutex mutex_;
  std::vector<Seen> seen_;
  std::thread thread_;
};

}  // namespace supervise::supervisor
