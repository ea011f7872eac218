// `cuda_trainer HAZARD` trains one tensor on the stand-in GPU, whose every element counts the steps, until it is
// stopped. It prints "overlapped STEP" when step() returns with the copy still pending, and the hazard then strikes:
//
//   none       nothing happens
//   no_fence   the loop never calls fence()
//   change     an element is wrong until the fence has passed
//   fork       a child calls fence(), and exits
//   kill       the rank is killed, once, when a checkpoint exists
//   throw      the rank throws, once, when a checkpoint exists
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <thread>

#include "supervise/worker.h"
#include "tests/cuda/fake_cuda.h"

namespace {

namespace fs = std::filesystem;

std::vector<float> weights(1 << 21);

template <typename View>
View view() {
  return {.data = fake_cuda::device_address(weights.data()),
          .shape = {std::ssize(weights)},
          .cuda = supervise::CudaMemory{1, &weights}};
}

bool has_checkpoint() {
  std::error_code absent;
  const fs::directory_iterator files("run/checkpoints", absent);
  return std::any_of(begin(files), end(files), [](const auto& file) { return file.path().extension() == ".manifest"; });
}

void strike(std::string_view hazard, supervise::Worker& worker, std::int64_t step) {
  if (hazard == "change") weights.back() = -1;
  if (hazard == "fork") {
    const pid_t child = ::fork();
    if (child == 0) {
      worker.fence();
      ::_exit(0);
    }
    ::waitpid(child, nullptr, 0);
  }
  if ((hazard == "kill" || hazard == "throw") && has_checkpoint() && !fs::exists("died")) {
    std::ofstream("died") << step;
    if (hazard == "kill") std::raise(SIGKILL);
    fake_cuda::pause_side_streams(false);
    throw std::runtime_error("the forward pass failed");
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string_view hazard = argc > 1 ? argv[1] : "none";
  supervise::Worker worker;
  worker.track(
      "model",
      supervise::State{[](supervise::StateWriter& out) {
                         out.tensor("weights", view<supervise::TensorView>(), supervise::Scope::replicated);
                       },
                       [](supervise::StateReader& in) { in.tensor("weights", view<supervise::MutableTensorView>()); }});
  for (std::int64_t step = worker.restore() + 1; !worker.stopping(); ++step) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));  // This stands for the forward and backward pass.
    if (hazard != "no_fence") worker.fence();
    const float updated = weights.front() + 1;
    std::ranges::fill(weights, updated);

    const std::size_t checksums = fake_cuda::counts().checksums;
    fake_cuda::pause_side_streams(true);
    worker.step();
    if (fake_cuda::counts().checksums > checksums) {
      std::cout << "overlapped " << step << '\n';
      strike(hazard, worker, step);
    }
    fake_cuda::pause_side_streams(false);
  }
  return worker.finish();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
