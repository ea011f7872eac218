#pragma once

#include <functional>
#include <map>
#include <set>
#include <vector>

#include "supervisor/launch/network/messages.h"

namespace supervise::supervisor {

/// Puts one node at the Leader's service: orders become commands to the node, and its events become reports. Node 0
/// has one too, so that all nodes take the same path. Slots cannot travel, so it holds them and reports handles.
class Agent final : public PoolEvents {
 public:
  /// Vitals are reported no more often than `vitals_period`, except ahead of a rank's exit.
  Agent(PoolCommands& node, std::string run_dir, Duration vitals_period, std::function<void(Report)> report);

  void obey(const Order& order);

  /// Whether a pool is starting, alive or ending.
  [[nodiscard]] bool has_pool() const { return pool_ != PoolState::none; }
  [[nodiscard]] bool has_workers() const { return hellos_ > 0; }
  [[nodiscard]] bool has_signalled_pool() const { return signalled_pool_; }

 private:
  enum class PoolState { none, starting, started };

  void on_prepared(const Launch& launch) override;
  void on_pool_started() override;
  void on_pool_ended(Remains remains) override;
  void on_vetted(std::optional<checkpoint::SnapshotId> good) override { report_(report::Vetted{good.has_value()}); }
  void on_error(const Error& error, int exit_code) override;
  void on_rank_exit(int rank, policies::Ending ending) override;
  void on_hello(const from_rank::Hello& hello, const Reply& reply) override;
  void on_message(int rank, const FromRank& message, const Files& files) override;
  void on_worker_left(int rank) override { report_(report::Left{rank}); }
  void on_sample(const PoolSample& sample) override { report_(report::Sampled{sample}); }
  void on_memory_limit() override { report_(report::OverLimit{}); }
  void on_writer(const FromWriter& message) override { report_(report::Wrote{job_, encode(message)}); }
  void on_writer_died(const std::string& how) override { report_(report::WriterDied{job_, how}); }
  void on_tick(const Vitals& vitals) override;
  void on_stop_signal(int signal) override { report_(report::Signalled{signal}); }
  void on_resumed() override { report_(report::Resumed{}); }
  [[nodiscard]] SlotUsage slot_usage() const override { return slot_usage_; }

  void answer_hello(const order::Reply& order);
  void report_vitals();
  [[nodiscard]] Files slots(const std::vector<SlotHandle>& handles) const;

  PoolCommands& node_;
  std::string run_dir_;
  Duration vitals_period_;
  std::function<void(Report)> report_;

  PoolState pool_ = PoolState::none;
  std::vector<Order> deferred_;  ///< Those that came for a pool that was still starting.
  bool signalled_pool_ = false;
  std::set<int> failed_ranks_;
  std::optional<Vitals> unreported_;
  Time last_vitals_;
  std::int64_t hellos_ = 0;
  std::map<std::int64_t, Reply> replies_;
  SlotHandle last_slot_ = 0;
  std::map<SlotHandle, Files::value_type> slots_;
  SlotUsage slot_usage_;
  std::int64_t job_ = 0;
};

}  // namespace supervise::supervisor
