// A Worker with no supervisor owns the run directory itself, and checkpoints synchronously.
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <system_error>

#include "supervisor/base/exit_codes.h"
#include "supervisor/run_dir/rescue_notice.h"
#include "supervisor/run_dir/restore_plan.h"
#include "supervisor/run_dir/run_directory.h"
#include "supervisor/run_dir/stages.h"
#include "supervisor/worker/link.h"
#include "supervisor/worker/stop_signals.h"

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;

void say(const std::string& text) { write_all(STDERR_FILENO, "supervise: " + text + '\n'); }

/// A stage that a Worker of this process has entered.
struct Visit {
  std::string name;
  bool finished = false;
};
using Visits = std::map<int, Visit>;

/// By the run directory's absolute path.
std::map<std::filesystem::path, Visits>& visits() {
  static std::map<std::filesystem::path, Visits> all;
  return all;
}

/// Opening the default directory without naming it would set a finished run aside, and with it our earlier stages.
std::filesystem::path run_dir_for(const WorkerOptions& options) {
  if (!options.run_dir.empty() || options.stage.empty()) return options.run_dir;
  const std::filesystem::path usual = default_run_dir(own_command());
  return visits().contains(std::filesystem::weakly_canonical(std::filesystem::absolute(usual))) ? usual : "";
}

class LoneLink final : public Link {
 public:
  LoneLink(WorkerState& worker, WorkerOptions options)
      : worker_(worker),
        options_(std::move(options)),
        directory_(run_dir_for(options_), own_command()),
        store_(directory_.path(), directory_.file_system()) {
    directory_.open(false, {}, options_.keep);
    std::ranges::for_each(directory_.notes(), say);
    history_ = directory_.history();
    record(event::Attempt{.attempt = history_.attempt + 1});
    enter_stage();
    worker.run_dir = directory_.path();
    worker.rules.skipped = history_.skipped;
  }

  std::optional<std::int64_t> declare(const Knob& knob) override {
    // What a supervisor found necessary for this run still is.
    const auto adapted = history_.adapted.find(knob.name);
    return adapted == history_.adapted.end() ? knob.value : adapted->second;
  }

  std::int64_t restore() override try {
    store_.discard_unfinished();
    if (choice_.superseded) return load_result();
    const RestorePlan plan = plan_restore(history_, choice_, store_.ids());
    if (plan.from_zero) return worker_.pulse().step = worker_.first_step;
    std::optional<std::string> first_damage;
    for (const checkpoint::SnapshotId id : plan.candidates) {
      try {
        return load(id);
      } catch (const checkpoint::Damaged& damage) {
        say(fmt::format("passing over a damaged checkpoint: {}", damage.what()));
        if (!first_damage) first_damage = damage.what();
      }
    }
    throw plan.failure(directory_.name(), first_damage);
  } catch (const std::system_error& error) {
    throw nothing_loads(directory_.name(), error.what());
  }

  void stepped(const std::function<bool()>& sound) override {
    if (is_due() && sound()) save_or_warn();
  }

  void before_evaluation() override {
    if (worker_.step() != history_.durable_step()) save_or_warn();
  }

  void report(const from_rank::Metric& metric) override { record(metric); }

  void changed_results(const std::string& reason) override {
    if (history_.accepts_change(reason)) record(event::ChangedResults{reason});
  }

  void rescued(const from_rank::Rescued& rescue) override {
    record(rescue);
    if (!rescue.changes_results.empty()) changed_results(rescue.changes_results);
    if (const auto text = describe_rescue(history_)) say(*text);
  }

  std::optional<std::int64_t> adapted_now(const std::string& knob) override { return declare({.name = knob}); }

  void diverged(const std::string& evidence) override {
    record(event::Ended{.state = RunState::failed, .exit_code = exit_code::failed, .reason = evidence});
    throw Error("training has diverged: " + evidence,
                fmt::format("the last good step, {}, is in {}", history_.durable_step(), directory_.name()));
  }

  bool stopping() override { return stopped_ = signals_.received() != 0; }

  int finish() override {
    if (choice_.superseded) {
      // The run is not finished before its newest stage is.
      record(event::Ended{.state = RunState::stopped, .exit_code = exit_code::finished});
      visit().finished = true;
      return exit_code::finished;
    }
    try {
      save();
    } catch (const std::system_error& error) {
      throw Error(fmt::format("the last step could not be saved: {}", error.what()), "make room and run it again");
    }
    if (!stopped_ && choice_.is_journalled()) {
      choice_.stage.last = history_.newest;
      record(choice_.stage);
      visit().finished = true;
    }
    if (stopped_) say(fmt::format("stopped with step {} saved in {}", worker_.step(), directory_.name()));
    const int code = stopped_ ? exit_code::stopped : exit_code::finished;
    record(event::Ended{.state = stopped_ ? RunState::stopped : RunState::finished, .exit_code = code});
    return code;
  }

 private:
  Visit& visit() { return visits()[directory_.path()][choice_.stage.index]; }

  void enter_stage() {
    std::set<int> passed;
    if (history_.stages.empty()) visits().erase(directory_.path());
    if (const auto known = visits().find(directory_.path()); known != visits().end()) {
      // A stage that was left unfinished may be entered again, but only under its own name.
      for (const auto& [index, earlier] : known->second) {
        if (earlier.finished || earlier.name != options_.stage) passed.insert(index);
      }
    }
    choice_ = choose_stage(history_, options_.stage, passed, {{history_.attempt, 0}, history_.highest_step});
    if (!choice_.stage.name.empty()) visit() = {choice_.stage.name};
    if (choice_.is_journalled()) record(choice_.stage);
    worker_.stage = choice_.stage.index;
    worker_.first_step = choice_.stage.first_step;
    worker_.superseded = choice_.superseded;
  }

  std::int64_t load_result() try {
    const checkpoint::SnapshotInfo last = *choice_.stage.last;
    checkpoint::load(*store_.open(last.id), worker_.place, worker_.tracked);
    say(fmt::format("the stage '{}' has finished before: loading its result", choice_.stage.name));
    return worker_.pulse().step = last.step;
  } catch (const checkpoint::Damaged& damage) {
    throw nothing_loads(directory_.name(), damage.what());
  }

  std::int64_t load(checkpoint::SnapshotId id) {
    const auto snapshot = store_.open(id);
    checkpoint::load(*snapshot, worker_.place, worker_.tracked);
    const std::int64_t step = snapshot->info().step;
    store_.abandon_after(id);
    record(event::Restored{id, step});
    say(fmt::format("resuming from step {} in {}", step, directory_.name()));
    return worker_.pulse().step = step;
  }

  [[nodiscard]] bool is_due() const {
    const auto after = [&](Duration interval) { return Clock::now() - last_save_ >= interval; };
    // Training waits for each checkpoint, so the automatic interval keeps that to a fiftieth of the time.
    return std::visit(Overloaded{[&](Steps steps) { return steps.count > 0 && worker_.step() % steps.count == 0; },
                                 [&](Automatic) { return after(std::max<Duration>(10s, 50 * last_cost_)); },
                                 [&](std::chrono::milliseconds interval) { return after(interval); }},
                      options_.checkpoint_every);
  }

  void save() {
    if (const auto warning = directory_.recreate_if_gone()) say("WARNING: " + *warning);
    const SavePhase saving(worker_.pulse());
    const Time start = last_save_ = Clock::now();
    const checkpoint::SnapshotInfo info{{history_.attempt, ++sequence_}, worker_.step(), 1};
    try {
      store_.discard_unfinished();
      store_.write_rank_payload(checkpoint::Capture(worker_.place, worker_.tracked), info);
    } catch (const checkpoint::NotFinite& weights) {
      diverged(weights.what());
    }
    const checkpoint::Checkpoint saved = store_.commit(info);
    last_save_ = Clock::now();
    last_cost_ = last_save_ - start;
    record(event::Committed{saved.info, saved.raw_bytes, saved.stored_bytes, last_cost_});
    store_.prune(history_.retention(options_.keep), {}, saved.just_read);
  }

  void save_or_warn() {
    try {
      save();
    } catch (const std::system_error& error) {
      say(fmt::format("WARNING: step {} was NOT SAVED, and training goes on: {}", worker_.step(), error.what()));
    }
  }

  void record(const Event& event) {
    history_.apply(event);
    try {
      directory_.record(event);
    } catch (const std::system_error& error) {
      say(fmt::format("WARNING: the journal is behind: {}", error.what()));
    }
  }

  WorkerState& worker_;
  WorkerOptions options_;
  RunDirectory directory_;
  checkpoint::Store store_;
  History history_;
  StageChoice choice_;
  StopSignals signals_;
  std::int64_t sequence_ = 0;
  Time last_save_ = Clock::now();
  Duration last_cost_{};
  bool stopped_ = false;
};

}  // namespace

std::unique_ptr<Link> link_to_disk(WorkerState& worker, const WorkerOptions& options) {
  if (worker.place.ranks > 1) {
    throw Error(fmt::format("{} ranks cannot agree on checkpoints without a supervisor", worker.place.ranks),
                "start them with `supervise -n RANKS -- COMMAND`, or put `supervise --` before their launcher");
  }
  return std::make_unique<LoneLink>(worker, options);
}

}  // namespace supervise::supervisor
