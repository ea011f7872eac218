// A trainer whose result depends on every sample, in order. If the file `kill-me` exists, it is killed once, in
// step 55.
#include <supervise/run.h>
#include <supervise/sampler.h>
#include <supervise/worker.h>

#include <chrono>
#include <csignal>
#include <filesystem>
#include <iostream>
#include <thread>

#ifdef OWN_HDF5
#include <hdf5.h>
#endif

namespace {

struct Model {
  std::int64_t weights = 1;

  void save(supervise::StateWriter& out) const { out.integer("weights", weights, supervise::Scope::replicated); }
  void load(supervise::StateReader& in) { weights = in.integer("weights"); }
};

int train() {
  supervise::Worker worker;
  supervise::Sampler sampler(worker, {.samples = 1000, .global_batch = 8, .micro_batch = 4, .seed = 1});
  Model model;
  worker.track("model", model);
  worker.track("data", sampler);
  auto done = worker.restore();
  std::cout << "begins at " << done << '\n';
  for (; done < 100 && !worker.stopping(); ++done) {
    if (done == 50) worker.evaluate([] {});
    if (done == 55 && std::filesystem::remove("kill-me")) std::raise(SIGKILL);
    for (const supervise::MicroBatch& part : sampler.next()) {
      for (const std::int64_t sample : part.samples) model.weights = (model.weights * 31 + sample) % 1'000'000'007;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    worker.step();
  }
  std::cout << "weights " << model.weights << '\n';
  return worker.finish();
}

}  // namespace

#ifdef EMBEDDED
int main(int argc, char** argv) { return supervise::run(argc, argv, {.run_dir = "run"}, train); }
#elif defined(OWN_HDF5)
int main() { return H5Tget_size(H5T_STD_I64LE) == 8 && train() == 0 && H5Tget_size(H5T_NATIVE_INT64) == 8 ? 0 : 1; }
#else
int main() { return train(); }
#endif
