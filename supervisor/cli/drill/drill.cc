#include "supervisor/cli/drill/drill.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>

#include "policies/diagnosis/text/line_splitter.h"
#include "supervisor/agent/output/terminal.h"
#include "supervisor/agent/processes/spawn.h"
#include "supervisor/base/exit_codes.h"
#include "supervisor/base/units.h"
#include "supervisor/cli/drill/compare.h"
#include "supervisor/cli/drill/kills.h"
#include "supervisor/cli/drill/output_digests.h"
#include "supervisor/cli/drill/rehearsal.h"
#include "supervisor/launch/entry.h"

namespace supervise::drill {
namespace {

namespace fs = std::filesystem;
using namespace supervisor;

constexpr std::size_t max_named = 8;

/// The values are the drill's exit codes.
enum class Result { exact = 0, wrong = 1, unknown = 2 };

struct Verdict {
  Result result = Result::unknown;
  std::string headline;
  Lines details;
  std::vector<Rehearsal> rehearsals = {};
  bool blames_remedy = false;
};

std::vector<Difference> differences(const TrialResult& expected, const TrialResult& found) {
  std::vector<Difference> all = compare(*expected.final_state(), *found.final_state());
  // The loss reveals state that is not tracked at all, such as a forgotten model.
  if (const auto right = expected.final_loss(), loss = found.final_loss(); right && loss && loss != right)
    all.insert(all.begin(), {"the last loss", fmt::format("{}, not {}", *loss, *right)});
  const std::int64_t right = expected.history.durable_step();
  if (const std::int64_t step = found.history.durable_step(); step != right)
    all.insert(all.begin(), {"the last step", fmt::format("{}, not {}", step, right)});
  return all;
}

void list_first(const std::vector<Difference>& all, Lines& lines) {
  for (std::size_t i = 0; i < std::min(all.size(), max_named); ++i) lines.push_back(all[i].value + ": " + all[i].how);
  if (all.size() > max_named) lines.push_back(fmt::format("and {} more", all.size() - max_named));
}

Verdict resumes_wrongly(const std::vector<Difference>& wrong, Lines lines) {
  list_first(wrong, lines);
  lines.emplace_back(
      "hint: track all that a step depends on, and load all that is saved: the optimizer, the schedule, random "
      "generators and the place in the data");
  return {Result::wrong, "two undisturbed runs agree, but after kills the job ends in another state", lines};
}

Verdict not_deterministic(const std::vector<Difference>& nondeterministic, const std::vector<Difference>& wrong) {
  Lines lines;
  list_first(nondeterministic, lines);
  if (!wrong.empty()) lines.emplace_back("these differ only after kills, and so may not be restored:");
  list_first(wrong, lines);
  lines.emplace_back("hint: seed every generator, and use deterministic kernels (torch.use_deterministic_algorithms)");
  return {Result::unknown, "the trainer is not deterministic: two undisturbed runs already differ", lines};
}

void remove_all_of(const std::vector<Difference>& these, std::vector<Difference>& from) {
  std::erase_if(from,
                [&](const Difference& one) { return std::ranges::count(these, one.value, &Difference::value) > 0; });
}

void note_ignored(const std::vector<Difference>& these, std::string_view why, Lines& lines) {
  Lines names;
  for (std::size_t i = 0; i < std::min(these.size(), max_named); ++i) names.push_back(these[i].value);
  if (these.size() > max_named) names.push_back(fmt::format("and {} more", these.size() - max_named));
  if (!names.empty()) lines.push_back(fmt::format("set aside, since {}: {}", why, fmt::join(names, "; ")));
}

/// A remedy counts against the verdict only if a real run would say that it keeps the results.
Verdict with_remedies(Verdict verdict) {
  const Rehearsal* worst = nullptr;
  for (const Rehearsal& one : verdict.rehearsals) {
    if (one.remedy.caveat.empty() && one.worst > (worst == nullptr ? CheckResult::unknown : worst->worst)) worst = &one;
  }
  if (worst == nullptr || (worst->worst == CheckResult::doubtful && verdict.result != Result::exact)) return verdict;
  verdict.blames_remedy = worst->worst == CheckResult::changed;
  verdict.result = verdict.blames_remedy ? Result::wrong : Result::unknown;
  verdict.details.insert(verdict.details.begin(), "without a remedy: " + verdict.headline);
  verdict.headline = fmt::format("{} is meant to keep the recipe, {}", worst->remedy.description,
                                 verdict.blames_remedy ? "and does not" : "but was not seen to");
  verdict.details.emplace_back(worst->finished
                                   ? "hint: train on every micro-batch of an update, weigh each by its share, and step "
                                     "the schedule once in an update; or run with --no-adapt"
                                   : "hint: give the setting a lowest value that the trainer accepts (floor=N in "
                                     "--knob), or run with --no-adapt");
  return verdict;
}

void print_progress(const std::string& text) { fmt::print(stderr, "supervise: {}\n", text); }

class Drill {
 public:
  Drill(const std::vector<std::string>& command, Options options, fs::path folder)
      : command_(command), options_(std::move(options)), folder_(std::move(folder)) {
    options_.fresh = false;
    options_.standby = false;  // A kill could hit a standby instead of a rank.
    // The drill's failures are not real, so nobody is notified of them.
    options_.on_event.clear();
    options_.mirror.clear();
    options_.prometheus.clear();
    options_.logs = {};  // They could hide the output that trials are compared by.
    options_.cluster = {.nodes = 1, .requeue = false};
  }

  Verdict run() {
    Verdict verdict = check_resume();
    // After a wrong resume, no difference could be put down to a remedy.
    if (!reference_runs_ || verdict.result == Result::wrong) return verdict;
    reference_runs_->exact = verdict.result == Result::exact;
    const auto& failures = reference_runs_->resumed.history.failures;
    for (const Remedy& remedy : remedies_for(failures.front().knobs, options_)) {
      print_progress(fmt::format("running it again, with a kill and then the remedy {}", remedy.description));
      verdict.rehearsals.push_back(
          rehearse(command_, options_for("remedy-" + remedy.name, 2), *reference_runs_, remedy));
    }
    return with_remedies(std::move(verdict));
  }

 private:
  Verdict check_resume() {
    print_progress(fmt::format("running the job undisturbed, with its output in {}/undisturbed.log", folder_.string()));
    const TrialResult first = run_undisturbed("undisturbed");
    if (first.exit_code != 0)
      return {Result::unknown, "the job does not finish even undisturbed", first.why_unfinished()};
    if (!first.history.linked) return drill_wrapped(first);
    if (first.history.newest && !first.final_state()->catalog().values.empty()) return drill_linked(first);
    return {Result::unknown,
            "the trainer links a Worker, but saved nothing",
            {"hint: call track(), restore(), step() and finish()"}};
  }

  [[nodiscard]] Options options_for(const std::string& name, int max_restarts) const {
    Options options = options_;
    options.adapt = false;  // A remedy would change the arithmetic.
    options.run_dir = folder_ / name;
    options.max_restarts = max_restarts;
    return options;
  }

  [[nodiscard]] TrialResult run_undisturbed(const char* name) const {
    Trial trial(command_, options_for(name, 0));
    return TrialResult(trial);
  }

  /// The verdict when the trial with kills did not finish.
  static Verdict unfinished(const TrialResult& killed, bool was_killed) {
    if (was_killed && killed.exit_code != exit_code::stopped)
      return {Result::wrong, "after a kill, the job does not finish", killed.why_unfinished()};
    return {Result::unknown, "the second run ended early, and not because of a kill", killed.why_unfinished()};
  }

  [[nodiscard]] Verdict drill_linked(const TrialResult& first) {
    const std::int64_t steps = first.history.durable_step();
    const std::vector<std::int64_t> halts = halts_for(steps);
    if (halts.empty()) {
      return {Result::unknown,
              fmt::format("a job of {} has no middle to resume in", counted(steps, "step")),
              {"hint: let it train for a few dozen steps"}};
    }
    print_progress(fmt::format("it took {}; running it again, with kills", counted(steps, "step")));
    Options options = options_for("killed", 2);
    if (std::holds_alternative<Automatic>(options.checkpoint_every))
      options.checkpoint_every = Steps{interval_for(steps)};
    options.keep.last = std::max(options.keep.last, 3);  // A rehearsal compares these checkpoints' generators.
    Trial trial(command_, options, halts.front());
    const int sent = inject_kills(trial, halts);
    const TrialResult killed(trial);
    if (killed.exit_code != 0) return unfinished(killed, sent > 0);

    // Only a restore in the middle of training proves anything.
    Lines places;
    for (const event::Restored& restored : killed.restores) {
      if (restored.step > 0 && restored.step < steps)
        places.push_back(fmt::format("{} (from {})", restored.step, restored.from_memory ? "memory" : "disk"));
    }
    // After a kill that follows the last step, no loss is left to compare.
    if (sent == 0 || places.empty() || (first.final_loss() && !killed.final_loss())) {
      return {Result::unknown,
              sent == 0 || killed.history.failures.empty()
                  ? "the job ended before a kill could land"
                  : "no kill was followed by a restore in the middle of training",
              {"hint: have every run of the job take the same number of steps"}};
    }
    reference_runs_ = {first, killed};
    return judge(
        first, killed,
        {fmt::format("it resumed at step{} {} of {}", places.size() > 1 ? "s" : "", fmt::join(places, ", "), steps)});
  }

  [[nodiscard]] Verdict judge(const TrialResult& first, const TrialResult& killed, Lines lines) {
    std::vector<Difference> wrong = differences(first, killed);
    std::vector<Difference> nondeterministic;
    if (!wrong.empty()) {
      const TrialResult second = run_undisturbed_again();
      if (second.exit_code != 0)
        return {Result::unknown, "a second undisturbed run did not finish", second.why_unfinished()};
      nondeterministic = differences(first, second);
      for (const Difference& one : nondeterministic) reference_runs_->nondeterministic.insert(one.value);
      remove_all_of(nondeterministic, wrong);
    }
    // A generator that was never seeded, or a clock, does no harm if it has no effect on the results.
    const auto state = first.final_state();
    const bool results_agree = (first.final_loss() || has_weights(state->catalog())) &&
                               std::ranges::none_of(nondeterministic, &Difference::is_result);
    if (!results_agree && !std::ranges::all_of(nondeterministic, &Difference::generator))
      return not_deterministic(nondeterministic, wrong);
    note_ignored(nondeterministic, "they differ even between undisturbed runs, with no effect on the rest", lines);
    if (!wrong.empty()) {
      Verdict verdict = resumes_wrongly(wrong, lines);
      verdict.details.emplace_back(
          "hint: a restart goes on after a step, so do an epoch's closing work before calling step()");
      return verdict;
    }
    const auto compared = std::ssize(state->catalog().values) - std::ssize(nondeterministic);
    lines.push_back(
        fmt::format("compared: {} in {}", counted(compared, "value"), fmt::join(state->catalog().tracked, ", ")));
    return {Result::exact,
            fmt::format("after {}, the job ends as it does undisturbed, bit for bit",
                        counted(std::ssize(killed.history.failures), "kill")),
            lines};
  }

  /// A difference after kills means something only if two undisturbed runs agree.
  [[nodiscard]] TrialResult run_undisturbed_again() const {
    print_progress("the results differ; running it undisturbed again, to see if it repeats itself");
    return run_undisturbed("repeated");
  }

  static Verdict resumed_by_itself(const OwnCheckpoint& left) {
    return {Result::unknown,
            fmt::format(
                "a later run saved nothing: the trainer seems to resume by itself from {}, which an earlier one left",
                left.path.string()),
            {"hint: empty that folder, leave the resume flag out of the command, and name it with --knob resume=FLAG"}};
  }

  [[nodiscard]] Verdict drill_wrapped(const TrialResult& first) {
    const WrappedCommand wrapped(command_, options_);
    if (wrapped.describe_resume().empty()) {
      return {Result::unknown,
              "supervise takes no snapshots of this trainer, and knows no flag that makes it resume",
              {"no checkpoint of its own is known, so a restart begins from zero unless it resumes by itself",
               "hint: name its resume flag with --knob resume=FLAG, or link a Worker"}};
    }
    const auto left = last_saved(wrapped, first.run_dir, options_.ranks);
    if (!left) {
      return {
          Result::unknown,
          "the trainer was not seen to save a checkpoint of its own",
          {wrapped.describe_resume(),
           "hint: have it save several times, into an empty folder: it may have resumed from an earlier run's end"}};
    }
    const OutputDigests expected(left->path, first.last_line());
    const SavedOutput first_output(left->path, folder_ / "undisturbed.end");
    print_progress("running it again, with a kill once it has saved");
    Trial trial(command_, options_for("killed", 2));
    const auto saved = kill_after_save(trial, wrapped, options_.ranks);
    const TrialResult killed(trial);
    if (killed.exit_code != 0) return unfinished(killed, saved.has_value());
    const auto last = last_saved(wrapped, killed.run_dir, options_.ranks);
    if (!last) return resumed_by_itself(*left);
    const auto resumed = killed.history.own_checkpoint;
    if (!saved || !resumed || last->order <= *resumed) {
      return {Result::unknown,
              "no kill landed between two of the trainer's own checkpoints",
              {wrapped.describe_resume(),
               "hint: have it save several times in a few seconds, and see that it does not resume by itself from " +
                   left->path.string() + ", which the first run left"}};
    }
    reference_runs_ = {
        .undisturbed = first, .resumed = killed, .saved = {first_output, {last->path, folder_ / "killed.end"}}};
    return judge_wrapped(
        wrapped, expected, *last, killed,
        {fmt::format("it was killed after saving {}, was restarted, and finished", saved->path.string())});
  }

  [[nodiscard]] Verdict judge_wrapped(const WrappedCommand& wrapped, const OutputDigests& expected,
                                      const OwnCheckpoint& last, const TrialResult& killed, Lines lines) const {
    const OutputDigests found(last.path, killed.last_line());
    std::vector<Difference> wrong = expected.differences(found);
    std::vector<Difference> pickles = wrong;
    std::erase_if(pickles, [](const Difference& one) { return one.is_result; });
    remove_all_of(pickles, wrong);
    note_ignored(pickles, "a pickle's bytes can differ where its values do not", lines);
    if (!wrong.empty()) {
      const TrialResult second = run_undisturbed_again();
      if (second.exit_code != 0)
        return {Result::unknown, "a second undisturbed run did not finish", second.why_unfinished()};
      const auto again = last_saved(wrapped, second.run_dir, options_.ranks);
      if (!again) return resumed_by_itself(last);
      const std::vector<Difference> nondeterministic = expected.differences({again->path, second.last_line()});
      note_ignored(nondeterministic, "they differ between undisturbed runs", lines);
      remove_all_of(nondeterministic, wrong);
    }
    if (!wrong.empty()) return resumes_wrongly(wrong, lines);
    const Lines same = expected.agreements(found);
    for (const std::string& what : same) lines.push_back("compared: " + what);
    if (!same.empty()) return {Result::exact, "after a kill, what could be compared is as it is undisturbed", lines};
    lines.emplace_back("hint: seed every generator, and print a final loss or a hash of the weights as the last line");
    return {Result::unknown, "supervise takes no snapshots of this trainer, and it leaves nothing that can be compared",
            lines};
  }

  const std::vector<std::string>& command_;
  Options options_;
  fs::path folder_;
  std::optional<ReferenceRuns> reference_runs_;  ///< Set once the job has resumed after a kill and finished.
};

/// Makes a new folder, so that no run of the user's is ever touched.
fs::path make_folder(const fs::path& given) {
  const fs::path parent = given.empty() ? ".supervise" : given;
  std::error_code ignored;
  if (fs::create_directories(parent, ignored) && given.empty()) std::ofstream(parent / ".gitignore") << "*\n";
  std::string name = parent / "drill-XXXXXX";
  if (::mkdtemp(name.data()) != nullptr) return name;
  throw Error(fmt::format("cannot make a folder in {}: {}", parent.string(), std::strerror(errno)),
              "choose a writable folder with --run-dir");
}

void print(const Verdict& verdict) {
  constexpr std::array<std::pair<const char*, Colour>, 3> words{{{"resumes exactly", Colour::green},
                                                                 {"does not resume correctly", Colour::red},
                                                                 {"cannot tell", Colour::yellow}}};
  const auto [word, colour] = words.at(static_cast<std::size_t>(verdict.result));
  const auto print_lines = [](const std::string& heading, const Lines& lines) {
    fmt::print("{}\n", heading);
    for (const std::string& line : lines) fmt::print("  {}\n", policies::printable(line, 1000));
  };
  print_lines(Painter(STDOUT_FILENO)(colour, verdict.blames_remedy ? "a remedy changes the results" : word) + ": " +
                  verdict.headline,
              verdict.details);
  for (const auto& [remedy, worst, lines, finished] : verdict.rehearsals) {
    const std::string claim =
        remedy.caveat.empty() ? "meant to keep the recipe" : "can change results: " + remedy.caveat;
    print_lines(policies::printable(fmt::format("remedy {} ({})", remedy.description, claim), 1000), lines);
  }
}

}  // namespace

int run_drill(const std::vector<std::string>& command, const Options& options) {
  validate(options);
  if (options.cluster.nodes > 1)
    throw Error("a drill runs on one node", "leave out --nnodes, and use -n for its ranks");
  find_program(command.front());
  std::ignore = WrappedCommand(command, options);
  const fs::path folder = make_folder(options.run_dir);
  try {
    const Verdict verdict = Drill(command, options, folder).run();
    if (verdict.result == Result::exact) {
      fs::remove_all(folder);
    } else {
      print_progress("the runs are kept in " + folder.string());
    }
    print(verdict);
    return static_cast<int>(verdict.result);
  } catch (const Interrupted& stop) {
    fs::remove_all(folder);
    return 128 + stop.signal;
  }
}

}  // namespace supervise::drill
