#include "supervise/worker.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "supervisor/base/numbers.h"
#include "supervisor/base/system.h"
#include "supervisor/worker/crash_stack.h"
#include "supervisor/worker/link.h"

namespace supervise {
namespace {

// Mixed precision overflows now and then and skips those updates, so a few bad losses are no divergence.
constexpr int bad_losses_to_diverge = 20;
constexpr std::size_t longest_name = 200;

std::atomic<pid_t> process_with_worker{0};

int from_environment(const char* name, int otherwise) {
  const auto text = supervisor::environment(name);
  if (!text) return otherwise;
  if (const auto value = supervisor::parse_integer(*text)) return *value;
  throw Error(fmt::format("{} is '{}', which is not a number", name, *text), fmt::format("unset {}", name));
}

checkpoint::Place find_place(const WorkerOptions& options) {
  const checkpoint::Place place{options.rank ? *options.rank : from_environment("RANK", 0),
                                options.ranks ? *options.ranks : from_environment("WORLD_SIZE", 1)};
  if (place.rank < 0 || place.rank >= place.ranks) {
    throw Error(fmt::format("there is no rank {} among {}", place.rank, place.ranks), "check RANK and WORLD_SIZE");
  }
  return place;
}

void check_name(std::string_view call, std::string_view name) {
  if (name.empty() || name.size() > longest_name) {
    throw std::invalid_argument(fmt::format("Worker::{}: a name must have 1 to {} bytes", call, longest_name));
  }
}

/// Python's Worker tracks the global generators by itself.
bool tracks_nothing(const supervisor::Trainee& trainee) {
  return std::ranges::all_of(trainee.tracked, [](const auto& tracked) { return tracked.name == "rng"; });
}

void warn(std::string_view text) {
  supervisor::write_all(STDERR_FILENO, fmt::format("supervise: warning: {}\n", text));
}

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
  enum class Stage { setting_up, training, evaluating, finished };

  explicit Impl(const WorkerOptions& options) : trainee{.place = find_place(options)} {
    supervisor::print_stack_on_crash();
    const auto address = supervisor::environment(supervisor::socket_variable);
    link = address ? supervisor::link_to_supervisor(trainee, *address, options)
                   : supervisor::link_to_disk(trainee, options);
  }

  void expect(Stage wanted, const char* call) const {
    if (stage == wanted) return;
    const char* when = stage == Stage::finished      ? "after finish()"
                       : wanted == Stage::setting_up ? "after restore()"
                       : stage == Stage::evaluating  ? "inside evaluate()"
                                                     : "before restore()";
    throw std::logic_error(fmt::format("Worker::{}() cannot be called {}", call, when));
  }

  std::optional<std::int64_t> declare(const char* call, const Knob& knob) {
    expect(Stage::setting_up, call);
    const auto same_name = std::ranges::find(knobs_, knob.name, &Knob::name);
    // Sizes may differ, as those of two Samplers do: the first is the knob, and its adapted value bounds the others.
    if (same_name != knobs_.end() && (knob.role == Role::cap ? *same_name != knob : same_name->role != knob.role)) {
      throw std::logic_error(fmt::format("Worker::{}(): '{}' was already declared differently", call, knob.name));
    }
    knobs_.push_back(knob);
    return link->declare(knob);
  }

  /// For a knob that remedies only lower: if the user has since asked for less, that wins.
  std::int64_t declare_size(const Knob& knob) {
    if (*knob.value < knob.floor || knob.floor < (knob.role == Role::loader_workers ? 0 : 1)) {
      throw std::invalid_argument(
          fmt::format("Worker::{}(): {} with a floor of {} is out of range", knob.name, *knob.value, knob.floor));
    }
    return std::clamp(declare(knob.name.c_str(), knob).value_or(*knob.value), knob.floor, *knob.value);
  }

  void step(bool sound) {
    expect(Stage::training, "step");
    supervisor::Pulse& pulse = trainee.pulse();
    pulse.phase.store(Phase::train, std::memory_order_relaxed);
    const std::int64_t done = ++pulse.step;
    pulse.beat();
    bad_losses_ = sound ? 0 : bad_losses_ + 1;
    if (bad_losses_ == bad_losses_to_diverge) {
      link->diverged(fmt::format("the loss has not been finite since step {}", done - bad_losses_ + 1));
    }
    link->stepped(sound);
  }

  [[nodiscard]] bool sound() const { return bad_losses_ == 0; }

 private:
  OnlyWorker only_;
  std::vector<Knob> knobs_;
  std::int64_t bad_losses_ = 0;

 public:
  supervisor::Trainee trainee;
  std::unique_ptr<supervisor::Link> link;
  Stage stage = Stage::setting_up;
};

Worker::Worker(const WorkerOptions& options) : impl_(std::make_unique<Impl>(options)) {}

Worker::~Worker() {
  // A forked child has neither the link's thread nor its slots, so it must not take them apart.
  if (process_with_worker != ::getpid()) [[maybe_unused]]
    const Impl* parents = impl_.release();
}

int Worker::rank() const { return impl_->trainee.place.rank; }
int Worker::ranks() const { return impl_->trainee.place.ranks; }

std::optional<std::int64_t> Worker::cap(std::string_view name, const CapOptions& options) {
  check_name("cap()", name);
  if (options.floor < 1 || options.first < options.floor) {
    throw std::invalid_argument(fmt::format("Worker::cap(): '{}' needs first >= floor >= 1", name));
  }
  return impl_->declare("cap", {.name = std::string(name),
                                .role = Role::cap,
                                .first = options.first,
                                .floor = options.floor,
                                .changes_results = options.changes_results});
}

bool Worker::local_eval() {
  const Knob knob{.name = "local_eval", .role = Role::local_eval, .value = 0, .floor = 0, .changes_results = true};
  return impl_->declare("local_eval", knob).value_or(0) != 0;
}

std::int64_t Worker::micro_batch(std::int64_t wanted, std::int64_t floor) {
  return impl_->declare_size(
      {.name = "micro_batch", .role = Role::batch, .value = wanted, .floor = floor, .keeps_global_batch = true});
}

std::int64_t Worker::eval_batch(std::int64_t wanted, std::int64_t floor) {
  return impl_->declare_size({.name = "eval_batch", .role = Role::eval_batch, .value = wanted, .floor = floor});
}

std::int64_t Worker::loader_workers(std::int64_t wanted) {
  return impl_->declare_size({.name = "loader_workers", .role = Role::loader_workers, .value = wanted, .floor = 0});
}

void Worker::track(std::string_view name, State state) {
  impl_->expect(Impl::Stage::setting_up, "track");
  check_name("track()", name);
  if (!state.save || !state.load) {
    throw std::invalid_argument(fmt::format("Worker::track(): '{}' needs both save and load", name));
  }
  auto& tracked = impl_->trainee.tracked;
  if (std::ranges::find(tracked, name, &checkpoint::Tracked::name) != tracked.end()) {
    throw std::logic_error(fmt::format("Worker::track(): '{}' is already tracked", name));
  }
  tracked.push_back({std::string(name), std::move(state)});
}

std::int64_t Worker::restore() {
  impl_->expect(Impl::Stage::setting_up, "restore");
  const std::int64_t done = impl_->link->restore();
  if (done == 0 && rank() == 0 && tracks_nothing(impl_->trainee))
    warn("nothing is tracked, so the checkpoints hold no model: call track() before restore()");
  impl_->trainee.pulse().phase = Phase::train;
  impl_->stage = Impl::Stage::training;
  return done;
}

void Worker::step() { impl_->step(true); }

void Worker::step(double loss) {
  impl_->trainee.pulse().loss.store(loss, std::memory_order_relaxed);
  impl_->step(std::isfinite(loss));
}

void Worker::fence() { impl_->link->fence(); }

void Worker::heartbeat() { impl_->trainee.pulse().beat(); }

void Worker::evaluate(const std::function<void()>& body) {
  impl_->expect(Impl::Stage::training, "evaluate");
  supervisor::Pulse& pulse = impl_->trainee.pulse();
  if (impl_->sound()) impl_->link->before_evaluation();
  pulse.phase = Phase::eval;
  impl_->stage = Impl::Stage::evaluating;
  const auto leave = [](Impl* impl) { impl->stage = Impl::Stage::training; };
  const std::unique_ptr<Impl, decltype(leave)> evaluating(impl_.get());
  body();
  pulse.phase = Phase::train;
  pulse.beat();
}

void Worker::epoch(std::int64_t number) { impl_->trainee.pulse().epoch.store(number, std::memory_order_relaxed); }

void Worker::total_steps(std::int64_t count) {
  if (count < 0) throw std::invalid_argument(fmt::format("Worker::total_steps(): {} is negative", count));
  impl_->trainee.pulse().total_steps.store(count, std::memory_order_relaxed);
}

void Worker::metric(std::string_view name, double value) {
  if (impl_->stage != Impl::Stage::evaluating) impl_->expect(Impl::Stage::training, "metric");
  check_name("metric()", name);
  if (rank() == 0 && std::isfinite(value)) impl_->link->report({impl_->trainee.step(), std::string(name), value});
}

bool Worker::stopping() {
  if (impl_->stage == Impl::Stage::setting_up) impl_->expect(Impl::Stage::training, "stopping");
  return impl_->link->stopping();
}

int Worker::finish() {
  impl_->expect(Impl::Stage::training, "finish");
  impl_->stage = Impl::Stage::finished;
  const supervisor::Saving saving(impl_->trainee.pulse());
  const int code = impl_->link->finish();
  if (code == 0 && rank() == 0 && impl_->trainee.step() == 0)
    warn("the run has finished at step 0, so nothing was saved while it trained: call step() after each update");
  return code;
}

}  // namespace supervise
