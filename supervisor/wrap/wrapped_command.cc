#include "supervisor/wrap/wrapped_command.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "policies/decision/remedies.h"
#include "policies/knobs/spelling.h"
#include "supervisor/wrap/binding.h"

#include "supervisor/wrap/frameworks/framework.h"
#include "supervisor/wrap/resume/choose.h"

namespace supervise::supervisor {
namespace {

namespace fs = std::filesystem;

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

/// A missing or mistyped resume knob would otherwise show only after the first crash.
std::optional<std::string> doubt_about_resuming(const Trainer& trainer, const std::vector<Binding>& bindings) {
  if (!trainer.presets().empty() || !trainer.source_has("add_argument(")) return std::nullopt;
  const auto binding = std::ranges::find(bindings, Role::resume, [](const Binding& each) { return each.knob.role; });
  if (binding != bindings.end()) {
    const policies::Target& target = binding->spec.target;
    const bool unknown = target.kind == policies::Target::Kind::option && target.name.starts_with("--") &&
                         !binding->given && !trainer.declared_flag(target.name);
    if (!unknown) return std::nullopt;
    return fmt::format("a restart will add {}, which the script does not seem to declare", target.name);
  }
  if (trainer.source_has("import supervise") || trainer.source_has("from supervise")) return std::nullopt;
  for (const char* name : {"--resume", "--resume_from", "--resume_from_checkpoint", "--restore_file"}) {
    const auto flag = trainer.declared_flag(name);
    if (flag && !trainer.setting(*flag))
      return fmt::format("a restart will begin from zero, unless you add --knob resume={}", *flag);
  }
  return std::nullopt;
}

}  // namespace

struct WrappedCommand::Parts {
  Parts(std::vector<std::string> command, const Options& options)
      : trainer(std::move(command), options),
        bindings(find_bindings(trainer, options.knobs)),
        resume(trainer, bindings) {}

  [[nodiscard]] std::int64_t ranks(const LaunchRequest& request) const {
    for (const auto& binding : bindings) {
      if (binding.knob.role == Role::ranks) return value_for(binding, request).value_or(1) * request.nodes;
    }
    return (request.ranks ? *request.ranks : trainer.local_ranks().value_or(1)) * request.nodes;
  }

  [[nodiscard]] Ledger ledger(const LaunchRequest& request) const {
    Ledger ledger(request.run_dir);
    if (ledger.begun()) ledger.reject(request.rejected);
    return ledger;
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

  Launch prepare(const LaunchRequest& request, bool dry) const {
    Launch launch;
    Rewrite rewrite(trainer, request.run_dir / "wrap" / fmt::format("attempt-{}", request.attempt), dry);
    Preparation attempt{.trainer = trainer,
                        .request = request,
                        .ranks = ranks(request),
                        .rewrite = rewrite,
                        .warnings = launch.warnings};
    if (!trainer.line().editable()) {
      launch.warnings.emplace_back("the shell string is too involved to edit safely, so no option in it is a knob");
    }
    if (auto doubt = doubt_about_resuming(trainer, bindings)) launch.warnings.push_back(std::move(*doubt));
    apply_knobs(attempt);
    keep_one_wandb_run(trainer, request.run_id, rewrite);
    choose_checkpoint(resume, attempt);
    if (attempt.checkpoint) attempt.checkpoint_argument = argument_for(attempt.checkpoint->path);

    for (const auto* preset : trainer.presets()) {
      const bool changed = attempt.batch_changed && !preset->fidelity_after_change.empty();
      if (attempt.fidelity.empty()) attempt.fidelity = changed ? preset->fidelity_after_change : preset->fidelity;
      for (const auto option : preset->dropped_on_resume) {
        if (attempt.checkpoint) rewrite.drop(option);
      }
      framework(*preset).prepare(attempt);
    }
    if (!attempt.checkpoint_argument.empty() || (request.attempt > 1 && resume.tells_unseen())) {
      resume.tell(attempt.checkpoint_argument, rewrite);
    }
    launch.resumes_from = attempt.checkpoint;
    launch.resume = describe_resume(attempt);
    rewrite.finish(launch);
    return launch;
  }

  /// A trainer may change its working directory, as Hydra does, so the path is absolute.
  static std::string argument_for(const fs::path& checkpoint) {
    return fs::absolute(checkpoint).lexically_normal().string();
  }

  [[nodiscard]] std::string describe_resume(const Preparation& attempt) const {
    if (attempt.checkpoint) {
      const bool other_batch = attempt.batch_changed && !policies::keeps_global_batch(attempt.knobs);
      return fmt::format("from {} ({})", attempt.checkpoint->path.string(),
                         other_batch                ? "with another global batch, so data may be replayed"
                         : attempt.fidelity.empty() ? "its own checkpoint, as exact as the trainer's resume is"
                                                    : attempt.fidelity);
    }
    if (attempt.from_given)
      return fmt::format("from {} again: it has saved nothing newer", attempt.from_given->string());
    if (resume.way() == Resume::Way::by_itself || resume.tells_unseen()) {
      return "from the checkpoint that the trainer finds itself, or from the start if there is none";
    }
    if (resume.way() == Resume::Way::unknown || attempt.request.attempt == 1) return "";
    return fmt::format("FROM THE START: no complete checkpoint of this run is in {}",
                       fmt::join(resume.places(), " or "));
  }

  Trainer trainer;
  std::vector<Binding> bindings;
  Resume resume;
};

WrappedCommand::WrappedCommand(std::vector<std::string> command, const Options& options)
    : parts_(std::make_shared<const Parts>(std::move(command), options)) {}

std::vector<Knob> WrappedCommand::knobs() const {
  std::vector<Knob> knobs;
  for (const auto& binding : parts_->bindings) {
    if (!binding.follows_ranks) knobs.push_back(binding.knob);
  }
  return knobs;
}

bool WrappedCommand::allows_fewer_ranks() const {
  // A list of devices, or a count that differs from ours, cannot be kept in step with -n.
  const bool follows = std::ranges::any_of(parts_->bindings, &Binding::follows_ranks);
  const auto devices = parts_->trainer.setting("--trainer.devices");
  return can_resume_on_fewer_ranks(parts_->trainer) && (follows || !devices || devices == "auto");
}

Launch WrappedCommand::prepare(const LaunchRequest& request) const { return parts_->prepare(request, false); }

Launch WrappedCommand::preview(const LaunchRequest& request) const { return parts_->prepare(request, true); }

std::optional<OwnCheckpoint> WrappedCommand::newest_checkpoint(const LaunchRequest& request) const {
  if (parts_->resume.places().empty()) return std::nullopt;
  return parts_->resume.choose(parts_->trainer, parts_->ledger(request), request.run_dir, parts_->ranks(request))
      .checkpoint;
}

std::optional<policies::Finding> WrappedCommand::hidden_failure(const LaunchRequest& request,
                                                                const policies::Evidence& evidence) const {
  for (const auto* preset : parts_->trainer.presets()) {
    const auto find = framework(*preset).find_hidden_failure;
    if (find == nullptr) continue;
    const Ledger ledger = parts_->ledger(request);
    auto candidates = search(parts_->resume.places(), request.run_dir);
    std::erase_if(candidates, [&](const Candidate& candidate) { return ledger.passes_over(candidate); });
    rank_candidates(candidates);
    std::string output;
    for (const auto& rank : evidence.ranks) output += rank.output;
    if (auto finding = find(candidates.empty() ? std::nullopt : std::optional(candidates[0].path), output))
      return finding;
  }
  return std::nullopt;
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
  return fmt::format("the trainer finds its own checkpoint{}; progress is looked for in {}",
                     resume.way() == Resume::Way::by_word ? " when it is given " + knob->name : "", where);
}

}  // namespace supervise::supervisor
