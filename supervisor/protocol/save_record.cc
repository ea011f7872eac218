#include "supervisor/protocol/save_record.h"

#include "supervisor/base/enum_names.h"

namespace supervise::supervisor {
namespace {

constexpr EnumNames<ResumePoint::From, 4> from_names{{"zero", "checkpoint", "given", "trainer"}};

}  // namespace

std::string_view to_string(ResumePoint::From from) { return from_names.of(from); }
void parse(std::string_view name, ResumePoint::From& from) { from_names.parse(name, from); }

void SaveRecord::begin_attempt(std::int64_t number, const std::optional<Baseline>& found,
                               const std::vector<KeptCopy>& copies) {
  attempt = number;
  baseline = found;
  open = true;
  orphaned = false;
  kept = copies;
  if (found && run_began == 0) run_began = found->newest;
}

void SaveRecord::add(const Saves& saves) {
  open = false;
  for (const SavedCheckpoint& saved : saves.checkpoints) {
    std::erase_if(own, [&](const SavedCheckpoint& earlier) { return earlier.path == saved.path; });
    std::erase(rejected, saved.path);
    own.push_back(saved);
  }
  if (saves.progress) progress.push_back(*saves.progress);
}

}  // namespace supervise::supervisor
