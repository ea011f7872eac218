#include <fmt/format.h>

#include <algorithm>
#include <fstream>

#include "policies/knobs/knob_spec.h"
#include "policies/knobs/recognise.h"
#include "supervisor/agent/wrap/frameworks/framework.h"
#include "supervisor/agent/wrap/resume/search.h"

namespace supervise::supervisor {
namespace {

namespace fs = std::filesystem;

/// The values of options and config keys whose names end so, as a callback's `init_args.dirpath` does.
std::vector<std::string> settings_ending(const Trainer& trainer, std::string_view end) {
  std::vector<std::string> values;
  for (const auto& option : trainer.line().options()) {
    if (option.name.ends_with(end) && option.literal && option.value) values.push_back(*option.value);
  }
  for (const auto& config : trainer.configs()) {
    for (const auto& [key, value] : config.entries()) {
      if (key.ends_with(end) && value != "null") values.push_back(value);
    }
  }
  return values;
}

std::vector<std::string> log_folders(const Trainer& trainer) {
  auto folders = settings_ending(trainer, "save_dir");
  for (auto& folder : settings_ending(trainer, "root_dir")) folders.push_back(std::move(folder));
  for (const auto& option : trainer.line().options()) {
    const bool is_file = option.value.value_or("").ends_with(".ckpt") || option.name == "--ckpt_path";
    if (option.value && option.literal && !is_file && policies::names_output_folder(option.name))
      folders.push_back(*option.value);
  }
  if (folders.empty()) folders.emplace_back(".");
  return folders;
}

void amend_lightning_knobs(const Trainer& trainer, std::vector<std::string>& specs) {
  if (trainer.source_has("automatic_optimization = False") || trainer.source_has("GradientAccumulationScheduler")) {
    std::erase_if(specs, [](const std::string& spec) { return spec.starts_with("accumulation="); });
  }
  // Such a LightningCLI has no subcommands, and it is only they that take --ckpt_path.
  if (trainer.source_matches(R"(\brun\s*=\s*False)") && !trainer.source_has("ckpt_path"))
    std::erase_if(specs, [](const std::string& spec) { return spec.starts_with("resume=--ckpt_path"); });
  auto folders = settings_ending(trainer, "dirpath");
  if (folders.empty()) {
    folders = log_folders(trainer);
    // The script or an inline callback chooses a folder that we cannot read off.
    const bool hidden = trainer.source_has("dirpath") ||
                        std::ranges::any_of(trainer.line().words(),
                                            [](const auto& word) { return word.find("dirpath") != std::string::npos; });
    if (hidden) folders.emplace_back(".");
  }
  for (auto& spec : specs) {
    if (!spec.starts_with("resume=")) continue;
    for (const auto& folder : folders)
      spec += fmt::format(",from={}/**/*.ckpt", policies::escape_for_knob_spec(folder));
  }
}

bool has_fixed_version(const Trainer& trainer) {
  return !settings_ending(trainer, "version").empty() || trainer.source_has("version=");
}

/// LightningCLI refuses to start where it has saved its config before, so that file is renamed. A config that the
/// command names is the user's own, and stays.
void set_config_aside(const fs::path& config, const Preparation& attempt) {
  if (attempt.rewrite.dry() || spelling_of(attempt.trainer, config)) return;
  std::error_code ignored;
  fs::rename(config, config.parent_path() / fmt::format("config.attempt-{}.yaml", attempt.request.attempt - 1),
             ignored);
}

/// Renames the configs that this run saved, unless the restart gets a new version_N folder anyway.
void set_saved_configs_aside(const Preparation& attempt) {
  const Trainer& trainer = attempt.trainer;
  const bool fixed_version = has_fixed_version(trainer);
  std::vector<std::string> places;
  for (const auto& folder : log_folders(trainer)) places.push_back(trainer.locate(folder).string() + "/**/config.yaml");
  const auto began = attempt.request.saves.run_began;
  for (const auto& config : search(places, {.skipped = attempt.request.run_dir}).candidates) {
    std::string heading;
    std::getline(std::ifstream(config.path), heading);
    const bool saved_by_this_run =
        config.modified > began && heading.starts_with("# ") && heading.find("lightning") != std::string::npos;
    const bool gets_new_folder = !fixed_version && config.folder().filename().string().starts_with("version_");
    if (saved_by_this_run && !gets_new_folder) set_config_aside(config.path, attempt);
  }
}

std::optional<policies::Finding> find_hidden_lightning_failure(const std::optional<fs::path>& /*newest*/,
                                                               std::string_view output) {
  if (output.find("Received SIGTERM: ") == std::string_view::npos) return std::nullopt;
  return policies::Finding{.cause = Cause::preempted,
                           .evidence = "Lightning got SIGTERM, and exited with 0 before it had finished"};
}

/// A logger that is given no version makes a new version_N folder at each start, and checkpoints go there too.
void keep_version_folder(Preparation& attempt) {
  const Trainer& trainer = attempt.trainer;
  if (!attempt.checkpoint || has_fixed_version(trainer)) return;
  const fs::path folder = attempt.checkpoint->path.parent_path().parent_path();
  const std::string name = folder.filename().string();
  if (!name.starts_with("version_")) return;
  // CSVLogger would delete its earlier rows, and only LightningCLI has an option for the version.
  if (trainer.setting("--trainer.logger.class_path").value_or("").ends_with("TensorBoardLogger")) {
    attempt.rewrite.set("--trainer.logger.init_args.version", name.substr(name.find('_') + 1));
    return set_config_aside(folder / "config.yaml", attempt);
  }
  attempt.warn_unless_attached(fmt::format(
      "Lightning gives this restart a new version_N folder and forgets its best score; the earlier logs and "
      "checkpoints stay in {}. A dirpath for ModelCheckpoint would keep the checkpoints together",
      folder.string()));
}

void prepare_lightning(Preparation& attempt) {
  const Trainer& trainer = attempt.trainer;
  const auto devices = trainer.setting("--trainer.devices");
  const bool one_device = devices == "1" || (!devices && count_accelerators(trainer) == 0 &&
                                             trainer.source_has("LightningCLI") && !trainer.source_has("devices"));
  if (attempt.ranks > 1 && one_device && trainer.nodes() == 1) {
    attempt.warn_unless_attached(fmt::format(
        "Lightning is set to one device, so each of the {0} ranks will train alone; add --trainer.devices {0}",
        attempt.ranks));
  }
  if (attempt.request.attempt > 1 && !attempt.rewrite.dry()) set_saved_configs_aside(attempt);
  keep_version_folder(attempt);

  // Given a plain path, LightningCLI lets the checkpoint's saved --model.* override the command. It leaves a URL alone.
  const bool model_changed = std::ranges::any_of(attempt.knobs, [&](const Knob& knob) {
    return knob.name.starts_with("--model.") && knob.value != trainer.number(knob.name);
  });
  if (attempt.checkpoint && model_changed) {
    attempt.checkpoint_argument = "file://" + fs::absolute(attempt.checkpoint->path).string();
  }
}

}  // namespace

Framework lightning() {
  return {.amend_knobs = amend_lightning_knobs,
          .prepare = prepare_lightning,
          .find_hidden_failure = find_hidden_lightning_failure};
}

}  // namespace supervise::supervisor
