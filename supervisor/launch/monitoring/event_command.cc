#include "supervisor/launch/monitoring/event_command.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <iterator>

#include "policies/decision/decide.h"
#include "supervisor/base/json_fields.h"
#include "supervisor/base/wall_time.h"
#include "supervisor/coordinator/narration.h"
#include "supervisor/launch/monitoring/event_runner.h"
#include "supervisor/launch/monitoring/run_status.h"

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;

std::string message_for(Occasion occasion, const History& history) {
  if (occasion == Occasion::finish) {
    const event::Ended& ended = *history.ended;
    std::string finish = ended.state == RunState::finished ? describe_finish(history) : "";
    if (!finish.empty()) return finish;
    return fmt::format("{}{}{}", to_string(ended.state), ended.reason.empty() ? "" : ": ", reason_of(ended));
  }
  const PastFailure& failure = history.failures.back();
  if (occasion == Occasion::restart) {
    std::vector<std::string> parts{"restarting: " + failure.decision.reason};
    std::ranges::move(
        policies::describe_changes(failure.knobs, policies::with_changes(failure.knobs, failure.decision.changes)),
        std::back_inserter(parts));
    return fmt::format("{}", fmt::join(parts, "; "));
  }
  return headline(failure.diagnosis);
}

}  // namespace

std::string describe_event(Occasion occasion, const std::filesystem::path& run_dir, const History& history,
                           const Redactor& redactor) {
  constexpr std::array names{"failure", "restart", "finish"};
  const std::vector<std::string> result_changes = history.result_changes();
  const bool ended = occasion == Occasion::finish;
  return json::dump({{"event", names.at(static_cast<std::size_t>(occasion))},
                     {"time", timestamp()},
                     {"message", redactor(message_for(occasion, history))},
                     {"run_dir", run_dir.string()},
                     {"host", history.started->host},
                     {"state", to_string(ended ? history.ended->state : RunState::running)},
                     {"exit_code", ended ? json::Json(history.ended->exit_code) : json::Json()},
                     {"step", json::encode(current_step(history, std::nullopt))},
                     {"attempt", history.attempt},
                     {"restarts", history.restarts},
                     {"knobs", json::encode(history.adapted)},
                     {"changes_results", !result_changes.empty()},
                     {"result_changes", result_changes},
                     {"failure", history.failures.empty()
                                     ? json::Json()
                                     : json::encode(redactor.diagnosis(history.failures.back().diagnosis))}}) +
         '\n';
}

EventCommand::EventCommand(Descriptor runner, EventLoop& events, Warn warn)
    : runner_(std::move(runner)), warn_(std::move(warn)), warnings_(events.when_readable(runner_.get(), [this] {
        if (!pass_warning_on()) warnings_.reset();
      })) {}

void EventCommand::run(const std::string& event) const {
  if (::send(runner_.get(), event.data(), event.size(), MSG_DONTWAIT | MSG_NOSIGNAL) < 0)
    warn_(fmt::format("an event was dropped: {}", std::strerror(errno)));
}

bool EventCommand::pass_warning_on() {
  std::array<char, 1024> warning{};
  const ssize_t size = ::recv(runner_.get(), warning.data(), warning.size(), MSG_DONTWAIT);
  if (size > 0) warn_({warning.data(), static_cast<std::size_t>(size)});
  return size > 0 || (size < 0 && (errno == EAGAIN || errno == EINTR));
}

void EventCommand::finish() {
  warnings_.reset();
  ::send(runner_.get(), event_runner::last_message.data(), event_runner::last_message.size(),
         MSG_DONTWAIT | MSG_NOSIGNAL);
  for (const Time deadline = Clock::now() + event_runner::time_at_exit + 5s;
       pass_warning_on() && Clock::now() < deadline;) {
    pollfd readable{runner_.get(), POLLIN, 0};
    ::poll(&readable, 1, 100);
  }
}

}  // namespace supervise::supervisor
