#include "policies/diagnosis/wording.h"

#include <fmt/format.h>

#include <array>

namespace supervise::policies {
namespace {

struct Wording {
  std::string_view summary;
  std::string_view advice;
};

Wording wording_of(Cause cause) {
  switch (cause) {
    case Cause::device_memory:
      return {"out of device memory",
              "Lower the batch size and raise gradient accumulation to match, or cap the length of samples. Check that "
              "no other process is using the device."};
    case Cause::host_memory:
      return {"out of host memory",
              "Use fewer loader workers, a smaller batch or fewer ranks on each node, or ask for more RAM. If one "
              "sample can be very large, cap its size."};
    case Cause::killed:
      return {"SIGKILL, with no sign of who sent it",
              "The usual sender is an out-of-memory killer: look at dmesg, sacct or kubectl describe pod. If it was "
              "one, use fewer loader workers, a smaller batch or fewer ranks; if not, run it again."};
    case Cause::native_crash:
      return {"crash in native code",
              "Run one rank in a debugger to see where it crashes: build C++ with -g and -fsanitize=address, or run "
              "Python with PYTHONFAULTHANDLER=1 and no loader workers. Check that compiled code was built for this "
              "framework, CUDA version and CPU."};
    case Cause::shared_memory:
      return {"out of shared memory",
              "Enlarge /dev/shm (docker run --shm-size, or an emptyDir with medium: Memory), or use fewer loader "
              "workers."};
    case Cause::file_limit:
      return {"too many open files",
              "Raise the limit with ulimit -n, or use fewer loader workers. Each tensor kept from a loader's batch "
              "holds a descriptor, so clone what you keep."};
    case Cause::hang:
      return {"stopped making progress",
              "Find the rank that did not arrive, and check that all ranks run the same collectives in the same order. "
              "If one is only slow, raise the timeout."};
    case Cause::peer_lost:
      return {"lost its connection to another process",
              "The cause is probably elsewhere: read the log of the rank or node that ended first. If none did, check "
              "the network between the nodes, and run it again."};
    case Cause::port_in_use:
      return {"the port is already in use",
              "Choose another port (--master-port or MASTER_PORT), or end the earlier run that still holds this one."};
    case Cause::bad_checkpoint:
      return {"the checkpoint cannot be read",
              "The file is damaged, or was not written to its end. Resume from the checkpoint before it, or fetch it "
              "again."};
    case Cause::diverged:
      return {"training diverged",
              "Go back to a checkpoint from before the loss stopped being finite. If it happens again, lower the "
              "learning rate, clip gradients, use bf16 rather than fp16, or look for a bad sample."};
    case Cause::preempted:
      return {"told to stop from outside",
              "A scheduler, a time limit or a person ended the job. Run it again to resume from the last checkpoint."};
    case Cause::hardware:
      return {"hardware or driver fault",
              "Run it on another node, and report this one: nvidia-smi -q and dmesg show ECC and Xid errors."};
    case Cause::disk_full:
      return {"out of disk space",
              "Free some space or raise the quota, keep fewer checkpoints, or write to another disk. Do not resume "
              "from a file that was being written."};
    case Cause::program_error:
      break;
  }
  return {
      "error in the program",
      "Fix the error in the program, its arguments or its data: running it again unchanged will fail the same way."};
}

std::string_view memory_advice(const Diagnosis& diagnosis) {
  if (diagnosis.memory.leak) {
    return "Memory grew steadily, so a smaller batch would only put this off. Look for tensors kept from step to step, "
           "such as losses that were not detached, and for caches without a bound.";
  }
  if (diagnosis.memory.in_gather && diagnosis.phase != Phase::train) {
    return "It ran out while gathering from all ranks, which no batch size affects. Let each rank keep its own share, "
           "or gather in smaller pieces.";
  }
  switch (diagnosis.phase) {
    case Phase::eval:
      return "Lower the evaluation batch size, not the training one. Evaluate without gradients, and reduce "
             "predictions as they come rather than keeping them all.";
    case Phase::save:
      return "Saving needed another copy of the state. Save it in shards or piece by piece, or leave more memory free.";
    case Phase::startup:
      return diagnosis.cause == Cause::host_memory
                 ? "It ran out before the first step, so the batch size is probably not to blame. Run fewer ranks on "
                   "each node, load the model and data lazily, or ask for more RAM."
                 : "It ran out before the first step. Check that no other process or rank is using the device, load "
                   "checkpoints with map_location=\"cpu\", or shard the model.";
    default:
      return wording_of(diagnosis.cause).advice;
  }
}

}  // namespace

std::string_view summary_of(Cause cause) { return wording_of(cause).summary; }

std::string advice_for(const Diagnosis& diagnosis) {
  const bool memory = diagnosis.cause == Cause::device_memory || diagnosis.cause == Cause::host_memory;
  return std::string(memory ? memory_advice(diagnosis) : wording_of(diagnosis.cause).advice);
}

std::string signal_name(int signal) {
  // Linux's numbers, the same on x86, Arm, POWER and RISC-V.
  constexpr auto names = std::to_array<std::string_view>(
      {"HUP",  "INT",  "QUIT", "ILL",    "TRAP",   "ABRT",  "BUS",  "FPE",  "KILL", "USR1", "SEGV",
       "USR2", "PIPE", "ALRM", "TERM",   "STKFLT", "CHLD",  "CONT", "STOP", "TSTP", "TTIN", "TTOU",
       "URG",  "XCPU", "XFSZ", "VTALRM", "PROF",   "WINCH", "IO",   "PWR",  "SYS"});
  const auto index = static_cast<std::size_t>(signal) - 1;
  return index < names.size() ? fmt::format("SIG{}", names[index]) : fmt::format("signal {}", signal);
}

std::string size_in_words(std::uint64_t bytes) {
  constexpr double mebibyte = 1 << 20;
  const double mebibytes = static_cast<double>(bytes) / mebibyte;
  if (bytes < 1024) return fmt::format("{} B", bytes);
  if (mebibytes < 10) return fmt::format("{} KiB", bytes / 1024);
  return mebibytes < 1024 ? fmt::format("{:.0f} MiB", mebibytes) : fmt::format("{:.1f} GiB", mebibytes / 1024);
}

}  // namespace supervise::policies
