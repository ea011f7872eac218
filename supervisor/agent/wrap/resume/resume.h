#pragma once

#include <optional>
#include <string>
#include <vector>

#include "supervisor/agent/wrap/binding.h"

namespace supervise::supervisor {

/// What the command tells of where a trainer's checkpoints are, and of how it is told to load one.
class Resume {
 public:
  enum class Way {
    unknown,    ///< There is no resume knob. Checkpoints are watched as a sign of progress, and to keep copies.
    by_path,    ///< It is given the checkpoint's path.
    by_word,    ///< It is given a switch or a fixed value, and finds the checkpoint itself.
    by_itself,  ///< The command already tells it to.
  };

  Resume(const Trainer& trainer, const std::vector<Binding>& bindings);

  [[nodiscard]] Way way() const { return way_; }
  [[nodiscard]] const policies::KnobSpec& spec() const { return spec_; }
  /// Whether the trainer is known to look for a checkpoint even when it is told nothing.
  [[nodiscard]] bool resumes_by_default() const { return resumes_by_default_; }
  /// The checkpoint that the user's own command starts from.
  [[nodiscard]] const std::optional<std::filesystem::path>& given() const { return given_; }

  /// Where a checkpoint to resume from may be.
  [[nodiscard]] const std::vector<std::string>& places() const { return places_; }
  /// Whether they include the working directory or another folder that nothing names as the trainer's output.
  [[nodiscard]] bool places_are_guessed() const { return guessed_; }
  /// Where the trainer may save, if it saves in none of places(). What is there is protected, but not resumed from.
  [[nodiscard]] const std::vector<std::string>& other_places() const { return other_places_; }
  /// What options such as `--name` call this run.
  [[nodiscard]] const std::vector<std::string>& run_names() const { return run_names_; }
  /// What a complete checkpoint folder of the trainer's framework holds.
  [[nodiscard]] const std::vector<std::string>& folder_needs() const { return folder_needs_; }

  void pass_checkpoint(const std::string& path, Rewrite& rewrite) const;
  /// The `--knob` that makes it look in this place alone, as a shell needs it.
  [[nodiscard]] std::string knob_for(const std::string& place) const;

 private:
  void find_way(const Trainer& trainer, const Binding& binding);
  void find_places(const Trainer& trainer);

  Way way_ = Way::unknown;
  policies::KnobSpec spec_;
  bool resumes_by_default_ = false;
  std::optional<std::filesystem::path> given_;
  std::vector<std::string> places_;
  bool guessed_ = false;
  std::vector<std::string> other_places_;
  std::vector<std::string> run_names_;
  std::vector<std::string> folder_needs_;
};

}  // namespace supervise::supervisor
