#pragma once

#include <memory>
#include <optional>
#include <string_view>

namespace supervise::supervisor {

/// One of our own output streams, written by a thread of its own from a bounded queue. A slow reader slows the ranks
/// down, as it would without us. One that stops reading loses output, which is still in the ranks' logs.
class Outlet {
 public:
  explicit Outlet(int fd);
  Outlet(const Outlet&) = delete;
  Outlet& operator=(const Outlet&) = delete;
  /// Waits for the queue to empty, as long as someone is reading.
  ~Outlet();

  /// For rank output: waits for room, as long as someone is reading.
  void relay(std::string_view data);
  /// For our own messages: never waits, and begins on a new line.
  void say(std::string_view lines);

  [[nodiscard]] int fd() const;

 private:
  struct Queue;
  std::shared_ptr<Queue> queue_;  // Shared with the thread, which is left behind if it is stuck in a write.
};

class Console {
 public:
  /// Which of the ranks' streams are treated apart from the other, as by --tee.
  struct Captured {
    bool out = false;
    bool err = false;
  };

  explicit Console(Captured captured);

  /// Standard output and error are the same file, so one pipe for both keeps the order of what a rank writes.
  [[nodiscard]] bool merged() const { return !err_ && !captured_.out && !captured_.err; }
  [[nodiscard]] const Captured& captured() const { return captured_; }
  [[nodiscard]] Outlet& out() { return out_; }
  [[nodiscard]] Outlet& err() { return err_ ? *err_ : out_; }

 private:
  Captured captured_;
  std::optional<Outlet> err_;
  Outlet out_;
};

}  // namespace supervise::supervisor
