// ls, verify and export. All three may run beside a live run, whose retention deletes checkpoints as they look.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <unistd.h>

#include <algorithm>
#include <ranges>

#include "checkpoint/export/export.h"
#include "checkpoint/store/store.h"
#include "policies/diagnosis/wording.h"
#include "supervise/error.h"
#include "supervisor/agent/hook/package.h"
#include "supervisor/base/json_fields.h"
#include "supervisor/base/units.h"
#include "supervisor/cli/commands.h"
#include "supervisor/cli/progress_bar.h"
#include "supervisor/cli/runs.h"
#include "supervisor/run_dir/journal.h"

namespace supervise::cli {
namespace {

namespace fs = std::filesystem;
namespace json = supervisor::json;

/// A hint for a run with no checkpoint. It is empty if the run has simply not saved yet.
std::string hint_for_absence(const fs::path& run_dir) {
  if (supervisor::read_journal(run_dir).history.linked) return "";
  return "only an attached or linked trainer has checkpoints here; look in the trainer's own output folder";
}

void explain_absence(const fs::path& run_dir) {
  if (const std::string hint = hint_for_absence(run_dir); !hint.empty())
    fmt::print(stderr, "supervise: {} has no checkpoint\n  hint: {}\n", run_dir.string(), hint);
}

/// Starts over if a checkpoint is deleted meanwhile, since a newer one has then taken its place.
std::vector<checkpoint::Checkpoint> describe_all(const checkpoint::Store& store) {
  for (;;) {
    std::vector<checkpoint::Checkpoint> intact;
    bool changed = false;
    for (const checkpoint::SnapshotId id : store.ids()) {
      try {
        intact.push_back(store.describe(id));
      } catch (const checkpoint::Gone&) {
        changed = !std::ranges::binary_search(store.ids(), id);
      } catch (const checkpoint::Damaged& damage) {
        fmt::print(stderr, "supervise: passing over a damaged checkpoint: {}\n", damage.what());
      }
    }
    if (!changed) return intact;
  }
}

checkpoint::SnapshotInfo choose(const Export& request, const std::vector<checkpoint::Checkpoint>& all) {
  if (all.empty()) {
    throw Error(fmt::format("{} has no checkpoint", request.run_dir.string()), hint_for_absence(request.run_dir));
  }
  for (const checkpoint::Checkpoint& one : all | std::views::reverse) {
    if (!request.step || one.info.step == request.step) return one.info;
  }
  std::vector<std::int64_t> steps(all.size());
  std::ranges::transform(all, steps.begin(), [](const auto& one) { return one.info.step; });
  throw Error(fmt::format("{} has no checkpoint of step {}", request.run_dir.string(), *request.step),
              fmt::format("it has steps {}", fmt::join(steps, ", ")));
}

/// The layouts of these folders are PyTorch's and Hugging Face's own, so the Python package writes them.
[[noreturn]] void export_folder(const Export& request) {
  const fs::path package = supervisor::find_python_package();
  if (package.empty()) throw Error("--format needs the Python package, which is not installed beside this command");
  const char* const chosen = std::getenv("SUPERVISE_PYTHON");  // NOLINT(concurrency-mt-unsafe): there is one thread.
  const std::string python = chosen != nullptr ? chosen : "python3";
  constexpr const char* program =
      "import sys; sys.path[0] = sys.argv.pop(1); from supervise._export import main; main()";
  const auto text = [](const auto& number) { return number ? std::to_string(*number) : ""; };
  ::execlp(python.c_str(), python.c_str(), "-c", program, package.parent_path().c_str(), request.format.c_str(),
           request.run_dir.c_str(), request.out.c_str(), text(request.step).c_str(),
           text(request.max_part_bytes).c_str(), nullptr);
  throw Error(fmt::format("--format needs Python, and {} cannot be run", python),
              "name the trainer's Python in SUPERVISE_PYTHON");
}

}  // namespace

int execute(const List& request) {
  require_run(request.run_dir);
  const auto all = describe_all(checkpoint::Store(request.run_dir));
  if (all.empty()) explain_absence(request.run_dir);
  if (request.json) {
    json::Json rows = json::Json::array();
    for (const checkpoint::Checkpoint& one : all) {
      json::Json row = json::encode(one.info);
      row.update(
          {{"full", one.full}, {"raw_bytes", one.raw_bytes}, {"stored_bytes", one.stored_bytes}, {"files", one.files}});
      rows.push_back(std::move(row));
    }
    fmt::print("{}\n", json::dump(rows));
    return 0;
  }
  constexpr std::string_view layout = "{:>10}  {:11}  {:>10}  {:>10}  {}\n";
  fmt::print(layout, "step", "kind", "raw", "stored", "file");
  for (const checkpoint::Checkpoint& one : all) {
    const auto data = std::ranges::find_if(one.files, [](const std::string& file) { return file.ends_with(".h5"); });
    fmt::print(layout, one.info.step, one.full ? "full" : "incremental", policies::size_in_words(one.raw_bytes),
               policies::size_in_words(one.stored_bytes), data == one.files.end() ? one.files.front() : *data);
  }
  return 0;
}

int execute(const Verify& request) {
  require_run(request.run_dir);
  const checkpoint::Store store(request.run_dir);
  // The journal is read first: whatever it names is committed by then, and is deleted only for a newer one.
  const supervisor::Replay journal = supervisor::read_journal(request.run_dir);
  const auto ids = store.ids();
  std::vector<checkpoint::Damage> damage = store.verify(ProgressBar("verifying").listener());
  for (const std::int64_t line : journal.damaged_lines)
    damage.push_back({supervisor::journal_name, fmt::format("line {} is damaged", line)});
  if (const auto& newest = journal.history.newest;
      newest && (ids.empty() || ids.back() < newest->id) && !journal.history.rejected.contains(newest->id)) {
    damage.push_back({supervisor::checkpoints_name, fmt::format("the checkpoint of step {} is missing", newest->step)});
  }
  for (const auto& [file, problem] : damage) fmt::print("{}: {}\n", file, problem);
  if (damage.empty()) fmt::print("ok: {}, no damage\n", supervisor::counted(std::ssize(ids), "checkpoint"));
  if (damage.empty() && ids.empty()) explain_absence(request.run_dir);
  return damage.empty() ? 0 : 1;
}

int execute(const Export& request) {
  require_run(request.run_dir);
  if (!request.format.empty()) export_folder(request);
  const checkpoint::Store store(request.run_dir);
  checkpoint::ExportOptions options;
  options.max_part_bytes = request.max_part_bytes.value_or(options.max_part_bytes);
  for (;;) {
    const checkpoint::SnapshotInfo chosen = choose(request, describe_all(store));
    try {
      const fs::path written =
          checkpoint::export_snapshot(*store.open(chosen.id), request.out, ProgressBar("exporting").listener(),
                                      checkpoint::real_file_system(), options);
      fmt::print(stderr, "supervise: wrote step {} to {}\n", chosen.step, written.string());
      return 0;
    } catch (const checkpoint::Damaged& damage) {
      if (!std::ranges::binary_search(store.ids(), chosen.id)) continue;
      throw Error(fmt::format("the checkpoint of step {} is damaged: {}", chosen.step, damage.what()),
                  "`supervise ls` shows the others, which --step selects");
    }
  }
}

}  // namespace supervise::cli
