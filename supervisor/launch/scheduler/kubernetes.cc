#include "supervisor/launch/scheduler/kubernetes.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdint>
#include <limits>

#include "checkpoint/io/descriptor.h"
#include "policies/knobs/spelling.h"
#include "supervise/error.h"
#include "supervisor/base/exit_codes.h"
#include "supervisor/base/system.h"

namespace supervise::supervisor {
namespace {

constexpr const char* index_variable = "JOB_COMPLETION_INDEX";
/// The kubelet mounts a file here.
constexpr const char* termination_log = "/dev/termination-log";
/// It would keep the end of a longer message, but the cause stands first.
constexpr std::size_t max_message = 4096;

void leave(int signal) { ::_exit(exit_code::for_stop(signal)); }

std::optional<int> pod_number(const char* name, const char* meaning, int least, int most) {
  const auto text = environment(name);
  if (!text) return std::nullopt;
  const auto number = policies::parse_integer(policies::trimmed(*text));
  if (number >= least && number <= most) return static_cast<int>(*number);
  throw Error(fmt::format("{} is '{}', which is not {}", name, *text, meaning), "unset it, or leave it to Kubernetes");
}

/// The kubelet sets this variable in every container.
bool is_in_pod() { return environment("KUBERNETES_SERVICE_HOST").has_value(); }

}  // namespace

std::optional<int> completion_index() {
  return pod_number(index_variable, "a pod's index", 0, std::numeric_limits<int>::max());
}

bool is_kubeflow_pod() { return is_in_pod() && (environment("PET_NNODES") || pytorch_job_pod()); }

std::optional<PyTorchJobPod> pytorch_job_pod() {
  const auto is_set = [](const char* name) { return environment(name).has_value(); };
  if (!is_in_pod() || is_set("LOCAL_RANK") ||
      !std::ranges::all_of(std::array{"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"}, is_set))
    return std::nullopt;
  const int size = *pod_number("WORLD_SIZE", "a number of ranks", 1, std::numeric_limits<int>::max());
  return PyTorchJobPod{
      .rank = *pod_number("RANK", "a rank below WORLD_SIZE", 0, size - 1),
      .world_size = size,
      .master_addr = *environment("MASTER_ADDR"),
      .master_port = *pod_number("MASTER_PORT", "a port", 1, std::numeric_limits<std::uint16_t>::max())};
}

void heed_signals_as_init() {
  if (::getpid() != 1) return;
  for (const int signal : {SIGTERM, SIGINT, SIGUSR1}) std::signal(signal, leave);
}

bool has_termination_log() {
  // One of many commands in a notebook's pod is not why that pod ends.
  return (::getpid() == 1 || environment(index_variable)) && ::access(termination_log, W_OK) == 0;
}

void write_termination_message(std::string_view text) {
  if (!has_termination_log()) return;
  std::size_t size = std::min(text.size(), max_message);
  const auto continues_a_character = [](unsigned char byte) { return (byte & 0xC0U) == 0x80U; };
  while (size > 0 && size < text.size() && continues_a_character(text[size])) --size;
  if (const Descriptor log(::open(termination_log, O_WRONLY | O_TRUNC | O_NONBLOCK | O_CLOEXEC)); log)
    write_all(log.get(), text.substr(0, size));
}

}  // namespace supervise::supervisor
