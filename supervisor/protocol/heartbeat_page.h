#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <limits>
#include <memory>

#include "checkpoint/io/descriptor.h"
#include "supervise/diagnosis.h"
#include "supervisor/protocol/measurements.h"

namespace supervise::supervisor {

/// Where a rank stands. It lives in shared memory, so a step costs no system call and the last values outlive the
/// rank. The layout is part of the protocol: add fields at the end.
struct Pulse {
  std::atomic<std::uint64_t> beats{0};  ///< Rises with every step, and every other sign of life.
  std::atomic<std::int64_t> step{0};
  std::atomic<std::int64_t> epoch{-1};
  std::atomic<double> loss{std::numeric_limits<double>::quiet_NaN()};
  std::atomic<Phase> phase{Phase::startup};
  std::atomic<std::int64_t> total_steps{0};    ///< 0 if the trainer has not said.
  std::atomic<std::int64_t> recorded_step{0};  ///< Of the newest step record that is complete.

  using Text = std::array<char, 1024>;          ///< It ends with a zero.
  Text batch{};                                 ///< What the rank is working on.
  std::atomic<std::int64_t> samples{0};         ///< How many that is, or 0 if unknown.
  std::atomic<std::int64_t> first_bad_step{0};  ///< Since which the loss has not been finite, or 0.
  Text bad_batch{};                             ///< That step's.

  void beat() { beats.store(beats.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed); }
};

class HeartbeatPage {
 public:
  /// The rank's side: creates the page.
  HeartbeatPage();
  /// The supervisor's side. Throws std::system_error unless the file is a page that cannot shrink.
  explicit HeartbeatPage(std::shared_ptr<const Descriptor> file);
  HeartbeatPage(const HeartbeatPage&) = delete;
  HeartbeatPage& operator=(const HeartbeatPage&) = delete;
  ~HeartbeatPage();

  [[nodiscard]] Pulse& pulse() const { return *pulse_; }
  /// A crashing rank may have written anything over its page, so this gives only sound values.
  [[nodiscard]] RankPulse read() const;
  /// The same, with the batches. The rank must be gone.
  [[nodiscard]] RankPulse read_last() const;
  [[nodiscard]] const std::shared_ptr<const Descriptor>& file() const { return file_; }

 private:
  std::shared_ptr<const Descriptor> file_;
  Pulse* pulse_ = nullptr;
};

}  // namespace supervise::supervisor
