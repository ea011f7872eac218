#include "supervisor/launch/scheduler/kubernetes.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <csignal>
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

void leave(int signal) { ::_exit(signal == SIGINT ? exit_code::interrupted : exit_code::stopped); }

}  // namespace

std::optional<int> completion_index() {
  const auto text = environment(index_variable);
  if (!text) return std::nullopt;
  const auto index = policies::parse_integer(policies::trimmed(*text));
  if (index >= 0 && index <= std::numeric_limits<int>::max()) return static_cast<int>(*index);
  throw Error(fmt::format("{} is '{}', which is not a pod's index", index_variable, *text),
              "unset it, or give --node-rank");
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
