// The rank's half of the protocol in supervisor/protocol/worker_messages.h.
#include <stdio_ext.h>

#include <array>
#include <atomic>
#include <condition_variable>
#include <cstdio>
#include <limits>
#include <mutex>

#include "checkpoint/store/store.h"
#include "supervisor/base/exit_codes.h"
#include "supervisor/base/numbers.h"
#include "supervisor/run_dir/journal.h"
#include "supervisor/worker/failure_snapshots.h"
#include "supervisor/worker/link.h"
#include "supervisor/worker/mailbox.h"
#include "supervisor/worker/overlap.h"
#include "supervisor/worker/rank_slots.h"
#include "supervisor/worker/remote_slots.h"

namespace supervise::supervisor {
namespace {

constexpr std::int64_t never = std::numeric_limits<std::int64_t>::max();
constexpr std::chrono::minutes max_halt{2};
constexpr std::chrono::seconds max_gpu_wait{2};

std::int64_t read_halt() {
  const auto file = environment(halt_variable);
  return parse_integer<std::int64_t>(file ? read_tail(*file).value_or("") : "").value_or(never);
}

/// Our output is a pipe to the supervisor, so printf would hold lines back, and a kill would lose them.
void flush_output_by_line() {
  if (::__fbufsize(stdout) == 1) return;  // glibc reports that for a stream that the program has made unbuffered.
  // Without a new buffer, glibc does not apply the mode in full to a stream that has been written to.
  static std::array<char, BUFSIZ> buffer;
  std::fflush(stdout);
  std::setvbuf(stdout, buffer.data(), _IOLBF, buffer.size());
}

class SupervisedLink final : public Link {
 public:
  SupervisedLink(WorkerState& worker, const std::string& address, const WorkerOptions& options)
      : worker_(worker),
        recorder_(worker,
                  [this](int index, const checkpoint::Slot& slot) {
                    mailbox_.send(from_rank::RecordSlot{index}, {duplicate(slot.fd())});
                  }),
        failure_snapshots_(worker, recorder_, slots_, filling_),
        mailbox_(address, [this](const ToRank& message, const Files& files) { return handle_at_once(message, files); }),
        overlap_(worker.place.ranks,
                 [this](const from_rank::Taken& taken, const checkpoint::Slot* slot) { deliver(taken, slot); }) {
    flush_output_by_line();
    mailbox_.send(
        from_rank::Hello{.version = protocol_version,
                         .token = environment(token_variable).value_or(""),
                         .rank = worker.place.rank,
                         .ranks = worker.place.ranks,
                         .stage = options.stage,
                         .capabilities = {capability::overlap, capability::failure_snapshot, capability::remote_slots},
                         .attached = options.attached,
                         .snapshots_on_request = options.snapshots_on_request},
        {worker.page.file()});
    welcome_ = wait_for<to_rank::Welcome>();
    worker.run_dir = welcome_.run_dir;
    worker.stage = welcome_.stage;
    worker.first_step = welcome_.first_step;
    worker.superseded = welcome_.superseded;
    worker.rules = welcome_.rules.value_or(BatchRules{.may_retry = false});
    records_ = welcome_.rules && !options.snapshots_on_request;
    const std::filesystem::path& own_run_dir = options.run_dir;
    std::error_code absent;
    if (worker.place.rank == 0 && !own_run_dir.empty() && std::filesystem::exists(own_run_dir / journal_name, absent) &&
        !std::filesystem::equivalent(own_run_dir, welcome_.run_dir, absent)) {
      write_all(STDERR_FILENO,
                "supervise: warning: the run in " + own_run_dir.string() + " is not resumed; name it with --run-dir\n");
    }
  }

  ~SupervisedLink() override {
    // In this order, no thread is left to use another's part.
    overlap_.wait_until_reported();
    mailbox_.close();
    failure_snapshots_.cancel_until(never);
  }

  std::optional<std::int64_t> declare(const Knob& knob) override {
    if (welcome_.rules || knob.role <= Role::open_files) mailbox_.send(from_rank::Declare{knob});
    const auto adapted = welcome_.adapted.find(knob.name);
    return adapted == welcome_.adapted.end() ? knob.value : adapted->second;
  }

  std::int64_t restore() override {
    mailbox_.send(from_rank::Ready{});
    for (;;) {
      const ReceivedMessage received = mailbox_.next();
      if (const auto* order = std::get_if<to_rank::Load>(&received.message)) load(*order, received.files);
      if (const auto* begin = std::get_if<to_rank::Begin>(&received.message)) {
        halt_ = read_halt();
        overlap_.core_use().restart();
        return worker_.pulse().step = begin->step;
      }
    }
  }

  void stepped(const std::function<bool()>& sound) override {
    overlap_.on_step();
    // Optimizers create their state in the first update, so only now is its size known.
    if (payload_bytes_ == 0) capture();
    if (records_) recorder_.on_step();
    if (worker_.step() == halt_) await_kill();
    if (worker_.step() < due_) return;
    std::optional<to_rank::Take> order;
    {
      const std::scoped_lock lock(mutex_);
      if (scheduled_ && worker_.step() >= scheduled_->snapshot.step) order = withdraw();
    }
    if (!order) return;
    if (order->snapshot.step != worker_.step() || !sound()) return miss(*order);
    take(*order);
    if (order->then_stop || order->then_retune) verdict_due_ = *order;
  }

  void fence() override {
    overlap_.fence();
    recorder_.on_fence();
  }

  void before_evaluation() override {
    // Nothing has changed since restore(), or since the snapshot to stop on.
    await_verdict();
    if (payload_bytes_ != 0 && !stopped_) want({});
  }

  void report(const from_rank::Metric& metric) override { mailbox_.send(metric); }
  void diverged(const std::string& evidence) override { mailbox_.send(from_rank::Diverged{evidence}); }
  void inexact(const std::string& reason) override { mailbox_.send(from_rank::Inexact{reason}); }
  void changed_results(const std::string& reason) override { mailbox_.send(from_rank::ChangedResults{reason}); }
  void detach(const from_rank::Detach& detach) override { mailbox_.send(detach); }

  void rescued(const from_rank::Rescued& rescue) override { mailbox_.send(rescue); }
  void can_skip() override { mailbox_.send(from_rank::Can{capability::skip}); }
  void follows_ranks() override { mailbox_.send(from_rank::Can{capability::follow_ranks}); }
  void reorders_sums() override { mailbox_.send(from_rank::Can{capability::reorder_sums}); }
  void on_sharded() override { mailbox_.send(from_rank::Can{capability::shards}); }

  void count_collectives_with(std::function<std::vector<CollectiveCount>()>&& count) override {
    const std::scoped_lock lock(mutex_);
    count_collectives_ = std::move(count);
  }

  std::optional<std::int64_t> adapted_now(const std::string& knob) override {
    if (verdict_due_ && verdict_due_->then_retune) await_verdict();
    const auto adapted = welcome_.adapted.find(knob);
    return adapted == welcome_.adapted.end() ? std::nullopt : adapted->second;
  }

  void save_after_failure() override try {
    if (!records_ || payload_bytes_ == 0 || stopped_ || std::exchange(has_left_, true)) return;
    recorder_.close();
    // The GPU may still be busy with the last step.
    for (const Time end = Clock::now() + max_gpu_wait; recorder_.is_coming(worker_.step()) && Clock::now() < end;)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    overlap_.wait_until_reported();
    mailbox_.send(from_rank::Leaving{});
    wait_for<to_rank::Farewell>();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the supervisor has no more use for this Worker.
  }

  [[nodiscard]] bool restarts() const override { return restarts_; }

  bool stopping() override {
    if (!std::exchange(can_stop_, true)) mailbox_.send(from_rank::Can{capability::stop});
    await_verdict();
    return stopped_;
  }

  int finish() override {
    if (worker_.superseded) return exit_code::finished;
    // A program that never saw stopping() turn true has done all its work, even if a stop was under way.
    if (stopped_) {
      wait_for<to_rank::Saved>();
      return exit_code::stopped;
    }
    if (payload_bytes_ == 0) capture();
    for (std::int64_t sequence = want({.last = true});;) {
      const ToRank message = mailbox_.next().message;
      if (std::holds_alternative<to_rank::Saved>(message)) return exit_code::finished;
      if (cancels(message, sequence)) sequence = want({.last = true});
    }
  }

 private:
  static bool cancels(const ToRank& message, std::int64_t sequence) {
    const auto* cancel = std::get_if<to_rank::Cancel>(&message);
    return cancel != nullptr && cancel->sequence == sequence;
  }

  /// This cannot deadlock a collective: a peer either reaches the same step, or is past it and has cancelled.
  void await_verdict() {
    while (verdict_due_) {
      const ToRank message = mailbox_.next().message;
      const auto* stop = std::get_if<to_rank::Stop>(&message);
      const auto* retune = std::get_if<to_rank::Retune>(&message);
      stopped_ = stop != nullptr;
      restarts_ = stopped_ && stop->restarts;
      if (retune != nullptr) welcome_.adapted = retune->adapted;
      if (stopped_ || retune != nullptr || cancels(message, verdict_due_->snapshot.id.sequence)) verdict_due_.reset();
    }
  }

  template <typename Message>
  Message wait_for() {
    for (;;) {
      if (const ReceivedMessage received = mailbox_.next(); std::holds_alternative<Message>(received.message)) {
        return std::get<Message>(received.message);
      }
    }
  }

  /// On the mailbox's thread: what must not wait until the training thread next looks.
  bool handle_at_once(const ToRank& message, const Files& files) {
    const std::scoped_lock lock(mutex_);
    return std::visit(
        Overloaded{[&](const to_rank::MapSlot& order) {
                     slots_.prepare(order.slot, payload_bytes_, cuda_device_);
                     recorder_.set_has_slots(true);
                     return true;
                   },
                   [&](const to_rank::Release&) {
                     slots_.release();
                     recorder_.set_has_slots(false);
                     return true;
                   },
                   [&](const to_rank::Take& order) {
                     awaited_ = order.wanted || order.then_stop || order.then_retune ? order.snapshot.id.sequence : 0;
                     if (!order.wanted) schedule(order);
                     return !order.wanted;
                   },
                   [&](const to_rank::TakeAtFailure& order) {
                     after_failure_.add(
                         [=, this] { failure_snapshots_.take(order, files, welcome_.run_dir, mailbox_); });
                     return true;
                   },
                   [&](const to_rank::CountCollectives&) {
                     after_failure_.add([this, count = count_collectives_] { report_collectives(count); });
                     return true;
                   },
                   [&](const to_rank::Cancel& cancel) {
                     failure_snapshots_.cancel_until(cancel.sequence);
                     if (scheduled_ && scheduled_->snapshot.id.sequence == cancel.sequence) withdraw();
                     return cancel.sequence != awaited_;
                   },
                   [](const auto&) { return false; }},
        message);
  }

  void report_collectives(const std::function<std::vector<CollectiveCount>()>& count) const {
    from_rank::Collectives report;
    try {
      for (const auto& [group, begun, last] : count ? count() : std::vector<CollectiveCount>()) {
        report.begun[group] = begun;
        report.last[group] = last;
      }
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the heartbeats and stacks must then do.
    }
    mailbox_.send(report);
  }

  void schedule(const to_rank::Take& order) {
    scheduled_ = order;
    // The training thread raises the step and then reads due_. We do the opposite, so one of us sees the other.
    due_ = order.snapshot.step;
    if (worker_.step() >= order.snapshot.step) miss(*withdraw());
    on_scheduled_.notify_one();
  }

  /// In a drill, save this step and wait for the kill, so that a fast job cannot finish first.
  void await_kill() {
    want({.durable = true});
    std::unique_lock lock(mutex_);
    for (const Time end = Clock::now() + max_halt; Clock::now() < end && !(scheduled_ && scheduled_->then_stop);) {
      worker_.pulse().beat();
      on_scheduled_.wait_for(lock, std::chrono::milliseconds(50));
    }
  }

  std::optional<to_rank::Take> withdraw() {
    due_ = never;
    return std::exchange(scheduled_, std::nullopt);
  }

  void miss(const to_rank::Take& order) {
    mailbox_.send(from_rank::Taken{.sequence = order.snapshot.id.sequence, .problem = Problem{Trouble::too_late}});
  }

  void load(const to_rank::Load& order, const Files& slots) {
    from_rank::Loaded loaded;
    try {
      const auto snapshot = slots.empty() && order.remote.empty()
                                ? checkpoint::Store(welcome_.run_dir).open_for_one_rank(order.snapshot)
                                : open_snapshot_in_memory(order, slots);
      checkpoint::load(*snapshot, worker_.place, worker_.tracked);
      loaded.step = snapshot->info().step;
    } catch (const checkpoint::Damaged&) {
      loaded.problem = current_problem();
    } catch (const checkpoint::RanksDisagree&) {
      loaded.problem = current_problem();
    } catch (const checkpoint::Unsupported&) {
      loaded.problem = current_problem();
    } catch (const StateMismatch&) {
      loaded.problem = current_problem();
    } catch (const std::system_error&) {
      loaded.problem = current_problem();
    }
    mailbox_.send(loaded);
  }

  checkpoint::Capture capture() {
    checkpoint::Capture payload(worker_.place, worker_.tracked);
    if (payload.sharded() && !std::exchange(worker_.sharded, true)) on_sharded();
    if (payload.slot_bytes() > payload_bytes_) {
      {
        const std::scoped_lock lock(mutex_);
        payload_bytes_ = payload.slot_bytes();
        cuda_device_ = payload.cuda_device();
      }
      mailbox_.send(from_rank::Measured{payload.slot_bytes(), payload.resizable()});
    }
    return payload;
  }

  /// Asks for a snapshot of this step and takes it. Returns its sequence, or 0 if none was needed.
  std::int64_t want(from_rank::Want request) {
    const SavePhase saving(worker_.pulse());
    overlap_.wait_until_reported();
    request.step = worker_.step();
    mailbox_.send(request);
    for (;;) {
      const ToRank message = mailbox_.next().message;
      if (std::holds_alternative<to_rank::Skip>(message)) return 0;
      if (const auto* order = std::get_if<to_rank::Take>(&message)) {
        take(*order);
        return order->snapshot.id.sequence;
      }
    }
  }

  void take(const to_rank::Take& order) {
    const SavePhase saving(worker_.pulse());
    overlap_.wait_until_reported();
    const Time start = Clock::now();
    checkpoint::Capture payload = capture();
    from_rank::Taken taken{.sequence = order.snapshot.id.sequence};
    try {
      const std::scoped_lock lock(filling_);
      if (order.slot) {
        // Allocating a slot is no part of what the next snapshots will cost.
        const Duration blocked = Clock::now() - start;
        mailbox_.send(from_rank::Copying{*order.slot});
        auto slot = slots_.get(*order.slot, payload.slot_bytes(), payload.cuda_device());
        return overlap_.fill(std::move(slot), std::move(payload), order, blocked);
      }
      checkpoint::Store(welcome_.run_dir).write_rank_payload(payload, order.snapshot, [&](auto, auto) {
        worker_.pulse().beat();
      });
    } catch (const checkpoint::NotFinite&) {
      taken.problem = current_problem();
    } catch (const std::system_error&) {
      taken.problem = current_problem();
      if (order.slot) taken.problem->trouble = Trouble::no_slot;
    }
    taken.blocked = Clock::now() - start;
    mailbox_.send(taken);
  }

  void deliver(from_rank::Taken taken, const checkpoint::Slot* slot) const {
    Files filled;
    try {
      if (slot != nullptr) filled.push_back(duplicate(slot->fd()));
    } catch (const std::system_error& error) {
      taken.problem = {Trouble::no_slot, error.what()};
    }
    mailbox_.send(taken, filled);
  }

  WorkerState& worker_;
  to_rank::Welcome welcome_;
  RankSlots slots_;
  std::mutex filling_;
  StepRecorder recorder_;
  FailureSnapshots failure_snapshots_;
  std::optional<to_rank::Take> verdict_due_;  ///< A snapshot to stop or retune on, which this rank has taken.
  bool records_ = false;
  bool can_stop_ = false;
  bool stopped_ = false;
  bool restarts_ = false;
  bool has_left_ = false;
  std::int64_t halt_ = never;

  std::mutex mutex_;
  std::uint64_t payload_bytes_ = 0;  ///< Only the training thread changes these two.
  std::optional<int> cuda_device_;
  std::optional<to_rank::Take> scheduled_;
  std::condition_variable on_scheduled_;
  std::atomic<std::int64_t> due_{never};  ///< The step of scheduled_, which is all that step() reads.
  std::int64_t awaited_ = 0;              ///< The training thread may wait for this snapshot to be cancelled.
  std::function<std::vector<CollectiveCount>()> count_collectives_;

  // Last, since their threads use what is above them.
  Mailbox mailbox_;
  Overlap overlap_;
  SerialWork after_failure_;
};

}  // namespace

std::unique_ptr<Link> link_to_supervisor(WorkerState& worker, const std::string& address,
                                         const WorkerOptions& options) {
  return std::make_unique<SupervisedLink>(worker, address, options);
}

}  // namespace supervise::supervisor
