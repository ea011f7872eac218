// Stacks as Python, its fault handler, notebooks and native code print them.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace supervise::policies {

struct Frame {
  std::string file;  ///< For native code, the module and offset.
  std::string line;  ///< Empty for native code.
  std::string function;
  std::string source = {};

  [[nodiscard]] bool native() const { return line.empty(); }
  /// As in "fit.py:83 in train_step".
  [[nodiscard]] std::string place() const;
};

/// The frames of one failure, outermost first. A chain of exceptions is one failure.
struct Stack {
  std::vector<Frame> frames;
  std::vector<Frame> main_thread;  ///< In a dump of all threads, the last one that did not crash.
  std::string extensions;          ///< The extension modules that the fault handler listed.
  bool chained = false;            ///< It has the frames of more than one exception.
  bool ignored = false;            ///< Python printed it and went on, as for an exception in a destructor.

  /// Whether it is the stack of a launcher or of NCCL's watchdog, which only report what happened elsewhere.
  [[nodiscard]] bool is_of_launcher_or_watchdog() const;
  /// Null if no frame shows a place.
  [[nodiscard]] const Frame* innermost() const;
  /// The innermost frame outside installed packages and shared libraries, or null.
  [[nodiscard]] const Frame* innermost_own() const;
};

/// Follows the stacks in one process's output.
class StackReader {
 public:
  /// Takes off what a logger put before the frames of this traceback, and so before its other lines too.
  [[nodiscard]] std::string_view without_margin(std::string_view line) const;
  /// True if the line is part of a stack, and so no message.
  bool read(std::string_view line);
  /// True from a Python frame until the first line that is not part of the traceback, which is the exception.
  [[nodiscard]] bool awaits_exception() const { return awaits_exception_; }
  /// Exceptions can have any name, so this also takes whatever looks like one at the end of a traceback.
  [[nodiscard]] bool is_exception(std::string_view line) const;
  [[nodiscard]] std::shared_ptr<const Stack> current() const { return stack_; }
  /// The stack of a failure that is reported now. Frames that are printed later are still added to it.
  std::shared_ptr<const Stack> claim();
  /// The program has moved on, so the next failure is another one.
  void close();

 private:
  bool read_header(std::string_view line);
  bool read_frame(std::string_view line);
  void begin();
  void add(Frame frame, bool innermost_first);

  std::shared_ptr<Stack> stack_ = std::make_shared<Stack>();
  std::string margin_;
  std::size_t cursor_ = 0;  ///< Where the next frame goes.
  bool chained_ = false;
  bool other_thread_ = false;
  bool awaits_exception_ = false;
};

/// True for a line such as "ValueError: bad shape".
bool is_exception(std::string_view line);
/// True if the line has a Python frame's file, line and function.
bool is_python_frame(std::string_view line);

}  // namespace supervise::policies
