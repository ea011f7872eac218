// A LibTorch trainer that links the Worker through its C interface, so that any compiler and any LibTorch will do:
//
//   g++ -std=c++20 c_interface.cc -lsupervise_c -ltorch_cpu -lc10 -o train    (with -I and -L for both libraries)
//   supervise -- ./train 2000
#include <ATen/ATen.h>
#include <supervise/worker_c.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>

namespace {

using Tensors = std::map<std::string, at::Tensor>;

supervise_tensor describe(const at::Tensor& tensor) {
  return {tensor.data_ptr(), "float32", static_cast<size_t>(tensor.dim()), tensor.sizes().data(),
          tensor.strides().data()};
}

void save(void* tensors, supervise_writer* out, bool* ok) {
  for (const auto& [name, tensor] : *static_cast<Tensors*>(tensors)) {
    const supervise_tensor view = describe(tensor);
    if (supervise_write_tensor(out, name.data(), name.size(), &view, SUPERVISE_REPLICATED, true) != SUPERVISE_OK)
      return;
  }
  *ok = true;
}

void load(void* tensors, supervise_reader* in, bool* ok) {
  for (const auto& [name, tensor] : *static_cast<Tensors*>(tensors)) {
    const supervise_tensor view = describe(tensor);
    if (supervise_read_tensor(in, name.data(), name.size(), &view) != SUPERVISE_OK) return;
  }
  *ok = true;
}

void check(supervise_status status) {
  if (status == SUPERVISE_OK) return;
  std::fprintf(stderr, "error: %s\n%s\n", supervise_error_message(), supervise_error_hint());
  std::exit(1);
}

}  // namespace

int main(int argc, char** argv) {
  const int64_t steps = argc > 1 ? std::strtoll(argv[1], nullptr, 10) : 2000;
  at::manual_seed(0);
  const at::Tensor inputs = at::randn({4096, 256});
  const at::Tensor targets = inputs.sum(1).sin();
  Tensors state{{"weights", at::zeros({256})}, {"momentum", at::zeros({256})}};

  supervise_worker* worker = nullptr;
  int64_t done = 0;
  check(supervise_open(nullptr, &worker));
  check(supervise_track(worker, "model", save, load, &state));
  check(supervise_restore(worker, &done));
  for (bool stopping = false; done < steps && !stopping; ++done) {
    // The batch follows from the step, so there is no position in the data to track.
    const at::Tensor batch = inputs.narrow(0, done % 4 * 1024, 1024);
    const at::Tensor errors = batch.mv(state["weights"]) - targets.narrow(0, done % 4 * 1024, 1024);
    state["momentum"].mul_(0.9).add_(batch.t().mv(errors));
    state["weights"].sub_(state["momentum"], 1e-7);
    const auto loss = errors.square().mean().item<double>();
    check(supervise_step(worker, &loss));
    check(supervise_stopping(worker, &stopping));
  }
  std::printf("weights %.0f\n", state["weights"].abs().sum().item<double>() * 1e9);
  int code = 0;
  check(supervise_finish(worker, &code));
  supervise_close(worker);
  return code;
}
