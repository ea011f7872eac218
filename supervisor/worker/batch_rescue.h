#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "supervisor/worker/link.h"

namespace supervise::supervisor {

/// Whether an exception's message says that an allocator has refused a request, which leaves the process as it was.
bool is_refused_allocation(std::string_view message);

/// Writes the name of the batch under way to the pulse, where it outlives the rank.
class BatchNames {
 public:
  explicit BatchNames(Pulse& pulse) : pulse_(pulse) {}

  /// As Worker::describe_batch().
  void describe(std::span<const std::int64_t> samples, std::string_view shapes, std::int64_t count);
  [[nodiscard]] std::string current() const { return pulse_.batch.data(); }
  /// Forgets what has been described since the last step.
  void clear();
  /// The update is done. All its samples are kept until the next one is, since its loss may be read late.
  void end_step();
  /// The loss of the last step that has ended is the first of a series that is not finite.
  void on_first_bad_loss(std::int64_t step);

 private:
  struct Update {
    std::vector<std::int64_t> samples;
    std::string shapes;
  };

  Pulse& pulse_;
  Update update_;
  Update last_;
};

/// Decides how to begin a batch. After a rescue, the next runs whole. But if several in a row have needed one, trying
/// each whole first would waste much of the time, so the split is kept for a stretch. That doubles whenever the whole
/// batch after it fails again.
class SplitBackoff {
 public:
  Split next();
  void on_rescued(const Split& split);

 private:
  Split split_;
  int streak_ = 0;
  std::int64_t whole_since_ = 0;  ///< Batches that were begun whole since the last rescue.
  std::int64_t left_ = 0;
};

}  // namespace supervise::supervisor
