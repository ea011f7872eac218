#include "supervisor/launch/scheduler/submitit.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>
#include <cstdint>
#include <cstdlib>

#include "supervisor/base/little_endian.h"
#include "supervisor/base/numbers.h"
#include "supervisor/base/replace_file.h"
#include "supervisor/launch/scheduler/bounded.h"

namespace supervise::supervisor {
namespace {

/// submitit's default for `signal_delay_s`.
constexpr std::chrono::seconds usual_signal_delay{90};
/// Slurm may send the signal of `--signal` up to a minute earlier than it was asked to.
constexpr std::chrono::seconds signal_slack{60};

/// The tuple ("error", text) as a pickle of protocol 3. The text is stored as bytes and decoded on loading, since a
/// trainer's output need not be valid UTF-8.
std::string pickled_error(const std::string& text) {
  const auto counted_bytes = [](char opcode, const std::string& bytes) {
    return opcode + to_little_endian(bytes.size(), 4) + bytes;
  };
  const auto string = [&](const std::string& word) { return counted_bytes('X', word); };
  const std::string decoded =
      "cbuiltins\nstr\n(" + counted_bytes('B', text) + string("utf-8") + string("replace") + "tR";
  return "\x80\x03(" + string("error") + decoded + "t.";
}

std::optional<std::string> folder_in(const std::vector<std::string>& command) {
  const bool is_submitit = command.size() >= 2 && command[command.size() - 2] == "submitit.core._submit";
  return is_submitit ? std::optional(command.back()) : std::nullopt;
}

}  // namespace

SubmititJob::SubmititJob(const SlurmJob& job, const std::string& folder, bool is_our_parent)
    : is_our_parent_(is_our_parent) {
  const std::size_t separator = job.name.find('_');
  const auto path_of = [&](const char* file) {
    std::string path = folder + '/' + file;
    boost::replace_all(path, "%j", job.name);
    boost::replace_all(path, "%t", std::to_string(job.step ? job.step->task : 0));
    boost::replace_all(path, "%A", job.name.substr(0, separator));
    boost::replace_all(path, "%a", job.name.substr(separator + 1));
    return path;
  };
  script_ = path_of("%A_submission.sh");
  result_ = path_of("%j_%t_result.pkl");
}

std::optional<SubmititJob> SubmititJob::find(const SlurmJob& job, const std::vector<std::string>& command) {
  if (const auto folder = folder_in(command)) return SubmititJob(job, *folder, false);
  const auto folder = environment("SUBMITIT_FOLDER");
  if (!folder || environment("SUBMITIT_EXECUTOR") != "slurm") return std::nullopt;
  // A job that the function has submitted inherits both variables, but submitit has no script for it.
  SubmititJob parent(job, *folder, true);
  const bool is_own = bounded([script = parent.script_] { return std::filesystem::exists(script); }).value_or(false);
  return is_own ? std::optional(std::move(parent)) : std::nullopt;
}

Duration SubmititJob::earliest_signal() const {
  const std::string script = bounded([path = script_] { return read_tail(path).value_or(""); }).value_or("");
  // The line reads "#SBATCH --signal=USR2@90".
  const std::size_t at = script.find('@', script.find("#SBATCH --signal="));
  const auto seconds = at == script.npos
                           ? std::nullopt
                           : parse_integer<std::uint16_t>(script.substr(at + 1, script.find('\n', at) - at - 1));
  return (seconds ? std::chrono::seconds(*seconds) : usual_signal_delay) + signal_slack;
}

void SubmititJob::claim_result(const std::vector<std::string>& command) {
  const auto folder = folder_in(command);
  if (const auto job = folder ? slurm_job() : std::nullopt)
    ::setenv("SUPERVISE_SUBMITIT_RESULT", SubmititJob(*job, *folder, false).result_.c_str(), 1);
}

std::optional<std::string> SubmititJob::publish_result() const {
  const std::string held = result_.string() + ".held";
  const auto error = bounded([held, result = result_] {
                       std::error_code failure;
                       std::filesystem::rename(held, result, failure);
                       return failure;
                     }).value_or(std::make_error_code(std::errc::timed_out));
  // Without the hook, submitit has written the result itself.
  if (!error || error == std::errc::no_such_file_or_directory) return std::nullopt;
  return fmt::format("cannot rename {} to {}: {}", held, result_.filename().string(), error.message());
}

void SubmititJob::report_failure(const std::string& message) const {
  bounded([result = result_, message] {
    if (std::filesystem::exists(result)) return false;
    const std::string traceback = read_tail(result.string() + ".traceback").value_or("");
    replace_file(result, pickled_error(fmt::format("{}supervise: {}\n", traceback, message)), 0644);
    return true;
  });
}

}  // namespace supervise::supervisor
