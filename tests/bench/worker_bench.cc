// A trainer that times its own calls to the Worker under a real supervisor, and prints the seconds as JSON.
//   worker_bench idle          step() and stopping() with nothing due
//   worker_bench snapshots     the steps that take a snapshot of 1 GiB, beside memcpy
#include <fmt/format.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <thread>

#include "supervise/worker.h"
#include "tests/checkpoint/model.h"

namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

double timed(const auto& action) {
  const auto start = Clock::now();
  action();
  return std::chrono::duration<double>(Clock::now() - start).count();
}

/// From now on, any system call but exit on this thread kills the process.
void forbid_system_calls() {
  std::array<sock_filter, 4> filter{{{BPF_LD | BPF_W | BPF_ABS, 0, 0, offsetof(seccomp_data, nr)},
                                     {BPF_JMP | BPF_JEQ | BPF_K, 0, 1, SYS_exit},
                                     {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ALLOW},
                                     {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_KILL_PROCESS}}};
  const sock_fprog program{filter.size(), filter.data()};
  if (::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 || ::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0)
    std::abort();
}

int idle() {
  constexpr int steps = 20'000'000;
  supervise::Worker worker;
  (void)worker.restore();
  worker.step(1.0);
  const double seconds = timed([&] {
    std::thread([&] {
      // The first steps make the slots for their records.
      for (int step = 0; step < 2000 && !worker.stopping(); ++step) worker.step(1.0);
      forbid_system_calls();
      for (int step = 0; step < steps && !worker.stopping(); ++step) worker.step(1.0);
      ::syscall(SYS_exit, 0);
    }).join();
  });
  fmt::print("{{\"step\": {}}}\n", seconds / steps);
  return worker.finish();
}

int snapshots() {
  constexpr std::int64_t elements = 1 << 20;
  supervise::Worker worker;
  std::vector<std::vector<float>> tensors(256, supervise::checkpoint::testing::noise(elements, 1));
  int reads = 0;
  const auto save = [&](supervise::StateWriter& out) {
    // `save` is also tried for a step record, but only a snapshot fetches this.
    const auto fetch = [&] { return ++reads, supervise::TensorView{&reads, supervise::DType::int32, {}}; };
    out.tensor_on_demand("reads", {supervise::DType::int32, {}}, fetch, supervise::Scope::replicated,
                         supervise::Values::any);
    for (int index = 0; const auto& tensor : tensors) {
      out.tensor(std::to_string(index++), {tensor.data(), supervise::DType::float32, {elements}},
                 supervise::Scope::replicated);
    }
  };
  worker.track("model", {save, [](supervise::StateReader&) {}});
  (void)worker.restore();
  worker.step();

  auto warm = tensors;
  std::vector<double> blocked;
  std::vector<double> copies;
  while (blocked.size() < 4) {
    std::this_thread::sleep_for(50ms);  // The training.
    const int before = reads;
    const double seconds = timed([&] { worker.step(); });
    if (reads == before) continue;
    blocked.push_back(seconds);
    // Late in the interval, when the writer has finished, as it had for the snapshot.
    std::this_thread::sleep_for(6s);
    copies.push_back(timed([&] {
      for (std::size_t i = 0; i < warm.size(); ++i)
        std::memcpy(warm[i].data(), tensors[i].data(), elements * sizeof(float));
    }));
  }
  fmt::print("{{\"first\": {}, \"later\": {}, \"memcpy\": {}}}\n", blocked[0],
             *std::min_element(blocked.begin() + 1, blocked.end()), std::ranges::min(copies));
  return worker.finish();
}

}  // namespace

int main(int argc, char** argv) { return argc == 2 && std::string_view(argv[1]) == "idle" ? idle() : snapshots(); }
