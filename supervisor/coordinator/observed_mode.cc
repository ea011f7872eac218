#include "supervisor/coordinator/observed_mode.h"

#include <algorithm>
#include <csignal>

namespace supervise::supervisor {
namespace {

// The first few show a trainer that starts from zero again, and the last follow its latest checkpoints.
constexpr std::ptrdiff_t first_updates_kept = 4;
constexpr std::size_t max_updates = 16;

constexpr const char* loaded_again =
    "the script seems to have loaded the restart's checkpoint into a later training too; if it trains several models "
    "in turn, its resume option must know which of them a checkpoint belongs to";

constexpr const char* went_on = "a training died before its end, and the command went on to another one";

}  // namespace

ObservedMode::ObservedMode(Run& run, const KnobSet& knobs, bool edits_inside)
    : run_(run), knobs_(knobs), edits_inside_(edits_inside), check_(run.history, knobs.offered(run.history)) {}

std::optional<Reconfiguration> ObservedMode::on(int node, const report::Observed& observed) {
  using Kind = report::Observed::Kind;
  if (observed.kind == Kind::joined) death_.reset();
  if (observed.kind == Kind::raised && !death_) death_ = {observed.rank, {.code = 1}};
  // With the code that a shell would have passed on. If it was another signal, Python has printed that.
  if (observed.kind == Kind::vanished && !death_) death_ = {observed.rank, {.code = 128 + SIGKILL}};
  has_lost_process_ |= death_.has_value();
  if (observed.kind == Kind::loaded_again && run_.record_changed_results(loaded_again))
    run_.say(Tone::warning, loaded_again);
  if (observed.kind != Kind::updated) return std::nullopt;

  has_trained_ = true;
  if (!run_.history.observed && !run_.history.linked) run_.record(event::Updates{});
  if (trainings_ <= 1 && !run_.history.linked) {
    if (updates_.size() == max_updates) updates_.erase(updates_.begin() + first_updates_kept);
    updates_.push_back(observed.update);
    if (auto restart = check_.on_update(observed.update)) return restart;
  }
  run_.send(node, order::Release{observed.process});
  return std::nullopt;
}

std::optional<Reconfiguration> ObservedMode::on(int node, const report::Described& described) {
  const History& history = run_.history;
  const bool is_linked = history.linked && !history.linked->attached;
  // The same command again is a retry, as by torchrun's own --max-restarts.
  if (described.invocation.command == last_command_ && !history.linked) has_lost_process_ = false;
  last_command_ = described.invocation.command;
  if (++trainings_ > 1) {
    if (has_lost_process_ && !history.linked && run_.record_changed_results(went_on)) run_.say(Tone::warning, went_on);
    on_another_training(described.invocation);
  } else if (edits_inside_ && !described.edited) {
    // The script has been edited, or its command differs in each start. It is about to train without its remedies or
    // its checkpoint, so it is started again: once with this command, and after that with none.
    const bool is_new = !history.described->replaced_another;
    run_.record(is_new ? event::Described{described.invocation, described.knobs, described.allows_fewer_ranks, true}
                       : event::Described{});
    return Reconfiguration{.reason = is_new ? "the command that trains is not the one of the last attempt"
                                            : "the command that trains differs in each start, so it cannot be edited"};
  } else if (!is_linked && !described.edited && !(history.described && !history.described->invocation)) {
    const event::Described event{described.invocation, described.knobs, described.allows_fewer_ranks};
    if (history.described != event || history.is_description_stale) run_.record(event);
  }
  run_.send(node, order::Release{described.process});
  return std::nullopt;
}

/// The checkpoints and the knobs of one training must never be given to another.
void ObservedMode::on_another_training(const Invocation& invocation) {
  updates_.clear();
  const auto& known = run_.history.described;
  if (!known || !known->invocation || !known->invocation->inside) return;
  run_.record(event::Described{});
  if (run_.history.linked) return;
  run_.say(Tone::warning, "the command runs a second training, " + invocation.command.at(1) +
                              ", so a restart begins with the first again; give each a `supervise` of its own");
}

void ObservedMode::record_updates() {
  // The knobs may have been found only since the attempt began.
  if (!updates_.empty() && !check_.is_pending()) run_.record(event::Updates{knobs_.offered(run_.history), updates_});
}

bool ObservedMode::on_vitals(const Vitals& vitals) {
  bool has_stepped = false;
  for (const auto& [rank, pulse] : vitals.observed)
    has_stepped |= std::exchange(pulses_[rank], pulse).heartbeat.step != pulse.heartbeat.step;
  const bool has_printed = std::exchange(output_, vitals.output) != vitals.output;
  return has_trained_ && !vitals.observed.empty() ? has_stepped : has_printed || has_stepped;
}

std::optional<std::int64_t> ObservedMode::step() const {
  if (pulses_.empty() || pulses_.begin()->second.heartbeat.phase == Phase::startup) return std::nullopt;
  return pulses_.begin()->second.heartbeat.step;
}

void ObservedMode::describe(Live& live) const {
  live.step = step();
  if (live.step) live.phase = pulses_.begin()->second.heartbeat.phase;
}

void ObservedMode::complete(policies::Evidence& evidence, policies::Elapsed silence) {
  evidence.silence = silence;
  // Without -n, the one process that we started is no rank.
  if (evidence.finding && evidence.own_ranks) evidence.finding->rank.reset();
  for (policies::RankEvidence& rank : evidence.ranks) {
    const auto pulse = pulses_.find(evidence.own_ranks && death_ ? death_->rank : rank.rank);
    // Until a pass or a step has been seen, the hook may be blind to this trainer.
    if (pulse != pulses_.end() && pulse->second.heartbeat.phase != Phase::startup)
      rank.heartbeat = pulse->second.heartbeat;
  }
}

}  // namespace supervise::supervisor
