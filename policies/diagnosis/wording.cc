#include "policies/diagnosis/wording.h"

#include <fmt/format.h>

#include <array>

namespace supervise::policies {
std::string_view summary_of(Cause cause) {
  switch (cause) {
    case Cause::device_memory:
      return "out of device memory";
    case Cause::host_memory:
      return "out of host memory";
    case Cause::killed:
      return "SIGKILL, with no sign of who sent it";
    case Cause::native_crash:
      return "crash in native code";
    case Cause::shared_memory:
      return "out of shared memory";
    case Cause::file_limit:
      return "too many open files";
    case Cause::hang:
      return "stopped making progress";
    case Cause::peer_lost:
      return "lost its connection to another process";
    case Cause::port_in_use:
      return "the port is already in use";
    case Cause::bad_checkpoint:
      return "the checkpoint cannot be read";
    case Cause::diverged:
      return "training diverged";
    case Cause::preempted:
      return "told to stop from outside";
    case Cause::hardware:
      return "hardware or driver fault";
    case Cause::disk_full:
      return "out of disk space";
    case Cause::program_error:
      break;
  }
  return "error in the program";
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
