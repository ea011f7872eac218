#include "supervisor/launch/scheduler/scontrol.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <sstream>

#include "policies/knobs/spelling.h"
#include "supervisor/agent/processes/spawn.h"

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;

/// [DAYS-]HOURS:MINUTES:SECONDS
std::optional<Duration> parse_span(std::string text) {
  constexpr std::int64_t max_part = 100'000;
  if (text.find('-') == std::string::npos) text.insert(0, "0-");
  std::ranges::replace(text, '-', ':');
  const std::vector<std::string> parts = policies::split(text, ':');
  const std::vector<Duration> units{24h, 1h, 1min, 1s};
  if (parts.size() != units.size()) return std::nullopt;
  Duration span{};
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const auto number = policies::parse_integer(parts[i]);
    if (!number || *number > max_part) return std::nullopt;
    span += *number * units[i];
  }
  return span;
}

}  // namespace

std::string Answer::field(std::string_view key) const {
  const std::string prefix = std::string(key) + '=';
  std::istringstream words(ok ? text : "");
  for (std::string word; words >> word;) {
    if (word.starts_with(prefix)) return word.substr(prefix.size());
  }
  return "";
}

std::optional<Duration> Answer::time_left() const {
  // Unlike EndTime, these depend on neither the time zone nor SLURM_TIME_FORMAT.
  if (field("TimeLimit") == "UNLIMITED") return Duration::max();
  const auto limit = parse_span(field("TimeLimit"));
  const auto used = parse_span(field("RunTime"));
  return limit && used ? std::optional(*limit - *used) : std::nullopt;
}

bool Answer::is_preempted() const {
  const std::string time = field("PreemptTime");
  return !time.empty() && time != "None" && time != "Unknown";
}

bool Answer::misses_job(std::int64_t id) const {
  if (!ok) return text.find("Invalid job id") != std::string::npos;
  return !field("ArrayJobId").empty() && field("JobId") != std::to_string(id);
}

Scontrol::Scontrol(const std::vector<std::string>& arguments)
    : output_(checked(::memfd_create("scontrol", MFD_CLOEXEC), "create a memfd")) {
  const Descriptor nothing = open_null();
  Spawn call{.program = find_program("scontrol")};
  call.arguments = {"scontrol"};
  call.arguments.insert(call.arguments.end(), arguments.begin(), arguments.end());
  call.environment = own_environment();
  // They would turn the answer into another format.
  for (const char* name : {"SLURM_JSON", "SLURM_YAML"}) call.environment.erase(name);
  call.streams = {nothing.get(), output_.get(), output_.get()};
  pid_ = spawn(call);
}

std::string Scontrol::output() const {
  std::string text(std::size_t{64} << 10U, '\0');
  text.resize(static_cast<std::size_t>(std::max<ssize_t>(0, ::pread(output_.get(), text.data(), text.size(), 0))));
  return std::string(policies::trimmed(text));
}

Answer ask_slurm(const std::vector<std::string>& arguments) try {
  const Scontrol call(arguments);
  int status = 0;
  while (::waitpid(call.pid(), &status, WNOHANG) == 0) {
    if (call.overdue()) {
      ::kill(-call.pid(), SIGKILL);
      return {.text = "scontrol does not answer"};
    }
    std::this_thread::sleep_for(2ms);
  }
  return {.ok = status == 0, .text = call.output()};
} catch (const std::exception& error) {
  return {.text = error.what(), .ran = false};
}

}  // namespace supervise::supervisor
