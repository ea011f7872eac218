// Reads a checkpoint with no Worker, and so with no program to say what it holds.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>
#include <ranges>

#include "checkpoint/export/export.h"
#include "checkpoint/store/store.h"
#include "supervisor/worker/c/border.h"

struct supervise_checkpoint {  // NOLINT(readability-identifier-naming)
  std::unique_ptr<supervise::checkpoint::Snapshot> snapshot;
};

namespace supervise::c {
namespace {

namespace fs = std::filesystem;

std::unique_ptr<checkpoint::Snapshot> open_checkpoint(const fs::path& run_dir, std::optional<std::int64_t> step,
                                                      bool pin) {
  const checkpoint::Store store(run_dir);
  const auto ids = store.ids();
  std::vector<std::int64_t> others;
  for (const checkpoint::SnapshotId id : ids | std::views::reverse) {
    try {
      auto snapshot = store.open_for_one_rank(id);
      const std::int64_t its_step = snapshot->info().step;
      if (!step || step == its_step) {
        if (pin) snapshot->pin_files();
        return snapshot;
      }
      others.insert(others.begin(), its_step);
    } catch (const checkpoint::Damaged&) {
      // A live run's retention may have taken it away since it was listed.
      if (store.ids() != ids) return open_checkpoint(run_dir, step, pin);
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
    if (catalog.tracked[value.tracked] == tracked && !value.placement &&
        (value.replicated() || value.rank == (in.resized() ? 0 : in.rank())))
      by_name[value.name] = kind_of(value.kind);
  }
  std::vector<supervise_kind> kinds;
  for (const std::string& name : in.names()) kinds.push_back(in.is_sharded(name) ? SUPERVISE_TENSOR : by_name.at(name));
  return kinds;
}

void read_checkpoint(checkpoint::Snapshot& snapshot, int rank, int ranks, int local_ranks, supervise_visit visit,
                     void* context) {
  if (ranks == 0) ranks = snapshot.info().ranks;
  if (rank < 0 || rank >= ranks) throw Error(fmt::format("the checkpoint has no rank {} among its {}", rank, ranks));
  std::vector<checkpoint::Tracked> tracked;
  for (const std::string& name : snapshot.catalog().tracked) {
    const auto read = [&](StateReader& in) {
      const auto kinds = kinds_in(snapshot.catalog(), name, in);
      read_with(in, [&](supervise_reader* reader) { call_back(visit, context, name.c_str(), reader, kinds.data()); });
      for (const std::string& value : in.names()) in.skip(value);
    };
    tracked.push_back({name, {.load = read}});
  }
  checkpoint::load(snapshot, {rank, ranks, std::max(local_ranks, 1)}, tracked);
}

supervise_status guarded_against_damage(const auto& action) {
  return guarded([&] {
    try {
      action();
    } catch (const checkpoint::Damaged& damage) {
      throw Error(fmt::format("the checkpoint is damaged: {}", damage.what()),
                  "`supervise ls` shows the others, which --step or step= selects");
    }
  });
}

}  // namespace
}  // namespace supervise::c

using namespace supervise::c;  // NOLINT(google-build-using-namespace)

supervise_status supervise_checkpoint_open(const char* run_dir, const int64_t* step, bool pin,
                                           supervise_checkpoint** checkpoint) {
  return guarded_against_damage([&] {
    auto snapshot = open_checkpoint(text_or_empty(run_dir), step != nullptr ? std::optional(*step) : std::nullopt, pin);
    *checkpoint = new supervise_checkpoint{std::move(snapshot)};
  });
}

void supervise_checkpoint_close(supervise_checkpoint* checkpoint) { delete checkpoint; }
int64_t supervise_checkpoint_step(const supervise_checkpoint* checkpoint) { return checkpoint->snapshot->info().step; }

supervise_status supervise_checkpoint_read(supervise_checkpoint* checkpoint, int rank, int ranks, int local_ranks,
                                           supervise_visit visit, void* context) {
  return guarded_against_damage(
      [&] { read_checkpoint(*checkpoint->snapshot, rank, ranks, local_ranks, visit, context); });
}

supervise_status supervise_checkpoint_export(supervise_checkpoint* checkpoint, const char* out,
                                             const supervise_renamed* values, size_t count, uint64_t max_part_bytes) {
  return guarded_against_damage([&] {
    supervise::checkpoint::ExportOptions options{max_part_bytes};
    auto& only = options.only.emplace();
    for (const auto& [tracked, value, name] : std::span(values, count))
      only.push_back({text_or_empty(tracked), text_or_empty(value), text_or_empty(name)});
    export_snapshot(*checkpoint->snapshot, text_or_empty(out), {}, supervise::checkpoint::real_file_system(), options);
  });
}

supervise_status supervise_read_checkpoint(const char* run_dir, const int64_t* step, int rank, supervise_visit visit,
                                           void* context) {
  supervise_checkpoint* opened = nullptr;
  const supervise_status status = supervise_checkpoint_open(run_dir, step, true, &opened);
  const std::unique_ptr<supervise_checkpoint> checkpoint(opened);
  return status == SUPERVISE_OK ? supervise_checkpoint_read(opened, rank, 0, 1, visit, context) : status;
}
