#include "supervise/worker.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <exception>
#include <set>
#include <stdexcept>
#include <thread>
#include <utility>

#include "supervisor/base/numbers.h"
#include "supervisor/base/system.h"
#include "supervisor/worker/batch_rescue.h"
#include "supervisor/worker/core_use.h"
#include "supervisor/worker/crash_stack.h"
#include "supervisor/worker/link.h"
#include "supervisor/worker/tracking_gaps.h"

namespace supervise {
namespace {

// Mixed precision overflows now and then and skips those updates, so a few bad losses are no divergence.
constexpr int bad_losses_to_diverge = 20;
constexpr std::size_t max_name_bytes = 200;
constexpr std::size_t max_reason_bytes = 500;
constexpr const char* micro_batch_name = "micro_batch";

std::atomic<pid_t> process_with_worker{0};

int from_environment(const char* name, int otherwise) {
  const auto text = supervisor::environment(name);
  if (!text) return otherwise;
  if (const auto value = supervisor::parse_integer<int>(*text)) return *value;
  throw Error(fmt::format("{} is '{}', which is not a number", name, *text), fmt::format("unset {}", name));
}

checkpoint::Place find_place(const WorkerOptions& options) {
  checkpoint::Place place{options.rank ? *options.rank : from_environment("RANK", 0),
                          options.ranks ? *options.ranks : from_environment("WORLD_SIZE", 1)};
  if (place.rank < 0 || place.rank >= place.ranks) {
    throw Error(fmt::format("there is no rank {} among {}", place.rank, place.ranks), "check RANK and WORLD_SIZE");
  }
  place.local_ranks = supervisor::local_ranks(place.ranks);
  return place;
}

void check_name(std::string_view call, std::string_view name) {
  if (name.empty() || name.size() > max_name_bytes) {
    throw std::invalid_argument(fmt::format("Worker::{}: a name must have 1 to {} bytes", call, max_name_bytes));
  }
}

std::string checked_reason(std::string_view call, std::string_view reason) {
  if (reason.empty()) throw std::invalid_argument(fmt::format("Worker::{}: the reason is empty", call));
  return std::string(reason.substr(0, max_reason_bytes));
}

void set_caveat(Knob& knob, std::string_view reason) {
  knob.changes_results = !reason.empty();
  knob.caveat = reason.substr(0, max_reason_bytes);
}

/// Python's Worker tracks the global generators by itself.
bool tracks_nothing(const supervisor::WorkerState& shared) {
  return std::ranges::all_of(shared.tracked, [](const auto& tracked) { return tracked.name == "rng"; });
}

void warn(std::string_view text) {
  supervisor::write_all(STDERR_FILENO, fmt::format("supervise: warning: {}\n", text));
}

/// An exception that nothing catches ends the process with no destructor run.
class SaveOnTerminate {
 public:
  explicit SaveOnTerminate(Worker& worker) {
    current = &worker;
    thread = std::this_thread::get_id();
    static const std::terminate_handler before = std::set_terminate([] {
      if (Worker* const live = current.exchange(nullptr); live != nullptr && thread == std::this_thread::get_id())
        live->save_after_failure();
      before();
    });
  }
  SaveOnTerminate(const SaveOnTerminate&) = delete;
  SaveOnTerminate& operator=(const SaveOnTerminate&) = delete;
  ~SaveOnTerminate() { current = nullptr; }

 private:
  static inline std::atomic<Worker*> current{nullptr};
  static inline std::thread::id thread;
};

class OnlyWorker {
 public:
  OnlyWorker() {
    if (process_with_worker.exchange(::getpid()) == ::getpid()) {
      throw std::logic_error("this process already has a Worker");
    }
  }
  OnlyWorker(const OnlyWorker&) = delete;
  OnlyWorker& operator=(const OnlyWorker&) = delete;
  ~OnlyWorker() { process_with_worker = 0; }
};

}  // namespace

class Worker::Impl {
 public:
  enum class Usage { setting_up, training, evaluating, finished };

  explicit Impl(const WorkerOptions& options) : shared{.place = find_place(options)} {
    supervisor::print_stack_on_crash();
    const auto address = supervisor::environment(supervisor::socket_variable);
    link =
        address ? supervisor::link_to_supervisor(shared, *address, options) : supervisor::link_to_disk(shared, options);
  }

  void expect(Usage wanted, const char* call) const {
    if (usage == wanted) return;
    const char* when = usage == Usage::finished      ? "after finish()"
                       : wanted == Usage::setting_up ? "after restore()"
                       : usage == Usage::evaluating  ? "inside evaluate()"
                                                     : "before restore()";
    throw std::logic_error(fmt::format("Worker::{}() cannot be called {}", call, when));
  }

  std::optional<std::int64_t> declare(const char* call, Knob knob) {
    expect(Usage::setting_up, call);
    const auto same_name = std::ranges::find(knobs_, knob.name, &Knob::name);
    // Sizes may differ, as those of two Samplers do: the first is the knob, and its adapted value bounds the others.
    if (same_name != knobs_.end() && (knob.role == Role::cap ? *same_name != knob : same_name->role != knob.role)) {
      throw std::logic_error(fmt::format("Worker::{}(): '{}' was already declared differently", call, knob.name));
    }
    if (same_name == knobs_.end()) {
      knobs_.push_back(knob);
    } else {
      if (!same_name->changes_results) set_caveat(*same_name, knob.caveat);
      knob.changes_results = same_name->changes_results;
      knob.caveat = same_name->caveat;
      knob.in_place = same_name->in_place &= knob.in_place;
    }
    return offer(std::move(knob));
  }

  void describe_knob(std::string_view name, std::string_view changes_results, std::string_view label) {
    const auto knob = std::ranges::find(knobs_, name, &Knob::name);
    if (knob == knobs_.end())
      throw std::invalid_argument(fmt::format("Worker::describe_knob(): there is no knob '{}'", name));
    set_caveat(*knob, changes_results);
    if (!label.empty()) knob->label = label.substr(0, max_name_bytes);
    offer(*knob);
  }

  void describe_cap(std::string_view name, std::int64_t first) {
    const auto knob = std::ranges::find(knobs_, name, &Knob::name);
    if (knob == knobs_.end() || knob->role != Role::cap || first < knob->floor)
      throw std::invalid_argument(
          fmt::format("Worker::describe_cap(): there is no cap '{}' that can be {}", name, first));
    knob->first = first;
    offer(*knob);
  }

  bool declare_switch(const char* name, Role role) {
    const Knob knob{.name = name, .role = role, .value = 0, .floor = 0, .changes_results = role == Role::local_eval};
    return declare(name, knob).value_or(0) != 0;
  }

  /// The program has seen the micro-batch, and may rely on it for the rest of the attempt.
  void pin_micro_batch() {
    const auto knob = std::ranges::find(knobs_, Role::batch, &Knob::role);
    if (knob != knobs_.end() && std::exchange(knob->in_place, false)) offer(*knob);
  }

  std::optional<std::int64_t> micro_batch_now() { return link->adapted_now(name_in_stage(micro_batch_name)); }

  void offer_to_skip() {
    if (!std::exchange(offered_to_skip_, true)) link->can_skip();
  }

  bool may_retry(std::string_view message, std::int64_t samples, std::optional<std::string_view> changes_results) {
    if (!supervisor::is_refused_allocation(message)) return false;
    refusal_ = message.substr(0, std::min(message.find('\n'), max_reason_bytes));
    refused_batch_ = batch_names.current();
    const Knob* const knob = size_knob();
    const std::int64_t floor =
        std::max(knob != nullptr ? knob->floor : 1, usage == Usage::evaluating ? 1 : shared.rules.floor);
    // The passes of a sharded model communicate, so all ranks must make equally many.
    return shared.rules.may_retry && !shared.sharded && (samples == 0 || samples >= floor) &&
           (!shared.rules.keep_recipe || caveat_of_retry(samples > 0, changes_results).empty());
  }

  void rescued(const Split& split, supervisor::Duration lost, std::optional<std::string_view> changes_results) {
    backoff().on_rescued(split);
    const std::string caveat = caveat_of_retry(split.pieces > 1, changes_results);
    link->rescued({shared.step(), shared.place.rank, usage == Usage::evaluating ? Phase::eval : Phase::train,
                   split.pieces, split.recomputed, lost, refused_batch_, refusal_,
                   caveat.empty() ? "" : "a batch was done again for lack of memory, and " + caveat});
  }

  supervisor::SplitBackoff& backoff() { return usage == Usage::evaluating ? eval_backoff_ : train_backoff_; }

  /// Declares a knob that remedies can only lower. If the user now asks for less than the adapted value, that wins.
  std::int64_t declare_size(Knob knob, const SizeOptions& options) {
    knob.floor = options.floor;
    set_caveat(knob, options.changes_results);
    knob.label = options.label.substr(0, max_name_bytes);
    if (*knob.value < knob.floor || knob.floor < (knob.role == Role::loader_workers ? 0 : 1)) {
      throw std::invalid_argument(
          fmt::format("Worker::{}(): {} with a floor of {} is out of range", knob.name, *knob.value, knob.floor));
    }
    return std::clamp(declare(knob.name.c_str(), knob).value_or(*knob.value), knob.floor, *knob.value);
  }

  /// Notes that a smaller batch would change the results. Batch knobs are usually declared before the model is tracked,
  /// so they are offered again with this caveat.
  void couples_samples(const std::string& reason) {
    if (!coupling_.empty() || reason.empty()) return;
    coupling_ = reason;
    for (const Knob& knob : knobs_) {
      if (knob.role == Role::batch) offer(knob);
    }
  }

  void ask_for_coupling() {
    for (const checkpoint::Tracked& each : shared.tracked) {
      if (coupling_.empty() && each.state.hints.couples_samples) couples_samples(each.state.hints.couples_samples());
    }
  }

  void inexact(const std::optional<std::string>& reason) {
    if (reason && !shared.superseded && inexact_reasons_.insert(*reason).second) link->inexact(*reason);
  }

  std::int64_t restore() {
    expect(Usage::setting_up, "restore");
    ask_for_coupling();
    gaps_.emplace(shared.tracked, derived);
    inexact(gaps_->data_position());
    restored_step = link->restore();
    return restored_step - shared.first_step;
  }

  /// With neither a loss nor a way to read one, the loss counts as finite.
  void step(std::optional<double> loss, std::function<double()> read_loss = {}) {
    expect(Usage::training, "step");
    if (shared.superseded) {
      throw Error("this stage cannot train on: it had finished, and a later one has begun",
                  "to train it for longer, start a new run with --fresh or another --run-dir");
    }
    read_deferred_loss();
    supervisor::Pulse& pulse = shared.pulse();
    pulse.phase.store(Phase::train, std::memory_order_relaxed);
    ++pulse.step;
    pulse.beat();
    batch_names.end_step();
    is_updating.store(false, std::memory_order_relaxed);
    deferred_loss_ = std::move(read_loss);
    if (!deferred_loss_) record_loss(loss);
    inexact(gaps_->scheduler());
    // Layers may be unfrozen later, but walking the model in every step would slow a small one down.
    if (std::has_single_bit(++steps_taken_)) ask_for_coupling();
    link->stepped([this] { return loss_is_finite(); });
    // All tracked state is saved once in the first step, to measure it.
    if (steps_taken_ == 1 && has_sampler && !has_saved_sampler && !derived.data)
      inexact(supervisor::untracked_data_position);
  }

  bool loss_is_finite() {
    read_deferred_loss();
    return bad_losses_ == 0;
  }

  void read_deferred_loss() {
    if (deferred_loss_) record_loss(std::exchange(deferred_loss_, nullptr)());
  }

 private:
  std::optional<std::int64_t> offer(Knob knob) {
    // Another rank may already be in the next stage, and the supervisor would then count this knob as that stage's.
    if (shared.superseded && usage != Usage::setting_up) return knob.value;
    if (knob.role == Role::batch && !knob.changes_results) set_caveat(knob, coupling_);
    // What one stage needed may change the results of the next, so each has knobs of its own.
    if (shared.stage > 0 && knob.label.empty()) knob.label = knob.name;
    knob.name = name_in_stage(knob.name);
    return link->declare(knob);
  }

  [[nodiscard]] std::string name_in_stage(const std::string& knob) const {
    return shared.stage > 0 ? fmt::format("{}@{}", knob, shared.stage) : knob;
  }

  /// That of the batches of the present phase, if there is one.
  [[nodiscard]] const Knob* size_knob() const {
    const auto knob =
        std::ranges::find(knobs_, usage == Usage::evaluating ? Role::eval_batch : Role::batch, &Knob::role);
    return knob == knobs_.end() ? nullptr : &*knob;
  }

  [[nodiscard]] std::string caveat_of_retry(bool in_pieces, std::optional<std::string_view> given) const {
    const Knob* const knob = size_knob();
    if (given && !given->empty()) return std::string(given->substr(0, max_reason_bytes));
    if (!in_pieces) return "";
    if (!given && knob != nullptr && knob->changes_results) return knob->caveat;
    return usage == Usage::evaluating ? "" : coupling_;
  }

  void record_loss(std::optional<double> loss) {
    if (loss) shared.pulse().loss.store(*loss, std::memory_order_relaxed);
    bad_losses_ = !loss || std::isfinite(*loss) ? 0 : bad_losses_ + 1;
    if (bad_losses_ == 0) shared.pulse().first_bad_step.store(0, std::memory_order_relaxed);
    if (bad_losses_ == 1) batch_names.on_first_bad_loss(shared.step());
    if (bad_losses_ == bad_losses_to_diverge) {
      link->diverged(fmt::format("the loss has not been finite since step {}", shared.step() - bad_losses_ + 1));
    }
  }

  OnlyWorker only_;
  std::vector<Knob> knobs_;
  std::string coupling_;  ///< Why the samples of a micro-batch depend on each other, if they do.
  std::set<std::string> inexact_reasons_;
  std::optional<supervisor::TrackingGaps> gaps_;
  std::function<double()> deferred_loss_;
  std::int64_t bad_losses_ = 0;
  std::uint64_t steps_taken_ = 0;  ///< Counts only this Worker's steps, not the restored ones.
  bool offered_to_skip_ = false;
  supervisor::SplitBackoff train_backoff_;
  supervisor::SplitBackoff eval_backoff_;
  std::string refusal_;  ///< These two are of the last allocation that was refused.
  std::string refused_batch_;

 public:
  DerivedFromStep derived;
  std::optional<checkpoint::Place> data_place;
  supervisor::WorkerState shared;
  std::unique_ptr<supervisor::Link> link;
  supervisor::BatchNames batch_names{shared.pulse()};
  std::optional<SaveOnTerminate> save_on_terminate;
  Usage usage = Usage::setting_up;
  std::int64_t restored_step = 0;
  bool has_sampler = false;
  bool has_saved_sampler = false;
  /// An update has begun since the last step, so the state is not one to resume from. fence() may be on any thread.
  std::atomic<bool> is_updating{false};
};

Worker::Worker(const WorkerOptions& options) : impl_(std::make_unique<Impl>(options)) {}

Worker::~Worker() {
  // A forked child has neither the link's thread nor its slots, so it leaks them rather than destroy them.
  if (process_with_worker != ::getpid()) [[maybe_unused]]
    const Impl* parents = impl_.release();
  else
    save_after_failure();
}

int Worker::rank() const { return impl_->shared.place.rank; }
int Worker::ranks() const { return impl_->shared.place.ranks; }
bool Worker::superseded() const { return impl_->shared.superseded; }

std::optional<std::int64_t> Worker::cap(std::string_view name, const CapOptions& options) {
  check_name("cap()", name);
  if (options.floor < 1 || (options.first < options.floor && options.first != -1)) {
    throw std::invalid_argument(fmt::format("Worker::cap(): '{}' needs first >= floor >= 1", name));
  }
  return impl_->declare("cap", {.name = std::string(name),
                                .role = Role::cap,
                                .first = options.first == -1 ? std::nullopt : std::optional(options.first),
                                .floor = options.floor,
                                .changes_results = options.changes_results});
}

bool Worker::local_eval() { return impl_->declare_switch("local_eval", Role::local_eval); }

bool Worker::gradient_checkpointing() {
  return impl_->declare_switch("gradient_checkpointing", Role::gradient_checkpointing);
}

bool Worker::eval_offload() { return impl_->declare_switch("eval_offload", Role::eval_offload); }

std::int64_t Worker::micro_batch(std::int64_t wanted, std::int64_t floor) {
  return micro_batch(wanted, SizeOptions{.floor = floor});
}

std::int64_t Worker::micro_batch(std::int64_t wanted, const SizeOptions& options) {
  return impl_->declare_size(
      {.name = micro_batch_name, .role = Role::batch, .value = wanted, .keeps_global_batch = true}, options);
}

std::int64_t Worker::join_sampler(std::int64_t wanted, const SizeOptions& options) {
  impl_->has_sampler = true;
  impl_->offer_to_skip();
  return impl_->declare_size(
      {.name = micro_batch_name, .role = Role::batch, .value = wanted, .keeps_global_batch = true, .in_place = true},
      options);
}

void Worker::on_sampler_saved() { impl_->has_saved_sampler = true; }

std::int64_t Worker::micro_batch_now(std::int64_t wanted, std::int64_t floor) {
  return std::clamp(impl_->micro_batch_now().value_or(wanted), floor, wanted);
}

void Worker::pin_micro_batch() { impl_->pin_micro_batch(); }

std::int64_t Worker::eval_batch(std::int64_t wanted, std::int64_t floor) {
  return eval_batch(wanted, SizeOptions{.floor = floor});
}

std::int64_t Worker::eval_batch(std::int64_t wanted, const SizeOptions& options) {
  return impl_->declare_size({.name = "eval_batch", .role = Role::eval_batch, .value = wanted}, options);
}

std::int64_t Worker::loader_workers(std::int64_t wanted) { return loader_workers(wanted, {}); }

std::int64_t Worker::loader_workers(std::int64_t wanted, std::string_view label) {
  return impl_->declare_size({.name = "loader_workers", .role = Role::loader_workers, .value = wanted},
                             {.floor = 0, .label = std::string(label)});
}

void Worker::couples_samples(std::string_view reason) {
  impl_->couples_samples(checked_reason("couples_samples()", reason));
}

void Worker::describe_knob(std::string_view name, std::string_view changes_results, std::string_view label) {
  impl_->describe_knob(name, changes_results, label);
}

void Worker::describe_cap(std::string_view name, std::int64_t first) { impl_->describe_cap(name, first); }

void Worker::inexact(std::string_view reason) { impl_->inexact(checked_reason("inexact()", reason)); }

void Worker::changed_results(std::string_view reason) {
  impl_->link->changed_results(checked_reason("changed_results()", reason));
}

const std::filesystem::path& Worker::run_dir() const { return impl_->shared.run_dir; }

void Worker::holds_shards() {
  if (!std::exchange(impl_->shared.sharded, true)) impl_->link->on_sharded();
}

void Worker::data_parallel(int rank, int ranks) {
  impl_->expect(Impl::Usage::setting_up, "data_parallel");
  if (impl_->has_sampler) throw std::logic_error("Worker::data_parallel() must come before the Sampler is made");
  if (rank < 0 || rank >= ranks || this->ranks() % ranks != 0) {
    throw std::invalid_argument(
        fmt::format("Worker::data_parallel(): there is no group {} of {} among {} ranks", rank, ranks, this->ranks()));
  }
  impl_->data_place = {rank, ranks};
}

int Worker::data_rank() const { return impl_->data_place.value_or(impl_->shared.place).rank; }
int Worker::data_ranks() const { return impl_->data_place.value_or(impl_->shared.place).ranks; }

void Worker::derived_from_step(const DerivedFromStep& derived) {
  impl_->expect(Impl::Usage::setting_up, "derived_from_step");
  impl_->derived.data |= derived.data;
  impl_->derived.learning_rate |= derived.learning_rate;
}

void Worker::track(std::string_view name, State state) {
  impl_->expect(Impl::Usage::setting_up, "track");
  check_name("track()", name);
  if (!state.save || !state.load) {
    throw std::invalid_argument(fmt::format("Worker::track(): '{}' needs both save and load", name));
  }
  auto& tracked = impl_->shared.tracked;
  if (std::ranges::find(tracked, name, &checkpoint::Tracked::name) != tracked.end()) {
    throw std::logic_error(fmt::format("Worker::track(): '{}' is already tracked", name));
  }
  tracked.push_back({std::string(name), std::move(state)});
  impl_->ask_for_coupling();
}

std::int64_t Worker::restore() {
  const std::int64_t done = impl_->restore();
  if (done == 0 && rank() == 0 && tracks_nothing(impl_->shared))
    warn("nothing is tracked, so the checkpoints hold no model: call track() before restore()");
  impl_->shared.pulse().phase = Phase::train;
  impl_->usage = Impl::Usage::training;
  impl_->save_on_terminate.emplace(*this);
  return done;
}

std::int64_t Worker::restored_step() const { return impl_->restored_step; }
std::int64_t Worker::finished_step() const { return impl_->shared.step(); }

std::int64_t Worker::skipped_batches(std::int64_t after, std::int64_t until) const {
  return std::ranges::count_if(impl_->shared.rules.skipped,
                               [&](std::int64_t step) { return after < step && step <= until; });
}

bool Worker::skips_batch() {
  if (impl_->usage != Impl::Usage::training || impl_->has_sampler) return false;
  impl_->offer_to_skip();
  return skipped_batches(finished_step(), finished_step() + 1) > 0;
}

void Worker::describe_batch(std::span<const std::int64_t> samples, std::string_view shapes, std::int64_t count) {
  if (impl_->usage == Impl::Usage::training) impl_->is_updating.store(true, std::memory_order_relaxed);
  impl_->batch_names.describe(samples, shapes, count);
}

Split Worker::first_split() { return impl_->backoff().next(); }

bool Worker::may_retry(std::string_view message, std::int64_t samples,
                       std::optional<std::string_view> changes_results) {
  return impl_->may_retry(message, samples, changes_results);
}

void Worker::rescued(const Split& split, std::chrono::duration<double> lost,
                     std::optional<std::string_view> changes_results) {
  impl_->rescued(split, std::chrono::duration_cast<supervisor::Duration>(lost), changes_results);
}

void Worker::step() { impl_->step(std::nullopt); }

void Worker::step(double loss) { impl_->step(loss); }

void Worker::step_deferred(std::function<double()> read_loss) { impl_->step(std::nullopt, std::move(read_loss)); }

void Worker::fence() {
  impl_->is_updating.store(true, std::memory_order_relaxed);
  impl_->link->fence();
}

void Worker::heartbeat() { impl_->shared.pulse().beat(); }

void Worker::evaluate(const std::function<void()>& body) {
  impl_->expect(Impl::Usage::training, "evaluate");
  if (!superseded() && !impl_->is_updating && impl_->loss_is_finite()) impl_->link->before_evaluation();
  evaluate_without_snapshot(body);
}

void Worker::evaluate_without_snapshot(const std::function<void()>& body) {
  impl_->expect(Impl::Usage::training, "evaluate");
  supervisor::Pulse& pulse = impl_->shared.pulse();
  pulse.phase = Phase::eval;
  impl_->batch_names.clear();
  impl_->usage = Impl::Usage::evaluating;
  const auto leave = [](Impl* impl) { impl->usage = Impl::Usage::training; };
  const std::unique_ptr<Impl, decltype(leave)> evaluating(impl_.get());
  body();
  impl_->batch_names.clear();
  pulse.phase = Phase::train;
  pulse.beat();
}

void Worker::epoch(std::int64_t number) { impl_->shared.pulse().epoch.store(number, std::memory_order_relaxed); }

void Worker::total_steps(std::int64_t count) {
  if (count < 0) throw std::invalid_argument(fmt::format("Worker::total_steps(): {} is negative", count));
  impl_->shared.pulse().total_steps.store(count > 0 ? impl_->shared.first_step + count : 0, std::memory_order_relaxed);
}

void Worker::metric(std::string_view name, double value) {
  if (impl_->usage != Impl::Usage::evaluating) impl_->expect(Impl::Usage::training, "metric");
  check_name("metric()", name);
  if (rank() == 0 && !superseded() && std::isfinite(value))
    impl_->link->report({impl_->shared.step(), std::string(name), value});
}

bool Worker::stopping() {
  if (impl_->usage == Impl::Usage::setting_up) impl_->expect(Impl::Usage::training, "stopping");
  return !superseded() && impl_->link->stopping();
}

bool Worker::restarts() const { return impl_->link->restarts(); }

void Worker::save_after_failure() {
  const bool trains = impl_->usage == Impl::Usage::training || impl_->usage == Impl::Usage::evaluating;
  if (trains && process_with_worker == ::getpid()) impl_->link->save_after_failure();
}

void Worker::count_collectives_with(std::function<std::vector<CollectiveCount>()> count) {
  impl_->link->count_collectives_with(std::move(count));
}

void Worker::detach(std::string_view reason, bool restart) {
  impl_->link->detach({checked_reason("detach()", reason), restart});
}

void Worker::follows_ranks() { impl_->link->follows_ranks(); }

void Worker::reorders_sums() { impl_->link->reorders_sums(); }

int Worker::finish() {
  impl_->expect(Impl::Usage::training, "finish");
  impl_->read_deferred_loss();
  impl_->usage = Impl::Usage::finished;
  // What the program does after this, such as a last evaluation, is not training.
  impl_->shared.pulse().phase = Phase::unknown;
  const supervisor::SavePhase saving(impl_->shared.pulse());
  const int code = impl_->link->finish();
  if (code == 0 && rank() == 0 && impl_->shared.step() == 0)
    warn("the run has finished at step 0, so nothing was saved while it trained: call step() after each update");
  return code;
}

}  // namespace supervise
