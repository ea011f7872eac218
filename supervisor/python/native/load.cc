// Reads a checkpoint with no Worker, and so with no program to say what it holds.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <algorithm>
#include <ranges>

#include "checkpoint/store/store.h"
#include "supervise/error.h"
#include "supervisor/python/native/bindings.h"

namespace supervise::python {
namespace {

namespace fs = std::filesystem;
using checkpoint::Kind;

std::unique_ptr<checkpoint::Snapshot> open(const fs::path& run_dir, std::optional<std::int64_t> step) {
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
      if (store.ids() != ids) return open(run_dir, step);
      if (!step) throw;
    }
  }
  if (others.empty()) throw Error(run_dir.string() + " has no checkpoint", "name the --run-dir of a run with a Worker");
  throw Error(fmt::format("{} has no sound checkpoint of step {}", run_dir.string(), step.value_or(0)),
              fmt::format("it has steps {}", fmt::join(others, ", ")));
}

nb::dict read_scalars(const checkpoint::Catalog& catalog, const std::string& tracked, StateReader& in) {
  nb::dict scalars;
  for (const checkpoint::Value& value : catalog.values) {
    if (value.kind == Kind::tensor || catalog.tracked[value.tracked] != tracked) continue;
    if (!value.replicated() && value.rank != in.rank()) continue;
    const nb::object name = to_python(value.name);
    if (value.kind == Kind::integer) scalars[name] = in.integer(value.name);
    if (value.kind == Kind::real) scalars[name] = in.real(value.name);
    if (value.kind == Kind::bytes) {
      const std::string bytes = in.bytes(value.name);
      scalars[name] = nb::bytes(bytes.data(), bytes.size());
    }
  }
  return scalars;
}

void load(const fs::path& run_dir, std::optional<std::int64_t> step, int rank, nb::handle reader_for) try {
  const auto snapshot = open(run_dir, step);
  const int ranks = snapshot->info().ranks;
  if (rank < 0 || rank >= ranks) throw Error(fmt::format("the checkpoint has no rank {} among its {}", rank, ranks));
  std::vector<checkpoint::Tracked> tracked;
  for (const std::string& name : snapshot->catalog().tracked) {
    const auto read = [&](StateReader& in) {
      const nb::object reader = reader_for(to_python(name), read_scalars(snapshot->catalog(), name, in));
      if (!reader.is_none()) return read_with(in, reader);
      for (const std::string& unwanted : in.names()) in.skip(unwanted);
    };
    tracked.push_back({name, {.load = read}});
  }
  checkpoint::load(*snapshot, {rank, ranks}, tracked);
} catch (const checkpoint::Damaged& damage) {
  throw Error(fmt::format("the checkpoint is damaged: {}", damage.what()),
              "`supervise ls` shows the others, which step= selects");
}

}  // namespace

void bind_load(nb::module_& module) {
  module.def("load", load, nb::arg("run_dir"), nb::arg("step").none(), nb::arg("rank"), nb::arg("reader_for"));
}

}  // namespace supervise::python
