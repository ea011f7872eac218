#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <memory>
#include <utility>

#include "supervise/sampler.h"
#include "supervise/worker.h"
#include "supervisor/python/native/bindings.h"
#include "supervisor/worker/stop_signals.h"

namespace supervise::python {
namespace {

using namespace nb::literals;
using Unlocked = nb::call_guard<nb::gil_scoped_release>;

/// Python destroys objects when it pleases, so a Worker is closed by a call.
struct Handle {
  std::shared_ptr<Worker> worker;

  /// A copy, since a signal handler that runs inside a callback could close the Worker.
  [[nodiscard]] std::shared_ptr<Worker> get() const {
    if (!worker) throw std::logic_error("the Worker has finished, or was closed");
    return worker;
  }
};

template <typename Result, typename... Arguments>
auto forward(Result (Worker::*method)(Arguments...)) {
  return [method](const Handle& self, Arguments... arguments) { return (*self.get().*method)(arguments...); };
}

struct BoundSampler {
  const Handle* handle;
  Sampler sampler;

  using Parts = std::vector<std::pair<std::vector<std::int64_t>, double>>;

  static Parts parts_of(Batch batch) {
    Parts parts;
    for (MicroBatch& part : batch) parts.emplace_back(std::move(part.samples), part.weight);
    return parts;
  }

  Parts next() {
    const auto open = handle->get();
    return parts_of(sampler.next());
  }

  [[nodiscard]] Parts peek(std::int64_t updates_ahead) const {
    const auto open = handle->get();
    return parts_of(sampler.peek(updates_ahead));
  }
};

void open_worker(Handle* self, std::optional<int> rank, std::optional<int> ranks, std::filesystem::path run_dir,
                 std::optional<std::int64_t> steps, std::optional<std::int64_t> milliseconds, const Keep& keep,
                 std::string stage) {
  WorkerOptions options{
      .rank = rank, .ranks = ranks, .run_dir = std::move(run_dir), .keep = keep, .stage = std::move(stage)};
  if (steps) options.checkpoint_every = Steps{*steps};
  if (milliseconds) options.checkpoint_every = std::chrono::milliseconds(*milliseconds);
  new (self) Handle{std::make_shared<Worker>(options)};
}

void bind_worker(nb::module_& module) {
  nb::class_<Keep>(module, "Keep").def(nb::init<int, std::int64_t, std::string, std::string>());
  nb::class_<SizeOptions>(module, "SizeOptions").def(nb::init<std::int64_t, std::string, std::string>());

  nb::class_<Handle>(module, "Worker")
      .def("__init__", open_worker, "rank"_a.none(), "ranks"_a.none(), "run_dir"_a, "steps"_a.none(),
           "milliseconds"_a.none(), "keep"_a, "stage"_a, Unlocked())
      .def_prop_ro("rank", [](const Handle& self) { return self.get()->rank(); })
      .def_prop_ro("ranks", [](const Handle& self) { return self.get()->ranks(); })
      .def_prop_ro("superseded", [](const Handle& self) { return self.get()->superseded(); })
      .def("cap", [](const Handle& self, std::string_view name, std::int64_t first, std::int64_t floor,
                     bool changes_results) { return self.get()->cap(name, {first, floor, changes_results}); })
      .def("local_eval", forward(&Worker::local_eval))
      .def("micro_batch", [](const Handle& self, std::int64_t wanted,
                             const SizeOptions& options) { return self.get()->micro_batch(wanted, options); })
      .def("eval_batch", [](const Handle& self, std::int64_t wanted,
                            const SizeOptions& options) { return self.get()->eval_batch(wanted, options); })
      .def("loader_workers", [](const Handle& self, std::int64_t wanted,
                                std::string_view label) { return self.get()->loader_workers(wanted, label); })
      .def("couples_samples", forward(&Worker::couples_samples))
      .def("describe_knob", forward(&Worker::describe_knob))
      .def("inexact", forward(&Worker::inexact))
      .def("track", [](const Handle& self, std::string_view name, nb::object save,
                       nb::object load) { self.get()->track(name, state_of(std::move(save), std::move(load))); })
      .def(
          "track_sampler",
          [](const Handle& self, std::string_view name, BoundSampler& bound) {
            self.get()->track(name, bound.sampler);
          },
          nb::keep_alive<1, 3>())
      .def("restore", forward(&Worker::restore), Unlocked())
      .def(
          "step",
          [](const Handle& self, std::optional<double> loss) { loss ? self.get()->step(*loss) : self.get()->step(); },
          "loss"_a.none(), Unlocked())
      .def("step_deferred",
           [](const Handle& self, nb::object read_loss) {
             const auto read = [held = share_reference(std::move(read_loss))] {
               const nb::gil_scoped_acquire gil;
               return nb::cast<double>((*held)());
             };
             const nb::gil_scoped_release unlocked;
             self.get()->step_deferred(read);
           })
      .def(
          "evaluate",
          [](const Handle& self, nb::handle body, bool snapshot) {
            const auto run = [&] {
              const nb::gil_scoped_acquire gil;
              body();
            };
            snapshot ? self.get()->evaluate(run) : self.get()->evaluate_without_snapshot(run);
          },
          Unlocked())
      .def("fence", forward(&Worker::fence), Unlocked())
      .def("epoch", forward(&Worker::epoch))
      .def("total_steps", forward(&Worker::total_steps))
      .def("heartbeat", forward(&Worker::heartbeat))
      .def("metric", forward(&Worker::metric), Unlocked())
      .def("stopping", forward(&Worker::stopping), Unlocked())
      .def("finish", forward(&Worker::finish), Unlocked())
      .def("close", [](Handle& self) { self.worker.reset(); }, Unlocked());

  module.def("ask_to_stop", &supervisor::StopSignals::deliver);
}

void bind_sampler(nb::module_& module) {
  nb::class_<BoundSampler>(module, "Sampler")
      .def("__init__",
           [](BoundSampler* self, const Handle& handle, std::int64_t samples, std::int64_t global_batch,
              std::int64_t micro_batch, std::uint64_t seed, bool shuffle, std::int64_t floor, bool adapt,
              const std::string& changes_results) {
             new (self) BoundSampler{
                 &handle,
                 {*handle.get(), {samples, global_batch, micro_batch, seed, shuffle, floor, adapt, changes_results}}};
           })
      .def("next", &BoundSampler::next)
      .def("peek", &BoundSampler::peek)
      .def("copy", [](const BoundSampler& self) { return self; })
      .def_prop_ro("position", [](const BoundSampler& self) { return self.sampler.position(); })
      .def_prop_ro("epoch", [](const BoundSampler& self) { return self.sampler.epoch(); })
      .def_prop_ro("micro_batch", [](const BoundSampler& self) { return self.sampler.micro_batch(); });
}

}  // namespace
}  // namespace supervise::python

NB_MODULE(_native, module) {
  using namespace supervise::python;
  // Tracked state often refers back to its Worker, so one that is never closed lives until the process ends.
  nb::set_leak_warnings(false);
  module.attr("version") = SUPERVISE_VERSION;
  translate_errors();
  bind_state(module);
  bind_worker(module);
  bind_sampler(module);
  bind_load(module);
}
