#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "supervisor/coordinator/run_loop.h"

namespace supervise::supervisor {

/// Drives a RunLoop with a pool, a writer and a clock that are all turned by hand.
class FakeHost final : public Commands, public PoolCommands {
 public:
  /// Starts the run, and its first attempt.
  explicit FakeHost(Options given, History history = {});

  // What a test makes happen. Each then lets the host answer the loop's commands, except those to the writer.
  void pass(Duration time);
  void from(int rank, const FromRank& message);
  void from_all(const FromRank& message);
  /// Every rank's Worker joins, offers a micro-batch, and waits in restore().
  void join();
  /// Joins a run that has no checkpoint, and trains its first step.
  void begin_training();
  void reach(std::int64_t step);
  /// Answers the latest Take that the rank was sent.
  void take(int rank, std::optional<Problem> problem = {});
  /// All ranks reach the step of the latest Take, and take it.
  void take_all();
  void exits(int rank, policies::Ending ending);
  /// The writer finishes its current job.
  void writer_done(from_writer::Done done = {});
  void settle();

  template <typename Message>
  [[nodiscard]] std::vector<Message> sent(int rank) const {
    return only<Message>(sent_.contains(rank) ? sent_.at(rank) : std::vector<ToRank>{});
  }
  template <typename Kind>
  [[nodiscard]] std::vector<Kind> recorded() const {
    return only<Kind>(journal);
  }
  [[nodiscard]] to_rank::Take last_take(int rank = 0) const { return sent<to_rank::Take>(rank).back(); }

  Options options;
  std::vector<Event> journal;
  Live live;
  std::vector<PoolPlan> plans;
  std::vector<std::size_t> journal_size_at_start;  ///< For each plan.
  std::optional<WriterJob> job;
  int writers_killed = 0;
  std::string said;
  bool pool_alive = false;
  bool unkillable = false;
  std::optional<std::int64_t> headroom;
  std::optional<int> exit_code;
  std::optional<RunLoop> loop;

 private:
  template <typename Kind, typename Variant>
  static std::vector<Kind> only(const std::vector<Variant>& all) {
    std::vector<Kind> found;
    for (const Variant& one : all) {
      if (std::holds_alternative<Kind>(one)) found.push_back(std::get<Kind>(one));
    }
    return found;
  }

  [[nodiscard]] int ranks() const { return plans.back().seat.world; }
  void tick();

  [[nodiscard]] Time now() const override { return now_; }
  void say(Tone, const std::string& text) override { said += text + '\n'; }
  void record(const Event& event) override { journal.push_back(event); }
  void publish(const Live& published) override { live = published; }
  void exit(int code) override { exit_code = code; }
  void prepare(const LaunchRequest&) override;
  void start_pool(const PoolPlan& plan) override;
  void signal_pool(int) override {}
  void dump_stacks() override {}
  void end_pool(Duration, const std::optional<LaunchRequest>&) override;
  void recover_pool(std::int64_t, int processes, const LaunchRequest&) override;
  void sample_now() override;
  void send(int rank, const ToRank& message, const Files&) override { sent_[rank].push_back(message); }
  void vet(std::vector<Staged> candidates) override;
  void submit(const WriterJob& submitted, const Files&) override { job = submitted; }
  void kill_writer() override { ++writers_killed; }

  Time now_ = Time{} + std::chrono::hours(1);
  Vitals vitals_;
  std::map<int, std::vector<ToRank>> sent_;
  std::deque<std::function<void()>> answers_;
};

}  // namespace supervise::supervisor
