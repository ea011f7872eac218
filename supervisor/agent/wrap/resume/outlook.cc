#include "supervisor/agent/wrap/resume/outlook.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <re2/re2.h>

#include <algorithm>
#include <deque>
#include <set>

#include "supervisor/agent/wrap/resume/files.h"

namespace supervise::supervisor {
namespace {

namespace fs = std::filesystem;

// These bound the search for an import. Its answer only decides when a line is printed, so it must not delay
// the start.
constexpr std::size_t max_files_tried = 100;
constexpr std::uint64_t max_script_size = 256 << 10;

}  // namespace

std::string describe_outlook(const Trainer& trainer, const Resume& resume) {
  if (resume.way() == Resume::Way::unknown) {
    return fmt::format(
        "a failure would cost all the work so far: no flag is known that makes the trainer resume, so a restart begins "
        "from zero unless the trainer resumes by itself\n  to lower that, add --knob resume={}, or link a Worker",
        unused_resume_option(trainer).value_or("FLAG"));
  }
  std::string where = fmt::format(" in {}", fmt::join(resume.places(), " or "));
  // The hook sees where the trainer saves.
  if (resume.places_are_guessed())
    where = trainer.seen() ? "" : where + " (a guess: --knob resume=FLAG,from=FOLDER names the folder)";
  return fmt::format(
      "a failure would cost the work since the trainer's last checkpoint{}\n  to lower that, save more often, or link "
      "a Worker",
      where);
}

std::optional<std::string> unused_resume_option(const Trainer& trainer) {
  if (!trainer.presets().empty()) return std::nullopt;
  for (const char* name : {"--resume", "--resume_from", "--resume_from_checkpoint", "--restore_file"}) {
    if (auto flag = trainer.declared_flag(name); flag && !trainer.setting(*flag)) return flag;
  }
  return std::nullopt;
}

bool imports(const Trainer& trainer, const std::string& statement) {
  const RE2 ours(statement, RE2::Latin1);
  const RE2 mention(R"(([\w./-]+\.(?:py|sh))\b|(?:\bimport|\bfrom|-m)\s+([\w.]+))", RE2::Latin1);
  std::deque<std::pair<fs::path, std::string>> texts{
      {trainer.locate("."), fmt::format("{}", fmt::join(trainer.line().words(), " "))}};
  std::set<fs::path> tried;
  for (; !texts.empty(); texts.pop_front()) {
    const auto& [folder, text] = texts.front();
    if (RE2::PartialMatch(text, ours)) return true;
    re2::StringPiece rest(text);
    for (std::string file, module;
         tried.size() < max_files_tried && RE2::FindAndConsume(&rest, mention, &file, &module);) {
      std::ranges::replace(module, '.', '/');
      const fs::path path = folder / (file.empty() ? module + ".py" : file);
      if (tried.insert(path).second) texts.emplace_back(path.parent_path(), FileReader(path).read(0, max_script_size));
    }
  }
  return false;
}

}  // namespace supervise::supervisor
