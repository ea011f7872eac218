#pragma once

#include <atomic>
#include <mutex>

#include "supervisor/worker/mailbox.h"
#include "supervisor/worker/rank_slots.h"
#include "supervisor/worker/step_recorder.h"

namespace supervise::supervisor {

/// Carries out TakeAtFailure. It runs beside the training thread, which may be stuck in a collective or on its way out.
class FailureSnapshots {
 public:
  /// `filling` is held by whichever thread fills a slot or writes a payload to the disk.
  FailureSnapshots(const WorkerState& worker, const StepRecorder& recorder, RankSlots& slots, std::mutex& filling)
      : worker_(worker), recorder_(recorder), slots_(slots), filling_(filling) {}

  /// Sends the answer itself. `records` are those of the rank that the order names, if it names one.
  void take(const to_rank::TakeAtFailure& order, const Files& records, const std::filesystem::path& run_dir,
            const Mailbox& mailbox);
  /// Any thread may call it. It ends the wait for a step that this rank has yet to finish.
  void cancel_until(std::int64_t sequence) { cancelled_ = sequence; }

 private:
  const WorkerState& worker_;
  const StepRecorder& recorder_;
  RankSlots& slots_;
  std::mutex& filling_;
  std::atomic<std::int64_t> cancelled_{0};
};

}  // namespace supervise::supervisor
