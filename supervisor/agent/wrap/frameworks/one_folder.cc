#include "supervisor/agent/wrap/frameworks/one_folder.h"

#include <fmt/format.h>

#include "supervisor/agent/wrap/files/paths.h"

namespace supervise::supervisor {
namespace {

namespace fs = std::filesystem;

fs::path folder_of(const OwnCheckpoint& checkpoint) {
  return fs::absolute(checkpoint.path).lexically_normal().parent_path();
}

/// The folder that Hydra made for the start that saved the checkpoint, if the checkpoint is in it.
std::optional<fs::path> hydra_folder(const OwnCheckpoint& checkpoint) {
  for (fs::path folder = folder_of(checkpoint); folder.has_relative_path(); folder = folder.parent_path()) {
    if (is_same_file(folder, ".")) break;
    if (path_exists(folder / ".hydra/hydra.yaml")) return folder;
  }
  return std::nullopt;
}

}  // namespace

void keep_hydra_folder(Preparation& attempt) {
  const Trainer& trainer = attempt.trainer;
  const auto folder = attempt.checkpoint ? hydra_folder(*attempt.checkpoint) : std::nullopt;
  const auto* const given = trainer.line().find("hydra.run.dir");
  const bool is_fixed = given != nullptr && given->literal && given->value.value_or("").find("${") == std::string::npos;
  if (!folder || is_fixed) return;
  // A sweep has a folder for each job. Lightning's CSVLogger deletes its earlier rows if it meets its version again.
  const auto* const short_flag = trainer.line().find("-m");
  const bool sweeps = trainer.setting("--multirun") || (short_flag != nullptr && !short_flag->of_launcher);
  if (sweeps || trainer.source_matches(R"(CSVLogger\([^)]*version\s*=)")) {
    attempt.warn_unless_attached(
        fmt::format("Hydra gives this restart a new folder; the earlier output stays in {}", folder->string()));
    return;
  }
  attempt.rewrite.set("hydra.run.dir", folder->string());
  // The first attempt's record of its config stays as it is.
  attempt.rewrite.set("hydra.output_subdir", fmt::format(".hydra-attempt-{}", attempt.request.attempt));
}

void keep_timm_folder(Preparation& attempt) {
  const Trainer& trainer = attempt.trainer;
  if (!attempt.checkpoint) return;
  attempt.warn_unless_attached(
      "timm forgets its best score on a restart, so model_best.pth.tar will be the best since then; the earlier "
      "checkpoint-N files stay");
  if (trainer.find_option("--experiment") != nullptr || trainer.declared("--experiment") == nullptr) return;
  const fs::path folder = folder_of(*attempt.checkpoint);
  // Older versions also name their W&B project after it.
  if (trainer.setting("--log-wandb") && trainer.source_has("project=args.experiment")) {
    attempt.warn_unless_attached(
        fmt::format("timm gives this restart a new folder; the earlier output stays in {}", folder.string()));
    return;
  }
  attempt.rewrite.set("--experiment", folder.filename().string());
}

}  // namespace supervise::supervisor
