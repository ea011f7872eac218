#include "supervisor/agent/wrap/resume/keep_copies.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include <algorithm>
#include <set>

#include "checkpoint/io/file_system.h"
#include "policies/diagnosis/wording.h"
#include "supervise/error.h"
#include "supervisor/agent/wrap/files/paths.h"
#include "supervisor/agent/wrap/resume/integrity.h"
#include "supervisor/base/system.h"
#include "supervisor/run_dir/layout.h"
#include "supervisor/run_dir/run_directory.h"

namespace supervise::supervisor {
namespace {

namespace fs = std::filesystem;

// A trainer that gives each file a name of its own must not fill the disk with copies.
constexpr std::size_t max_copies_at_once = 8;
constexpr std::size_t max_copies = 24;

/// A reflink shares the file's blocks until either is written, so it takes no time and no room. A hard link would not
/// do: a trainer that overwrites the file in place would change both.
void clone_file(const fs::path& from, const fs::path& to) {
  constexpr std::size_t piece = std::size_t{1} << 30;
  const Descriptor source(checked(::open(from.c_str(), O_RDONLY | O_CLOEXEC), "open"));
  const Descriptor copy(checked(::open(to.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600), "create"));
  if (::ioctl(copy.get(), FICLONE, source.get()) != 0) {
    if (fs::space(to).available < fs::file_size(from)) throw std::system_error(ENOSPC, std::generic_category());
    while (checked(static_cast<int>(::sendfile(copy.get(), source.get(), nullptr, piece)), "copy") > 0) continue;
  }
  checked(::fsync(copy.get()), "sync");
}

void copy_into(const fs::path& from, const fs::path& folder) {
  const fs::path to = folder / from.filename();
  if (fs::is_regular_file(from)) return clone_file(from, to);
  if (fs::is_symlink(from)) return fs::create_symlink(fs::absolute(from).parent_path() / fs::read_symlink(from), to);
  if (!fs::is_directory(from)) return;
  fs::create_directory(to);
  for (const auto& entry : fs::directory_iterator(from)) copy_into(entry.path(), to);
  checkpoint::real_file_system().sync_folder(to);
}

/// The folder appears only once it is complete. It is named by its content, so one that exists is the same copy, made
/// by a supervisor that was stopped before it could record that.
void copy_checkpoint(const Candidate& checkpoint, const fs::path& folder) {
  const fs::path partial = fs::path(folder) += ".partial";
  try {
    if (fs::exists(folder / checkpoint.path.filename())) return;
    fs::remove_all(partial);
    fs::create_directories(partial.parent_path());
    checked(::mkdir(partial.c_str(), 0700), "create");
    for (const fs::path& entry : checkpoint.entries()) copy_into(entry, partial);
    checkpoint::real_file_system().sync_folder(partial);
    fs::rename(partial, folder);
    checkpoint::real_file_system().sync_folder(folder.parent_path());
  } catch (const std::system_error& error) {
    std::error_code ignored;
    fs::remove_all(partial, ignored);
    throw Error(
        fmt::format("stopping: a restart from zero could overwrite {}, and no copy of it can be kept in {}: {}",
                    checkpoint.path.string(), fs::proximate(folder.parent_path(), ignored).string(),
                    error.code().message()),
        fmt::format("make room for {} there, or move that checkpoint to a safe place, and run the command again",
                    policies::size_in_words(checkpoint.size)));
  }
}

/// The newest complete member of the series. Failing that, the newest whose files are whole: weights with no optimizer
/// cannot be resumed from, but are worth keeping.
const Candidate* best_of(const std::string& series, const std::vector<Candidate>& own, const Criteria& criteria) {
  const Candidate* whole = nullptr;
  for (const Candidate& each : own) {
    if (each.series != series || is_link(each.path)) continue;
    if (!find_flaw(each, own, criteria)) return &each;
    if (whole == nullptr && !find_damage(each.path, {}, 1, std::nullopt)) whole = &each;
  }
  return whole;
}

std::vector<Candidate> worth_keeping(const std::vector<Candidate>& own, const Criteria& criteria) {
  std::vector<Candidate> chosen;
  std::set<std::string> seen;
  for (const Candidate& each : own) {
    if (chosen.size() == max_copies_at_once || !seen.insert(each.series).second) continue;
    const auto is_beside = [&](const Candidate& other) { return other.folder() == each.folder(); };
    const auto is_later_stage = [&](const Candidate& other) {
      return !is_beside(other) && differ_by_stage(other.folder(), each.folder()) &&
             std::ranges::none_of(chosen, is_beside);
    };
    // An optimizer's file matters only with its model.
    if (each.likeness == Likeness::part && std::ranges::none_of(chosen, is_beside)) continue;
    if (std::ranges::any_of(chosen, is_later_stage)) continue;
    if (const Candidate* best = best_of(each.series, own, criteria)) chosen.push_back(*best);
  }
  return chosen;
}

/// Whether a checkpoint needs a copy, and which older copy of its series that one would replace.
struct CopyPlan {
  bool is_needed = true;
  std::optional<fs::path> outdated = {};
};

CopyPlan plan_copy(const SavedCheckpoint& saved, const std::vector<KeptCopy>& kept) {
  const auto counter = counter_in(saved.path.filename().string());
  std::vector<const KeptCopy*> unordered;
  for (const KeptCopy& copy : kept) {
    const SavedCheckpoint& original = copy.original;
    if (original.digest == saved.digest) return {.is_needed = false};
    if (name_template(original.path) != name_template(saved.path)) continue;
    const auto its_counter = counter_in(original.path.filename().string());
    if (counter && its_counter && original.path.parent_path() == saved.path.parent_path())
      return counter->value > its_counter->value ? CopyPlan{.outdated = copy.path} : CopyPlan{.is_needed = false};
    if (original.attempt != saved.attempt) unordered.push_back(&copy);
  }
  // A name such as `last.pt` does not tell how far training had got, so two copies are kept: the first, and of the
  // later ones that whose attempt had trained the longest.
  if (unordered.size() < 2) return {};
  const KeptCopy& latest = *unordered.back();
  return saved.into_attempt > latest.original.into_attempt ? CopyPlan{.outdated = latest.path}
                                                           : CopyPlan{.is_needed = false};
}

}  // namespace

std::vector<KeptCopy> keep_copies(const Inventory& inventory, const fs::path& run_dir,
                                  std::vector<std::string>& notes) {
  std::vector<KeptCopy> kept = inventory.record().kept;
  std::erase_if(kept, [&](const KeptCopy& copy) { return !inspect(run_dir / copy.path); });
  std::vector<fs::path> outdated;
  for (const Candidate& checkpoint : worth_keeping(inventory.own_anywhere(), inventory.criteria())) {
    SavedCheckpoint saved = *checkpoint.saved;
    saved.path = checkpoint.path;
    saved.digest = digest_of(checkpoint.files());
    const CopyPlan plan = plan_copy(saved, kept);
    if (!plan.is_needed) continue;
    if (!plan.outdated && kept.size() >= max_copies) {
      notes.push_back(
          fmt::format("no copy of {} is kept, since there are {} already", saved.path.string(), max_copies));
      continue;
    }
    const fs::path folder = attempt_folder({}, saved.attempt) / kept_name / saved.digest;
    copy_checkpoint(checkpoint, run_dir / folder);
    std::erase_if(kept, [&](const KeptCopy& copy) { return copy.path == plan.outdated; });
    kept.push_back({folder / checkpoint.path.filename(), saved});
    if (plan.outdated) outdated.push_back(*plan.outdated);
  }
  std::error_code ignored;
  for (const fs::path& copy : outdated) {
    // The path comes from the journal, which anyone may have edited, or which a mirror has supplied.
    const bool is_inside = is_within(copy, attempts_name) && copy == copy.lexically_normal();
    if (is_inside && copy.parent_path().parent_path().filename() == kept_name)
      fs::remove_all(run_dir / copy.parent_path(), ignored);
  }
  for (const KeptCopy& copy : kept) {
    notes.push_back(fmt::format("a copy of {}, from attempt {}, is kept as {}", copy.original.path.string(),
                                copy.original.attempt, fs::proximate(run_dir / copy.path, ignored).string()));
  }
  return kept;
}

}  // namespace supervise::supervisor
