#include "supervisor/loop/workers.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "supervisor/loop/knob_set.h"

namespace supervise::supervisor {
namespace {

constexpr std::size_t most_knobs = 256;
constexpr std::size_t max_inexact_reasons = 8;

}  // namespace

Workers::Workers(Run& run, Committer& committer, WriterQueue& writer, int ranks, Listener listener)
    : run_(run),
      committer_(committer),
      ranks_(ranks),
      listener_(std::move(listener)),
      restorer_(run, committer, writer, ranks, listener_.on_error),
      snapshots_(run, committer, ranks, KnobSet::most_slots(run.history),
                 [this](const Problem& problem, std::optional<int> rank) { on_alarm(problem, rank); }) {
  if (!run.history.linked) run.record(event::Linked{});
}

void Workers::join(const from_rank::Hello& hello) {
  if (hello.version != protocol_version) {
    throw Error(fmt::format("the trainer's Worker speaks protocol {}, but this supervise speaks {}", hello.version,
                            protocol_version),
                "use the `supervise` of the release that the trainer was built with");
  }
  if (hello.ranks != ranks_ || hello.rank < 0 || hello.rank >= ranks_) {
    throw Error(fmt::format("a Worker is rank {} of {}, but the pool has {}", hello.rank, hello.ranks, ranks_),
                "leave -n out for a trainer that spawns its own ranks");
  }
  if (!joined_.insert(hello.rank).second) {
    throw Error(fmt::format("rank {} has created a second Worker", hello.rank),
                run_.options.ranks
                    ? "give each training run its own `supervise`, and let -n alone start the ranks"
                    : "for one rank on each node, give -n 1, as in `srun supervise -n 1 -- ./train`; otherwise give "
                      "each rank its own RANK, and each training run its own `supervise`");
  }
  present_.insert(hello.rank);
}

void Workers::on_message(int rank, const FromRank& message, const Files& files) {
  std::visit(Overloaded{[&](const from_rank::Declare& declare) { on_declared(declare.knob); },
                        [&](const from_rank::Inexact& inexact) {
                          if (inexact_reasons_.size() < max_inexact_reasons) inexact_reasons_.insert(inexact.reason);
                          if (restoring_) record_link(run_.history.linked->resizable);
                        },
                        [&](const from_rank::Ready&) {
                          restoring_ = true;
                          record_link(run_.history.linked->resizable);
                          if (!snapshots_.closed()) restorer_.on_ready(rank);
                        },
                        [&](const from_rank::Loaded& loaded) {
                          if (!snapshots_.closed()) restorer_.on_loaded(rank, loaded);
                        },
                        [&](const from_rank::Measured& measured) {
                          stepped_ |= rank == 0;
                          if (rank == 0 || !measured.resizable) record_link(measured.resizable);
                        },
                        [&](const from_rank::Metric& metric) { run_.record(metric); },
                        [&](const from_rank::Diverged& diverged) {
                          listener_.on_finding({Cause::diverged, rank, diverged.evidence});
                        },
                        [](const auto&) {}},
             message);
  snapshots_.on_message(rank, message, files);
}

void Workers::on_left(int rank) {
  present_.erase(rank);
  if (unsaved() && !first_loss_) first_loss_ = {rank, run_.now()};
}

void Workers::on_vitals(const Vitals& vitals) {
  if (!snapshots_.closed()) restorer_.on_tick();
  if (!restorer_.begun() || std::cmp_not_equal(vitals.pulses.size(), ranks_)) return;
  std::vector<std::int64_t> steps(vitals.pulses.size());
  std::ranges::transform(vitals.pulses, steps.begin(), [](const auto& entry) { return entry.second.heartbeat.step; });
  snapshots_.on_steps(std::move(steps));
}

void Workers::on_alarm(const Problem& problem, std::optional<int> rank) const {
  if (problem.trouble == Trouble::not_finite) return listener_.on_finding({Cause::diverged, rank, problem.text});
  listener_.on_error(Error("the ranks disagree: " + problem.text,
                           "average the gradients over the ranks before each update, and build the model from the same "
                           "seed on all; only state that is meant to differ should be tracked as per-rank"));
}

void Workers::on_declared(const Knob& knob) {
  const auto known = std::ranges::find(declared_, knob.name, &Knob::name);
  if (known == declared_.end()) {
    if (declared_.size() < most_knobs) declared_.push_back(knob);
  } else if (knob.changes_results && !known->changes_results) {
    known->changes_results = true;
    known->caveat = knob.caveat;
    if (restoring_) record_link(run_.history.linked->resizable);
  }
}

void Workers::record_link(bool resizable) {
  event::Linked link{declared_, resizable, fmt::format("{}", fmt::join(inexact_reasons_, "; "))};
  // Some reasons show only in a step, so until there has been one, those of the last attempt stand.
  if (link.inexact.empty() && !stepped_) link.inexact = run_.history.linked->inexact;
  if (run_.history.linked != link) run_.record(link);
}

void Workers::record_early_knobs() {
  if (declared_.size() > run_.history.linked->knobs.size()) record_link(run_.history.linked->resizable);
}

bool Workers::have_nothing_to_save(const Vitals& vitals) const {
  if (!restorer_.begun()) return true;
  // An evaluation may outlast the grace period, but its step is staged.
  const std::vector<Staged> staged = committer_.restorable();
  const std::int64_t safe = staged.empty() ? run_.history.durable_step() : staged.front().info.step;
  return unsaved() && !vitals.pulses.empty() && std::ranges::all_of(vitals.pulses, [&](const auto& entry) {
           return entry.second.heartbeat.phase == Phase::eval && entry.second.heartbeat.step == safe;
         });
}

}  // namespace supervise::supervisor
