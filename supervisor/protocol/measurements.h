// What an agent measures of its pool, which is all the processes of one attempt on its node.
#pragma once

#include <algorithm>
#include <boost/describe/class.hpp>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "policies/diagnosis/evidence.h"

namespace supervise::supervisor {

/// Of the fullest GPU that the pool uses, in bytes. It includes what other processes hold there.
struct GpuUsage {
  std::uint64_t used = 0;
  std::uint64_t total = 0;

  [[nodiscard]] std::uint64_t free() const { return total - std::min(total, used); }
};
BOOST_DESCRIBE_STRUCT(GpuUsage, (), (used, total))

/// One look at all the processes of the pool. Sizes are in bytes.
struct PoolSample {
  std::uint64_t memory = 0;     ///< Snapshot slots included, and shared pages counted once.
  std::uint64_t transient = 0;  ///< How much more the processes held at their peaks.
  std::optional<std::uint64_t> limit;
  std::optional<std::int64_t> headroom;  ///< Negative while slots alone hold the pool above --memory-limit.
  std::uint64_t cpu_ticks = 0;           ///< Changes whenever a process works.
  bool debugged = false;                 ///< A debugger is attached to some process.
  std::optional<int> frozen_rank;        ///< A rank that is stopped, or stuck in the kernel.
  std::vector<std::uint64_t> by_rank;    ///< What each process that we started holds, with its descendants.
  std::optional<GpuUsage> gpu = {};
};
BOOST_DESCRIBE_STRUCT(PoolSample, (),
                      (memory, transient, limit, headroom, cpu_ticks, debugged, frozen_rank, by_rank, gpu))

/// The memory that snapshot slots take on one node, in bytes.
struct SlotUsage {
  std::uint64_t mapped = 0;    ///< Live ranks map these slots, so they show in those processes.
  std::uint64_t unmapped = 0;  ///< Only the agent holds these, so they show in no process.

  [[nodiscard]] std::uint64_t total() const { return mapped + unmapped; }
};
BOOST_DESCRIBE_STRUCT(SlotUsage, (), (mapped, unmapped))

/// What a Worker has last written to its heartbeat page.
struct RankPulse {
  policies::Heartbeat heartbeat;
  std::uint64_t beats = 0;
  std::optional<double> loss;
  std::optional<std::int64_t> total_steps;
  std::int64_t recorded_step = 0;
  // These are as in Pulse, and are read only once the pool is gone.
  std::string batch = {};
  std::int64_t samples = 0;
  std::int64_t first_bad_step = 0;
  std::string bad_batch = {};
};
BOOST_DESCRIBE_STRUCT(RankPulse, (),
                      (heartbeat, beats, loss, total_steps, recorded_step, batch, samples, first_bad_step, bad_batch))

/// The pool's signs of life.
struct Vitals {
  std::map<int, RankPulse> pulses;         ///< By rank, for those that link a Worker.
  std::vector<std::uint64_t> output;       ///< Bytes so far, for each process that we started.
  bool at_prompt = false;                  ///< The output ends in a debugger's prompt.
  std::map<int, RankPulse> observed = {};  ///< By rank, for the processes that the hook reports on.
};
BOOST_DESCRIBE_STRUCT(Vitals, (), (pulses, output, at_prompt, observed))

/// Of the run directory, in bytes.
struct DiskSpace {
  std::uint64_t free = 0;
  std::uint64_t checkpoints = 0;  ///< What ours take already.
};
BOOST_DESCRIBE_STRUCT(DiskSpace, (), (free, checkpoints))

/// What is done when memory runs short, from the mildest to the harshest. agent/memory/pressure.h chooses among them.
enum class Relief {
  drop_standbys,
  release_slots,
  snapshot_soon,  ///< Memory is climbing to its limit, so save while that is still possible.
  save_and_end,   ///< The next step is the last that fits.
  kill_pool,
};

}  // namespace supervise::supervisor
