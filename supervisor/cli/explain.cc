#include "policies/diagnosis/explain.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <cstring>

#include "checkpoint/io/descriptor.h"
#include "supervise/error.h"
#include "supervisor/base/json_fields.h"
#include "supervisor/base/redactor.h"
#include "supervisor/cli/commands.h"
#include "supervisor/coordinator/narration.h"

namespace supervise::cli {
namespace {

void feed_log(const std::string& log, policies::Explainer& explainer) {
  const bool piped = log == "-";
  if (piped && ::isatty(STDIN_FILENO) != 0) throw Error("there is no log to explain", "name a file, or pipe one in");
  const Descriptor file(piped ? ::dup(STDIN_FILENO) : ::open(log.c_str(), O_RDONLY | O_CLOEXEC));
  std::vector<char> buffer(std::size_t{1} << 20);
  for (;;) {
    const ssize_t count = file ? TEMP_FAILURE_RETRY(::read(file.get(), buffer.data(), buffer.size())) : -1;
    if (count == 0) return;
    if (count < 0)
      throw Error(fmt::format("cannot read {}: {}", log, std::strerror(errno)),
                  "name a log file, or - for standard input");
    explainer.feed({buffer.data(), static_cast<std::size_t>(count)});
  }
}

}  // namespace

int execute(const Explain& request) {
  namespace json = supervisor::json;
  policies::Explainer explainer(request.signatures);
  feed_log(request.log, explainer);
  auto diagnosis = explainer.finish(request.ending);
  if (diagnosis) diagnosis = supervisor::Redactor({}).diagnosis(std::move(*diagnosis));
  constexpr const char* no_failure =
      "the log shows no failure; if the job died, give its ending with --exit or --signal";
  if (request.json) {
    const json::Json nothing{
        {"cause", nullptr}, {"phase", "unknown"}, {"evidence", json::Json::array()}, {"advice", no_failure}};
    fmt::print("{}\n", json::dump(diagnosis ? json::encode(*diagnosis) : nothing));
  } else if (diagnosis) {
    fmt::print("{}\ncause: {}\nadvice: {}\n", supervisor::describe(*diagnosis), to_string(diagnosis->cause),
               diagnosis->advice);
  } else {
    fmt::print("{}\n", no_failure);
  }
  return 0;
}

}  // namespace supervise::cli
