#include "supervisor/base/config/ranks.h"

#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <limits>
#include <thread>

#include "checkpoint/io/cores.h"
#include "checkpoint/io/descriptor.h"
#include "checkpoint/io/shared_library.h"
#include "policies/knobs/spelling.h"
#include "supervise/error.h"

namespace supervise::supervisor {
namespace {

constexpr int driver_failed = -1;

int ask_driver() {
  constexpr int stub_library = 34;
  constexpr int no_device = 100;
  SharedLibrary library("libcuda.so.1");
  int (*initialise)(unsigned) = nullptr;
  int (*count_devices)(int*) = nullptr;
  library.bind("cuInit", initialise);
  library.bind("cuDeviceGetCount", count_devices);
  if (!library.complete()) return 0;
  const int error = initialise(0);
  if (error == no_device || error == stub_library) return 0;
  int count = 0;
  return error == 0 && count_devices(&count) == 0 ? count : driver_failed;
}

int count_cpus() { return allowed_cores().value_or(static_cast<int>(std::thread::hardware_concurrency())); }

}  // namespace

// Only the driver knows what CUDA_VISIBLE_DEVICES leaves. It starts threads and stays loaded, so a child asks it.
int count_gpus() {
  constexpr unsigned timeout_seconds = 120;
  int count = driver_failed;
  if (std::array<int, 2> ends{}; ::pipe(ends.data()) == 0) {
    const Descriptor answer(ends[0]);
    Descriptor child_end(ends[1]);
    const pid_t child = ::fork();
    if (child == 0) {
      ::alarm(timeout_seconds);
      count = ask_driver();
      ::_exit(::write(child_end.get(), &count, sizeof count) < 0 ? 1 : 0);
    }
    child_end.reset();
    if (TEMP_FAILURE_RETRY(::read(answer.get(), &count, sizeof count)) != sizeof count) count = driver_failed;
    if (child > 0) ::waitpid(child, nullptr, 0);
  }
  if (count < 0) throw Error("NVIDIA's driver cannot count the GPUs", "see what nvidia-smi says, or give a number");
  return count;
}

int parse_ranks(std::string_view text) {
  const std::string word = policies::lower_case(policies::trimmed(text));
  if (word == "cpu") return count_cpus();
  if (word == "gpu" || word == "auto") {
    if (const int gpus = count_gpus(); gpus > 0) return gpus;
    // With AMD's driver, torchrun's `auto` would count its GPUs.
    if (word == "auto" && ::access("/dev/kfd", F_OK) != 0) return count_cpus();
    throw Error("no NVIDIA GPU is visible", "check CUDA_VISIBLE_DEVICES, or give a number");
  }
  const auto number = policies::parse_integer(word);
  if (number >= 0 && number <= std::numeric_limits<int>::max()) return static_cast<int>(*number);
  throw Error(fmt::format("'{}' is not a number of ranks", text), "give a whole number, or gpu, cpu or auto");
}

}  // namespace supervise::supervisor
