#include "supervisor/cli/drill/rehearsal.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <re2/re2.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <iterator>

#include "checkpoint/state/whole_tensors.h"
#include "checkpoint/store/store.h"
#include "policies/decision/recipe.h"
#include "policies/decision/remedies.h"
#include "supervisor/cli/drill/compare.h"
#include "supervisor/cli/drill/kills.h"

namespace supervise::drill {
namespace {

namespace fs = std::filesystem;
using namespace supervisor;

/// Training amplifies any rounding error, so the weights are compared after no more than this many updates.
constexpr std::int64_t max_updates_under_remedy = 16;

bool names_generator(const std::string& name) {
  static const RE2 generator("(?i)rng|random|generator");
  return RE2::PartialMatch(name, generator);
}

Policy applying(const Remedy& remedy) {
  return [changes = remedy.changes](const Situation& situation) {
    if (situation.history.empty()) return Decision{.changes = changes, .reason = "the drill rehearses this remedy"};
    return Decision{.action = Action::give_up, .reason = "it failed under the remedy"};
  };
}

Rehearsal unfinished(const Remedy& remedy, const TrialResult& run) {
  Rehearsal rehearsal{remedy, CheckResult::doubtful, run.why_unfinished(), false};
  rehearsal.lines.insert(rehearsal.lines.begin(), "samples, learning rates and weights: not known (it did not finish)");
  return rehearsal;
}

Rehearsal too_late(const Remedy& remedy) {
  return {remedy,
          CheckResult::unknown,
          {"samples, learning rates and weights: not known (the job ended before the remedy)"}};
}

Rehearsal conclude(const Remedy& remedy, Records records, std::int64_t first_step,
                   const std::optional<Check>& weights) {
  // A wrapped trainer's log also holds the updates before the remedy.
  std::erase_if(records.remedied.rates, [&](const auto& entry) { return entry.first <= first_step; });
  Check samples = check_samples(records);
  const Check rates = check_rates(records);
  const CheckResult on_weights = weights ? weights->finding : CheckResult::unknown;
  if (samples.finding == CheckResult::kept && rates.finding != CheckResult::changed &&
      on_weights >= CheckResult::doubtful)
    samples = {CheckResult::unknown, samples.detail + ", but the weights suggest that it did not use them alike"};
  return {remedy,
          std::max({samples.finding, rates.finding, on_weights}),
          {"samples: " + samples.text(), "learning rates: " + rates.text(),
           weights ? "weights: " + weights->text() : "the rest: not known (two runs without a remedy already differ)"}};
}

/// A LibTorch trainer traces no rates, but its last snapshot holds the optimizer's.
std::vector<double> stored_rates(const checkpoint::Contents& state) {
  std::vector<double> rates;
  for (const auto& [key, index] : index_values(state.catalog())) {
    const StoredValue stored{state, index};
    const checkpoint::Value& value = stored.value();
    if (!value.name.starts_with("optimizer:lr:") || value.kind != checkpoint::Kind::real) continue;
    if (value.replicated() || value.rank == 0)
      std::memcpy(&rates.emplace_back(), stored.read(0).data(), sizeof(double));
  }
  return rates;
}

TrainingRecord record_of(const TrialResult& run) {
  TrainingRecord record = read_trace(run.trace);
  record.updates = run.history.durable_step();
  if (record.rates.empty()) {
    if (auto rates = stored_rates(*run.final_state()); !rates.empty()) record.rates[*record.updates] = std::move(rates);
  }
  return record;
}

/// Finds out whether training draws random numbers in every update.
/// Dropout advances a generator between any two checkpoints of a run. Shuffling does so only once in an epoch.
Randomness randomness_of(const TrialResult& run) {
  const checkpoint::Store store(run.run_dir);
  Randomness randomness = Randomness::unknown;
  std::unique_ptr<checkpoint::Snapshot> earlier;
  for (const checkpoint::SnapshotId id : store.ids()) {
    auto later = store.open(id);
    if (earlier && earlier->info().step < later->info().step) {
      const auto is_generator = [](const Difference& one) { return !one.is_result && names_generator(one.value); };
      if (std::ranges::none_of(compare(*earlier, *later), is_generator)) return Randomness::none;
      randomness = Randomness::some;
    }
    earlier = std::move(later);
  }
  return randomness;
}

Rehearsal rehearse_linked(const std::vector<std::string>& command, Options options, const ReferenceRuns& reference,
                          const Remedy& remedy) {
  const std::int64_t steps = reference.undisturbed.history.durable_step();
  const std::int64_t halt = std::max(steps / 2, steps - max_updates_under_remedy);
  options.keep.every = halt;
  Trial trial(command, options, halt);
  const auto start = kill_at_halt(trial, halt);
  const TrialResult run(trial);
  if (run.exit_code != 0) return unfinished(remedy, run);
  if (!start || run.history.adapted.empty() || start->step >= steps) return too_late(remedy);

  std::optional<Check> weights;
  if (reference.exact) {
    const auto drift =
        measure_drift(checkpoint::WholeTensors(checkpoint::Store(run.run_dir).open(start->id)),
                      *reference.undisturbed.final_state(), *run.final_state(), reference.nondeterministic);
    weights = check_weights(drift, randomness_of(reference.resumed));
  }
  return conclude(remedy, {record_of(reference.undisturbed), record_of(reference.resumed), record_of(run)}, start->step,
                  weights);
}

/// Whether a file of generator states, such as Hugging Face's rng_state.pth, differs between two checkpoints.
Randomness randomness_between(const SavedOutput& earlier, const SavedOutput& later) {
  using Bytes = std::istreambuf_iterator<char>;
  for (const auto& entry : fs::directory_iterator(earlier.folder)) {
    if (!entry.is_regular_file() || entry.path().extension() == ".safetensors") continue;
    std::ifstream before(entry.path(), std::ios::binary);
    std::ifstream after(later.folder / entry.path().filename(), std::ios::binary);
    if (!std::equal(Bytes(before), Bytes(), Bytes(after), Bytes())) return Randomness::some;
  }
  return Randomness::unknown;
}

Rehearsal rehearse_wrapped(const std::vector<std::string>& command, const Options& options,
                           const ReferenceRuns& reference, const Remedy& remedy) {
  const WrappedCommand wrapped(command, options);
  Trial trial(command, options);
  const auto saved = kill_after_save(trial, wrapped, options.ranks);
  const SavedOutput start(saved ? saved->path : "", options.run_dir.string() + ".start");
  const TrialResult run(trial);
  if (run.exit_code != 0) return unfinished(remedy, run);
  const auto last = last_saved(wrapped, run.run_dir, options.ranks);
  const auto resumed = run.history.own_checkpoint;
  if (!saved || !last || !resumed || last->order <= *resumed) return too_late(remedy);

  const SavedOutput& expected = reference.saved.front();
  const SavedOutput found(last->path, options.run_dir.string() + ".end");
  Check weights{CheckResult::unknown, "runs without a remedy were not seen to agree on them"};
  if (reference.exact) {
    const Randomness randomness = randomness_between(start, found);
    const std::string line = reference.undisturbed.last_line();
    if (const auto drift = measure_drift(start.folder, expected.folder, found.folder)) {
      weights = check_weights(drift, randomness);
    } else if (line == reference.resumed.last_line()) {
      weights = check_last_line(line, run.last_line(), randomness);
    } else {
      weights = {CheckResult::unknown, "they are not in a safetensors file"};
    }
  }
  return conclude(remedy, {expected.record, reference.saved.back().record, found.record},
                  start.record.updates.value_or(0), weights);
}

}  // namespace

SavedOutput::SavedOutput(const fs::path& checkpoint, fs::path copy)
    : folder(std::move(copy)), record(read_trainer_state(checkpoint)) {
  fs::create_directories(folder);
  // The trainer may be running again, and deleting old checkpoints. What is missing is then not compared.
  std::error_code gone;
  if (checkpoint.extension() == ".safetensors") fs::copy_file(checkpoint, folder / "checkpoint.safetensors", gone);
  for (fs::recursive_directory_iterator entry(checkpoint, gone), end; entry != end; entry.increment(gone)) {
    const fs::path name = entry->path().lexically_relative(checkpoint);
    if (name.extension() != ".safetensors" && !names_generator(name.filename())) continue;
    fs::create_directories((folder / name).parent_path());
    fs::copy_file(entry->path(), folder / name, gone);
  }
}

std::vector<Remedy> remedies_for(const std::vector<Knob>& knobs, const Options& options) {
  std::vector<Remedy> remedies;
  if (!options.adapt) return remedies;
  for (const auto& [role, after, caveats] : policies::first_remedies(knobs)) {
    if (options.keep_recipe && !caveats.empty()) continue;
    const std::vector<Change> changes = policies::changes_between(knobs, after);
    Lines settings;
    for (const Change& change : changes) {
      settings.push_back(policies::describe_change(*policies::find_knob(knobs, change.knob),
                                                   *policies::find_knob(after, change.knob)));
    }
    remedies.push_back({std::string(to_string(role)), changes, fmt::format("{}", fmt::join(settings, ", ")),
                        caveats.empty() ? "" : caveats.front().why});
  }
  return remedies;
}

Rehearsal rehearse(const std::vector<std::string>& command, Options options, const ReferenceRuns& reference,
                   const Remedy& remedy) {
  options.adapt = true;
  options.policy = applying(remedy);
  return reference.undisturbed.history.linked ? rehearse_linked(command, options, reference, remedy)
                                              : rehearse_wrapped(command, options, reference, remedy);
}

}  // namespace supervise::drill
