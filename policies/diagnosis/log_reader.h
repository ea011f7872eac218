#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "policies/diagnosis/batch_sizes.h"
#include "policies/diagnosis/evidence.h"
#include "policies/diagnosis/position.h"
#include "policies/diagnosis/signatures.h"
#include "policies/diagnosis/stack.h"
#include "policies/diagnosis/supervisor_log.h"
#include "policies/diagnosis/text/line_splitter.h"
#include "policies/diagnosis/text/prefix.h"

namespace supervise::policies {

/// Something that may be the cause of a failure.
struct Clue {
  Meaning meaning;
  std::string text;
  std::optional<int> rank = {};
  std::shared_ptr<const Stack> stack = {};  ///< May be null.
  Position position = {};
  bool warning = false;           ///< It was logged as a warning, so it counts only if it was the program's last word.
  std::string continuation = {};  ///< The lines that followed it, each after a newline, for a message may have several.
  int continuation_lines_left = 0;    ///< How many more lines may belong to it.
  std::optional<Ending> ending = {};  ///< Set if the clue is how a process ended, rather than a line of output.

  /// The text, shortened around the words that gave it its meaning.
  [[nodiscard]] std::string shortened(std::size_t width) const;
};

/// Collects the clues in a stream of output, in constant memory.
class LogReader {
 public:
  explicit LogReader(const Signatures& signatures) : signatures_(signatures) {}

  void feed(std::string_view bytes);
  /// Reads the last line, even if nothing ended it.
  void flush();

  /// Oldest first.
  [[nodiscard]] const std::vector<Clue>& clues() const { return clues_; }
  [[nodiscard]] const Position& position() const { return position_.now(); }
  [[nodiscard]] const BatchSizes& batch_sizes() const { return batch_sizes_; }
  /// What a supervisor whose own messages are in the log gave as the reason for the run's end.
  [[nodiscard]] std::optional<Diagnosis> supervisor_diagnosis() const {
    return supervisor_log_.diagnosis(position().progress);
  }
  /// The last few kilobytes, without prefixes.
  [[nodiscard]] std::string_view recent() const;
  [[nodiscard]] const std::string& last_line() const { return last_line_; }
  /// The stack that was printed last, whether or not any message went with it. May be null.
  [[nodiscard]] std::shared_ptr<const Stack> last_stack() const { return last_stack_; }

 private:
  void read_line(std::string_view raw);
  void read(Line line);
  void read_wrapped_frame(const Line& line);
  void remember(std::string_view text);
  void extend_messages(const Line& line, bool is_part_of_stack);
  void close_stacks();
  StackReader& stack_of(const Line& line);
  void add(const Meaning& meaning, const Line& line);
  void merge_with_terminate_line(Clue& what);
  void keep(Clue clue);

  const Signatures& signatures_;
  LineSplitter splitter_;
  std::map<int, StackReader> stacks_;  ///< By rank, since ranks' lines interleave.
  std::shared_ptr<const Stack> last_stack_;
  std::vector<Clue> clues_;
  PositionReader position_;
  SupervisorLogReader supervisor_log_;
  BatchSizes batch_sizes_;
  std::string frame_start_;  ///< Of a frame that a terminal has broken into several lines.
  std::optional<int> frame_rank_;
  std::string recent_;
  std::string last_line_;
};

}  // namespace supervise::policies
