// Reads a checkpoint with no Worker, and so with no program to say what it holds.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>
#include <ranges>

#include "checkpoint/store/store.h"
#include "supervisor/worker/c/border.h"

namespace supervise::c {
namespace {

namespace fs = std::filesystem;

std::unique_ptr<checkpoint::Snapshot> open_checkpoint(const fs::path& run_dir, std::optional<std::int64_t> step) {
  const checkpoint::Store store(run_dir);
  const auto ids = store.ids();
  std::vector<std::int64_t> others;
  for (const checkpoint::SnapshotId id : ids | std::views::reverse) {
    try {
      const std::int64_t its_step = store.describe(id).info.step;
      if (!step || step == its_step) {
        auto snapshot = store.open(id);
        snapshot->pin_files();
        return snapshot;
      }
      others.insert(others.begin(), its_step);
    } catch (const checkpoint::Damaged&) {
      // A live run's retention may have taken it away since it was listed.
      if (store.ids() != ids) return open_checkpoint(run_dir, step);
      if (!step) throw;
    }
  }
  if (others.empty()) throw Error(run_dir.string() + " has no checkpoint", "name the --run-dir of a run with a Worker");
  throw Error(fmt::format("{} has no sound checkpoint of step {}", run_dir.string(), step.value_or(0)),
              fmt::format("it has steps {}", fmt::join(others, ", ")));
}

supervise_kind kind_of(checkpoint::Kind kind) {
  using checkpoint::Kind;
  return kind == Kind::tensor    ? SUPERVISE_TENSOR
         : kind == Kind::integer ? SUPERVISE_INTEGER
         : kind == Kind::real    ? SUPERVISE_REAL
                                 : SUPERVISE_BYTES;
}

std::vector<supervise_kind> kinds_in(const checkpoint::Catalog& catalog, const std::string& tracked,
                                     const StateReader& in) {
  std::map<std::string_view, supervise_kind> by_name;
  for (const checkpoint::Value& value : catalog.values) {
    if (catalog.tracked[value.tracked] == tracked && (value.replicated() || value.rank == in.rank()))
      by_name[value.name] = kind_of(value.kind);
  }
  std::vector<supervise_kind> kinds;
  for (const std::string& name : in.names()) kinds.push_back(by_name.at(name));
  return kinds;
}

void read_checkpoint(const fs::path& run_dir, std::optional<std::int64_t> step, int rank, supervise_visit visit,
                     void* context) try {
  const auto snapshot = open_checkpoint(run_dir, step);
  const int ranks = snapshot->info().ranks;
  if (rank < 0 || rank >= ranks) throw Error(fmt::format("the checkpoint has no rank {} among its {}", rank, ranks));
  std::vector<checkpoint::Tracked> tracked;
  for (const std::string& name : snapshot->catalog().tracked) {
    const auto read = [&](StateReader& in) {
      const auto kinds = kinds_in(snapshot->catalog(), name, in);
      read_with(in, [&](supervise_reader* reader) { call_back(visit, context, name.c_str(), reader, kinds.data()); });
      for (const std::string& value : in.names()) in.skip(value);
    };
    tracked.push_back({name, {.load = read}});
  }
  checkpoint::load(*snapshot, {rank, ranks}, tracked);
} catch (const checkpoint::Damaged& damage) {
  throw Error(fmt::format("the checkpoint is damaged: {}", damage.what()),
              "`supervise ls` shows the others, which step= selects");
}

}  // namespace
}  // namespace supervise::c

supervise_status supervise_read_checkpoint(const char* run_dir, const int64_t* step, int rank, supervise_visit visit,
                                           void* context) {
  using namespace supervise::c;
  return guarded([&] {
    read_checkpoint(text_or_empty(run_dir), step != nullptr ? std::optional(*step) : std::nullopt, rank, visit,
                    context);
  });
}
