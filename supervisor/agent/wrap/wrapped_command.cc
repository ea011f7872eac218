#include "supervisor/agent/wrap/wrapped_command.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <mutex>

#include "policies/decision/recipe.h"
#include "policies/decision/remedies.h"
#include "policies/knobs/spelling.h"
#include "supervise/error.h"
#include "supervisor/agent/wrap/binding.h"
#include "supervisor/agent/wrap/files/paths.h"
#include "supervisor/base/system.h"
#include "supervisor/run_dir/journal.h"

#include "supervisor/agent/wrap/frameworks/framework.h"
#include "supervisor/agent/wrap/resume/outlook.h"
#include "supervisor/agent/wrap/resume/restart.h"
#include "supervisor/agent/wrap/resume/saved_files.h"
#include "supervisor/agent/wrap/resume/set_aside.h"
#include "supervisor/run_dir/layout.h"

namespace supervise::supervisor {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

// A C++ trainer links its Worker at once, and a Python one after its imports and its model.
constexpr auto time_to_link = 5s;
constexpr auto time_to_import = 120s;
constexpr const char* import_of_torch =
    R"(\b(?:from +|import +(?:[\w.]+(?: +as +\w+)? *, *)*)(torch|transformers|trl|(pytorch_)?lightning)\b)"
    R"(|\b(trl|accelerate|axolotl|llamafactory-cli|swift|yolo) )";

std::optional<std::int64_t> value_for(const Binding& binding, const LaunchRequest& request) {
  if (binding.follows_ranks && request.ranks) return request.ranks;
  const Knob* const adapted = policies::find_knob(request.knobs, binding.knob.name);
  return adapted == nullptr ? binding.knob.value : adapted->value;
}

/// DataLoader refuses these options when it has no workers.
void drop_worker_options(const Trainer& trainer, Rewrite& rewrite) {
  std::vector<std::string> names{"--dataloader_prefetch_factor", "--dataloader_persistent_workers"};
  for (const auto& option : trainer.line().options()) names.push_back(option.name);
  for (const auto& name : names) {
    const std::string plain = policies::plain_name(name);
    if (plain.ends_with("prefetch_factor") || plain.ends_with("persistent_workers")) rewrite.drop(name);
  }
}

/// A sweep's agent names its runs itself.
void keep_one_wandb_run(const Trainer& trainer, std::string id, Rewrite& rewrite) {
  if (id.empty() || trainer.environment("WANDB_SWEEP_ID")) return;
  std::ranges::replace_if(id, [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '_'; }, '-');
  rewrite.offer_environment("WANDB_RUN_ID", id.substr(id.size() - std::min<std::size_t>(id.size(), 64)));
  rewrite.offer_environment("WANDB_RESUME", "allow");
}

/// A mistyped resume knob would otherwise show only after the first crash.
std::optional<std::string> doubt_about_resuming(const Trainer& trainer, const std::vector<Binding>& bindings) {
  const auto binding = std::ranges::find(bindings, Role::resume, [](const Binding& each) { return each.knob.role; });
  if (!trainer.presets().empty() || !trainer.source_has("add_argument(") || binding == bindings.end())
    return std::nullopt;
  const policies::Target& target = binding->spec.target;
  const bool unknown = target.kind == policies::Target::Kind::option && target.name.starts_with("--") &&
                       !binding->given && !trainer.declared_flag(target.name);
  if (!unknown) return std::nullopt;
  return fmt::format("a restart will add {}, which the script does not seem to declare", target.name);
}

/// Edited copies of config files go into the run directory. A full disk must not end the run, so on one node they then
/// go among the temporary files.
fs::path folder_for_copies(const fs::path& run_dir, std::int64_t attempt, const NodeAssignment& node) {
  constexpr std::uintmax_t room_needed = 1 << 20;
  std::error_code error;
  const bool is_full = fs::space(run_dir, error).available < room_needed && !error;
  const fs::path temporary = fs::temp_directory_path(error) / ("supervise-" + random_hex(16));
  // Nodes may have different files under one name.
  return (is_full && !error && node.nodes == 1 ? temporary : run_dir) / wrap_name /
         fmt::format("{}{}{}", wrap_attempt_prefix, attempt,
                     node.index == 0 ? "" : fmt::format("-node-{}", node.index));
}

bool edits_arguments(const Setting& setting) { return setting.target.kind != policies::Target::Kind::environment; }

/// `python /usr/bin/trl sft` is the same program as `trl sft`.
bool is_same_program(const policies::CommandLine& one, const policies::CommandLine& other) {
  return fs::path(one.script()).filename() == fs::path(other.script()).filename();
}

}  // namespace

/// The parts for the last Invocation that was asked for. Making them reads the config files, which must happen once.
struct WrappedCommand::Observed {
  std::vector<std::string> command;
  Options options;
  std::mutex mutex = {};
  std::optional<Invocation> seen = {};
  std::shared_ptr<const Parts> parts = {};
};

struct WrappedCommand::Parts {
  Parts(std::vector<std::string> command, const Options& options, const std::optional<Invocation>& seen = {})
      : trainer(std::move(command), options, seen),
        bindings(find_bindings(trainer, options.knobs, &knob_warnings)),
        resume(trainer, bindings),
        fresh(options.fresh),
        observes(options.observe) {}

  [[nodiscard]] bool is_inside() const { return trainer.seen() && trainer.seen()->inside; }

  [[nodiscard]] std::vector<Knob> knobs() const {
    std::vector<Knob> knobs;
    for (const auto& binding : bindings) {
      if (!binding.follows_ranks) knobs.push_back(binding.knob);
    }
    return knobs;
  }

  [[nodiscard]] bool allows_fewer_ranks() const {
    // A list of devices, or a count that differs from ours, cannot be kept in step with -n.
    const bool follows = std::ranges::any_of(bindings, &Binding::follows_ranks);
    const auto devices = trainer.setting("--trainer.devices");
    return can_resume_on_fewer_ranks(trainer) && (follows || !devices || devices == "auto");
  }

  [[nodiscard]] std::int64_t ranks(const LaunchRequest& request) const {
    for (const auto& binding : bindings) {
      if (binding.knob.role == Role::ranks) return value_for(binding, request).value_or(1) * request.nodes;
    }
    return (request.ranks ? *request.ranks : trainer.local_ranks().value_or(1)) * request.nodes;
  }

  /// Whether this attempt or an earlier one may train on other samples, or with other rates, than the user's command.
  [[nodiscard]] bool changes_results(const Preparation& attempt) const {
    std::vector<Knob> own;
    own.reserve(bindings.size());
    for (const auto& binding : bindings) own.push_back(binding.knob);
    const LaunchRequest& request = attempt.request;
    return request.changes_results || (request.ranks && request.ranks != trainer.supervised_ranks()) ||
           (!request.corrected && !policies::keeps_recipe(own, attempt.knobs));
  }

  void apply_knobs(Preparation& attempt) const {
    for (const auto& binding : bindings) {
      Knob& knob = attempt.knobs.emplace_back(binding.knob);
      knob.value = value_for(binding, attempt.request);
      if (!knob.value || knob.value == binding.knob.value) continue;
      apply(binding, *knob.value, attempt.rewrite);
      if (knob.role == Role::loader_workers && knob.value == 0) drop_worker_options(trainer, attempt.rewrite);
      if (knob.role == Role::batch || knob.role == Role::ranks) attempt.batch_changed = true;
    }
    if (attempt.request.ranks && attempt.request.ranks != trainer.supervised_ranks()) attempt.batch_changed = true;
  }

  AttemptPlan plan(const LaunchRequest& request, bool dry) const {
    AttemptPlan plan;
    plan.warnings = plan.knob_warnings = knob_warnings;
    Rewrite rewrite(trainer, folder_for_copies(request.run_dir, request.attempt, {.nodes = request.nodes}), dry);
    Preparation attempt{.trainer = trainer,
                        .request = request,
                        .ranks = ranks(request),
                        .rewrite = rewrite,
                        .warnings = plan.warnings,
                        .resume_warnings = plan.resume_warnings};
    if (!trainer.line().editable()) {
      plan.warnings.emplace_back(
          "the shell string is too involved to edit safely, so no remedy will change an option in it");
      plan.knob_warnings.push_back(plan.warnings.back());
    }
    if (auto doubt = doubt_about_resuming(trainer, bindings)) plan.warnings.push_back(std::move(*doubt));
    apply_knobs(attempt);
    keep_one_wandb_run(trainer, request.run_id, rewrite);
    attempt.changes_results = changes_results(attempt);

    if (!dry) put_back(request);
    const Inventory inventory(trainer, resume, request, attempt.ranks, !request.linked);
    if (request.saves.attempt == 0) start_over(inventory, request, fresh, dry, plan.warnings);
    choose_checkpoint(inventory, attempt);

    for (const auto* preset : trainer.presets()) {
      const bool changed = attempt.batch_changed && !preset->fidelity_after_change.empty();
      if (attempt.fidelity.empty()) attempt.fidelity = changed ? preset->fidelity_after_change : preset->fidelity;
      for (const auto& option : preset->dropped_on_resume) {
        if (attempt.checkpoint) rewrite.drop(option);
      }
      framework(*preset).prepare(attempt);
    }
    arrange_resume(inventory, attempt, plan);
    plan.settings = rewrite.settings();
    plan.edits_inside = is_inside() && std::ranges::any_of(plan.settings, edits_arguments);

    plan.outlook = describe_outlook(trainer, resume);
    const bool has_knob = resume.way() != Resume::Way::unknown;
    const bool may_join =
        request.linked ||
        imports(trainer, observes ? fmt::format("{}|{}", import_of_supervise, import_of_torch) : import_of_supervise);
    plan.time_to_link = may_join ? time_to_import : has_knob ? 0s : time_to_link;
    if (const auto flag = dry && !has_knob ? unused_resume_option(trainer) : std::nullopt)
      plan.warnings.push_back(fmt::format("a restart will begin from zero, unless you add --knob resume={}", *flag));
    return plan;
  }

  [[nodiscard]] std::optional<policies::Finding> hidden_failure(const Inventory& inventory,
                                                                const policies::Evidence& evidence) const {
    const auto& own = inventory.own();
    const auto newest = std::ranges::find_if(
        own, [&](const Candidate& each) { return each.is_ours() && !inventory.is_rejected(each); });
    for (const auto* preset : trainer.presets()) {
      const auto find = framework(*preset).find_hidden_failure;
      if (find == nullptr) continue;
      std::string output;
      for (const auto& rank : evidence.ranks) output += rank.output;
      if (auto finding = find(newest == own.end() ? std::nullopt : std::optional(newest->path), output)) return finding;
    }
    return std::nullopt;
  }

  Trainer trainer;
  std::vector<std::string> knob_warnings;
  std::vector<Binding> bindings;
  Resume resume;
  bool fresh;
  bool observes;
};

WrappedCommand::WrappedCommand(std::vector<std::string> command, const Options& options)
    : parts_(std::make_shared<const Parts>(command, options)),
      observed_(std::make_shared<Observed>(std::move(command), options)) {}

std::shared_ptr<const WrappedCommand::Parts> WrappedCommand::parts_with(const std::optional<Invocation>& seen) const {
  if (!seen || seen->command.size() < 2) return parts_;
  // The user may have given another command since.
  if (!seen->inside && !is_same_program(parts_->trainer.line(), policies::CommandLine(seen->command))) return parts_;
  const std::scoped_lock lock(observed_->mutex);
  if (std::exchange(observed_->seen, seen) == seen) return observed_->parts;
  try {
    return observed_->parts = std::make_shared<const Parts>(seen->inside ? seen->command : observed_->command,
                                                            observed_->options, seen);
  } catch (const Error&) {
    return observed_->parts = parts_;  // A --knob names what only our own command has.
  }
}

report::Described WrappedCommand::interpret(Invocation seen, const std::vector<Setting>& settings,
                                            const std::optional<Invocation>& earlier) const {
  const Trainer& outer = parts_->trainer;
  if (is_within(seen.directory, fs::current_path()))
    seen.directory = normal_path(seen.directory.lexically_relative(fs::current_path()));
  const policies::CommandLine line(seen.command);
  // What our own command has been given since would be taken for the user's own.
  const bool is_unedited = (earlier && earlier->inside) || std::ranges::none_of(settings, edits_arguments);
  // The user's own knobs stay where they are, unless the trainer turns out to have each of them.
  const auto is_trainers = [&](const std::string& spec) {
    const policies::KnobSpec parsed = policies::parse_knob_spec(spec);
    const auto declares = [&](const ParsedOption& option) {
      return std::ranges::count(option.flags, parsed.target.name) > 0;
    };
    return parsed.target.kind == policies::Target::Kind::option &&
           (line.find(parsed.target.name) != nullptr || seen.config.contains(parsed.target.name) ||
            std::ranges::any_of(seen.options, declares));
  };
  const auto outer_knobs = parts_->knobs();
  const bool has_ranks_knob = std::ranges::count(outer_knobs, Role::ranks, &Knob::role) > 0;
  // A console command that has a preset starts its own trainer, with the options that it was given.
  const bool is_known = !outer.presets().empty() && !outer.has_shell_script() && !outer_knobs.empty();
  seen.inside = !is_same_program(outer.line(), line) && is_unedited && !is_known && !has_ranks_knob &&
                std::ranges::all_of(observed_->options.knobs, is_trainers);
  const auto parts = parts_with(seen);
  seen.inside = parts->is_inside();
  return {.invocation = seen,
          .edited = !is_unedited,
          .knobs = parts->knobs(),
          .allows_fewer_ranks = parts->allows_fewer_ranks(),
          .outlook = describe_outlook(parts->trainer, parts->resume),
          .knob_warnings = parts->knob_warnings};
}

std::vector<Knob> WrappedCommand::knobs() const { return parts_->knobs(); }

bool WrappedCommand::allows_fewer_ranks() const { return parts_->allows_fewer_ranks(); }

bool WrappedCommand::sets_python_path() const { return parts_->trainer.sets_python_path(); }

AttemptPlan WrappedCommand::plan(const LaunchRequest& request) const {
  return parts_with(request.invocation)->plan(request, false);
}

Command WrappedCommand::command_with(const std::vector<Setting>& settings, const fs::path& run_dir,
                                     std::int64_t attempt, const NodeAssignment& node,
                                     const std::optional<Invocation>& seen) const {
  const auto parts = parts_with(seen);
  Command edited = apply_settings(parts->trainer, settings, folder_for_copies(run_dir, attempt, node), false);
  if (!parts->is_inside()) return edited;
  if (std::ranges::any_of(settings, edits_arguments)) {
    edited.inside_as_seen = parts->trainer.seen()->command;
    edited.inside = edited.command;
  }
  edited.command = observed_->command;
  return edited;
}

Launch WrappedCommand::preview(const LaunchRequest& request) const {
  const AttemptPlan plan = parts_->plan(request, true);
  return {plan, apply_settings(parts_->trainer, plan.settings, folder_for_copies(request.run_dir, request.attempt, {}),
                               true)};
}

WrappedResult WrappedCommand::end_attempt(const LaunchRequest& request, const policies::Evidence& evidence,
                                          const std::vector<from_observer::Saved>& saves) const {
  const auto parts = parts_with(request.invocation);
  const Inventory inventory(parts->trainer, parts->resume, request, parts->ranks(request), false, saves);
  WrappedResult result{inventory.unrecorded(), inventory.newest(), parts->hidden_failure(inventory, evidence)};
  put_back(request);
  return result;
}

std::optional<OwnCheckpoint> WrappedCommand::newest_checkpoint(LaunchRequest request) const {
  if (request.saves.attempt == 0) {
    const History history = read_journal(request.run_dir).history;
    request.saves = history.saves;
    if (history.described) request.invocation = history.described->invocation;
  }
  const auto parts = parts_with(request.invocation);
  return Inventory(parts->trainer, parts->resume, request, parts->ranks(request)).newest();
}

std::vector<SavedFiles> WrappedCommand::saved_files(const LaunchRequest& request) const {
  const auto parts = parts_with(request.invocation);
  if (request.linked && parts->resume.way() == Resume::Way::unknown) return {};
  return list_saved_files(Inventory(parts->trainer, parts->resume, request, parts->ranks(request)));
}

Placement WrappedCommand::placement_of(const fs::path& entry, const std::vector<fs::path>& files,
                                       const SavedCheckpoint& saved) const {
  return find_placement(entry, files, saved, parts_->trainer, parts_->resume);
}

std::vector<std::string> WrappedCommand::presets() const {
  std::vector<std::string> names;
  for (const auto* preset : parts_->trainer.presets()) names.emplace_back(preset->name);
  return names;
}

std::string WrappedCommand::describe_resume() const {
  const Resume& resume = parts_->resume;
  const auto knobs = this->knobs();
  const auto knob = std::ranges::find(knobs, Role::resume, &Knob::role);
  if (knob == knobs.end()) return "";
  const std::string where = fmt::format("{}", fmt::join(resume.places(), " or "));
  if (resume.way() == Resume::Way::by_path) {
    return fmt::format("{} is given the newest complete checkpoint of this run in {}", knob->name, where);
  }
  const std::string word = resume.spec().on ? '=' + *resume.spec().on : "";
  return fmt::format("the trainer finds its own checkpoint{}; progress is looked for in {}",
                     resume.way() == Resume::Way::by_word ? " when it is given " + knob->name + word : "", where);
}

}  // namespace supervise::supervisor
