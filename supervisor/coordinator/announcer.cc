#include "supervisor/coordinator/announcer.h"

#include <fmt/format.h>

#include <algorithm>

#include "supervisor/base/units.h"

namespace supervise::supervisor {
namespace {

std::string describe_no_restarts(const Options& options) {
  return options.max_restarts == 0 ? "; under --max-restarts 0 it would also end the run" : "";
}

std::string describe_mode(const History& history) { return fmt::format(" (mode: {})", history.mode()); }

}  // namespace

void Announcer::say_once(Tone tone, const std::string& text) {
  if (said_.insert(text).second) run_.say(tone, text);
}

void Announcer::on_warnings(const AttemptPlan& plan) {
  knob_warnings_ = plan.knob_warnings;
  resume_warnings_ = plan.resume_warnings;
  for (const std::string& warning : plan.warnings) {
    if (std::ranges::count(knob_warnings_, warning) + std::ranges::count(resume_warnings_, warning) == 0)
      say_once(Tone::warning, warning);
  }
}

void Announcer::on_described(const report::Described& described) {
  wrapped_outlook_ = described.outlook;
  knob_warnings_ = described.knob_warnings;
}

void Announcer::on_plan(const AttemptPlan& plan) {
  wrapped_outlook_ = plan.outlook;
  outlook_due_ = run_.now + plan.time_to_link;
  on_tick();
}

void Announcer::on_tick() {
  if (run_.now >= outlook_due_) tell_wrapped_outlook();
}

void Announcer::tell_wrapped_outlook() {
  if (run_.history.linked) return;
  for (auto* held : {&knob_warnings_, &resume_warnings_}) {
    for (const std::string& warning : std::exchange(*held, {})) say_once(Tone::warning, warning);
  }
  // If it was told of attached Workers, they have been dismissed since.
  if (told_ == Told::wrapped || wrapped_outlook_.empty()) return;
  std::string text = wrapped_outlook_ + describe_no_restarts(run_.options);
  run_.say(Tone::note, text.insert(std::min(text.find('\n'), text.size()), describe_mode(run_.history)));
  told_ = Told::wrapped;
}

void Announcer::tell_linked_outlook(bool by_epoch) {
  const Told before = std::exchange(told_, Told::linked);
  if (before == Told::linked) return;
  if (by_epoch) {
    return run_.say(Tone::note, "a failure would cost the steps since the start of the epoch" +
                                    describe_no_restarts(run_.options) + describe_mode(run_.history));
  }
  const bool attached = run_.history.linked->attached;
  const auto* steps = std::get_if<Steps>(&run_.options.checkpoint_every);
  const auto* time = std::get_if<std::chrono::milliseconds>(&run_.options.checkpoint_every);
  std::string how_often =
      "snapshots are timed to take about 0.25% of training time; --checkpoint-every sets an interval";
  if (steps != nullptr || time != nullptr) {
    how_often = "one is taken every " + (steps != nullptr ? counted(steps->count, "step") : time_in_words(*time));
    if (steps == nullptr || steps->count > 1) how_often += "; to lose less, shorten --checkpoint-every";
  }
  run_.say(Tone::note, fmt::format("{} failure would cost the steps since the last snapshot{}{}\n  {}",
                                   before != Told::wrapped ? "a"
                                   : attached              ? "supervise now takes snapshots of the trainer, so a"
                                                           : "the trainer has now linked a Worker, so a",
                                   describe_no_restarts(run_.options), describe_mode(run_.history), how_often));
}

void Announcer::on_wrapped_success() {
  const Keep& keep = run_.options.keep;
  const Keep usual;
  if (std::holds_alternative<Automatic>(run_.options.checkpoint_every) && keep.last == usual.last &&
      keep.every == usual.every && keep.lowest.empty() && keep.highest.empty())
    return;
  run_.say(Tone::warning,
           "--checkpoint-every and --keep-* did nothing: supervise took no snapshots of this trainer, so its own "
           "settings say when it saves");
}

}  // namespace supervise::supervisor
