#include "supervisor/agent/wrap/resume/resume.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <set>

#include "policies/knobs/recognise.h"
#include "policies/knobs/shell.h"
#include "policies/knobs/spelling.h"
#include "supervise/error.h"
#include "supervisor/agent/wrap/files/paths.h"
#include "supervisor/agent/wrap/resume/search.h"

namespace supervise::supervisor {
namespace {

namespace fs = std::filesystem;
using policies::Target;

bool is_keyword(const std::string& value) {
  const std::string word = policies::lower_case(value);
  return word == "auto" || word == "latest" || word == "last" || word == "allow" || parse_truth(word) == true;
}

bool is_declared_a_switch(const Trainer& trainer, const std::string& flag) {
  const Declaration* const declared = trainer.declared(flag);
  return declared != nullptr &&
         std::ranges::any_of(std::array{"store_true", "is_flag", "BooleanOptionalAction"},
                             [&](const char* word) { return declared->text.find(word) != std::string::npos; });
}

std::string leaf_of(const std::string& name) { return policies::plain_name(name.substr(name.rfind('.') + 1)); }

bool names_log_folder(const std::string& name) { return leaf_of(name).starts_with("log"); }

bool names_run(const std::string& name) {
  static const RE2 pattern("((run|exp|experiment|job)_?(name|id|tag)?|name|tag)");
  return RE2::FullMatch(policies::plain_name(name), pattern);
}

/// `--save x.dat` may name the checkpoint itself, but `--out x.txt` does not: a slash makes it count only as a folder.
std::string as_place(const std::string& option, const fs::path& path) {
  const std::string words = policies::lower_case(option) + path.extension().string();
  const bool may_be_file = std::ranges::any_of(std::array{"ckpt", "checkpoint", "save", ".pt"},
                                               [&](const char* word) { return words.find(word) != std::string::npos; });
  return (may_be_file ? path : path / "").string();
}

/// The output folders in the config files that the command names, but for those that the command overrides.
std::vector<std::string> places_in_configs(const Trainer& trainer, const Target& target) {
  std::set<std::string> overridden;
  for (const auto& option : trainer.line().options()) overridden.insert(leaf_of(option.name));
  std::vector<std::string> places;
  std::vector<std::string> files = trainer.named_config_files();
  if (target.kind == Target::Kind::file && std::ranges::count(files, target.file) == 0) files.push_back(target.file);
  for (const std::string& file : files) {
    try {
      for (const auto& [key, value] : trainer.document(file).entries()) {
        if (key == target.name || !policies::names_output_folder(key) || names_log_folder(key)) continue;
        const bool is_path = !value.empty() && !parse_truth(value) && value.find('{') == std::string::npos;
        // Under a key such as `model.checkpoint`, a file that exists is what the trainer starts from.
        const bool is_input = is_file(trainer.locate(value)) && leaf_of(key).find("save") == std::string::npos &&
                              !leaf_of(key).starts_with("out");
        if (is_path && !is_input && !overridden.contains(leaf_of(key)))
          places.push_back(as_place(key, trainer.locate(value)));
      }
    } catch (const Error&) {
      continue;  // The trainer may read what we cannot, and its checkpoints are then looked for by guess.
    }
  }
  return places;
}

/// The working directory, and the folders outside it that the command mentions.
std::vector<std::string> guess_places(const Trainer& trainer) {
  std::vector<std::string> places{trainer.locate(".").string()};
  for (const auto& argument : trainer.line().arguments()) {
    const fs::path path = value_in(argument);
    const bool is_outside = path.is_absolute() || argument.find("../") != std::string::npos;
    if (is_outside && path.has_relative_path() && (is_folder(trainer.locate(path)) || !path.has_extension()))
      places.push_back((trainer.locate(path) / "").string());
  }
  return places;
}

}  // namespace

Resume::Resume(const Trainer& trainer, const std::vector<Binding>& bindings) {
  const auto binding = std::ranges::find(bindings, Role::resume, [](const Binding& each) { return each.knob.role; });
  if (binding != bindings.end()) find_way(trainer, *binding);
  // Hugging Face's example scripts look for a checkpoint unless they are allowed to overwrite the folder. fairseq
  // always looks.
  resumes_by_default_ =
      way_ == Way::by_itself || (trainer.uses("fairseq") && !given_) ||
      (trainer.source_has("get_last_checkpoint") && !trainer.is_on("--overwrite_output_dir") && !given_);
  find_places(trainer);
  for (const auto& option : trainer.line().options()) {
    if (option.literal && names_run(option.name) && !option.value.value_or("").empty())
      run_names_.push_back(*option.value);
  }
  for (const auto* preset : trainer.presets()) {
    if (folder_needs_.empty()) folder_needs_ = preset->needs;
  }
}

void Resume::find_way(const Trainer& trainer, const Binding& binding) {
  spec_ = binding.spec;
  const std::string given = binding.given.value_or("");
  const auto* option = spec_.target.kind == Target::Kind::option ? trainer.line().find(spec_.target.name) : nullptr;
  const bool is_switch =
      spec_.is_switch || (option != nullptr && !option->value) || is_declared_a_switch(trainer, spec_.target.name);
  const bool is_off = given == "false" || given == "False" || given == "0";
  const bool is_path = !is_switch && !given.empty() && given != "$" && !is_keyword(given) && !parse_truth(given);
  const fs::path path = trainer.locate(given);
  const std::string name = (path / "").parent_path().filename().string();
  // A folder with no number in its name holds checkpoints rather than being one.
  const bool holds_them = is_path && !counter_in(name) && (is_folder(path) || !path.has_extension());

  if (is_off && !spec_.on && spec_.from.empty()) spec_.on = given == "0" ? "1" : given == "False" ? "True" : "true";
  if (spec_.target.kind == Target::Kind::automatic || (is_switch && binding.given && !is_off) || spec_.on == given) {
    way_ = Way::by_itself;
  } else if (is_switch || spec_.on) {
    way_ = Way::by_word;
  } else if (spec_.from.empty() && (is_keyword(given) || holds_them)) {
    way_ = Way::by_itself;
    if (holds_them) places_.push_back(path.string());
  } else {
    way_ = Way::by_path;
    if (is_path && !holds_them) given_ = path;
  }
}

void Resume::find_places(const Trainer& trainer) {
  for (const auto& place : spec_.from) places_.push_back(trainer.locate(place).string());
  std::vector<std::string> log_folders;
  if (spec_.from.empty()) {
    for (const auto& option : trainer.line().options()) {
      if (option.literal && option.name != spec_.target.name && policies::names_output_folder(option.name) &&
          !option.value.value_or("").empty()) {
        (names_log_folder(option.name) ? log_folders : places_)
            .push_back(as_place(option.name, trainer.locate(*option.value)));
      }
    }
    std::ranges::move(places_in_configs(trainer, spec_.target), std::back_inserter(places_));
  }
  // New checkpoints are looked for beside the given one only if the command names no output folder. If it does, that
  // one's neighbours belong to another run, which may still be saving.
  if (given_ && places_.empty()) {
    places_.push_back(parent_of(*given_).string());
    guessed_ = true;
  }
  places_.insert(places_.end(), log_folders.begin(), log_folders.end());
  const bool guesses = way_ != Way::unknown && log_folders.empty() && (places_.empty() || guessed_);
  for (std::string& place : guess_places(trainer)) {
    if (std::ranges::count(places_, place) == 0) (guesses ? places_ : other_places_).push_back(std::move(place));
  }
  const std::string here = trainer.locate(".").string();
  guessed_ |= std::ranges::any_of(
      places_, [&](const std::string& place) { return place == here || place.starts_with(here + "/**/"); });
}

void Resume::pass_checkpoint(const std::string& path, Rewrite& rewrite) const {
  if (way_ == Way::by_word) rewrite.set(spec_.target, spec_.on);
  if (way_ == Way::by_path) rewrite.set(spec_.target, path);
}

std::string Resume::knob_for(const std::string& place) const {
  std::string knob =
      fmt::format("resume={},from={}", policies::to_string(spec_.target), policies::escape_for_knob_spec(place));
  for (const std::string& need : spec_.needs) knob += ",needs=" + policies::escape_for_knob_spec(need);
  return "--knob " + policies::shell_quote(knob);
}

}  // namespace supervise::supervisor
