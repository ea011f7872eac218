#include "supervisor/agent/output/log.h"

#include <fmt/format.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>
#include <unistd.h>

#include <mutex>

#include "supervisor/agent/output/terminal.h"
#include "supervisor/base/wall_time.h"

namespace supervise::supervisor {
namespace {

/// A terminal gets each message's first line in colour, to stand out from the trainer's. A job's log gets the time.
class OutletSink final : public spdlog::sinks::base_sink<std::mutex> {
 public:
  explicit OutletSink(Outlet& outlet) : outlet_(outlet), paint_(outlet.fd()), stamped_(::isatty(outlet.fd()) == 0) {}

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    spdlog::memory_buf_t line;
    formatter_->format(message, line);
    const std::string_view text(line.data(), line.size());
    const std::size_t details = text.find('\n');
    const Colour colour = message.level == spdlog::level::err    ? Colour::red
                          : message.level == spdlog::level::warn ? Colour::yellow
                                                                 : Colour::bold;
    outlet_.say(fmt::format("{}{}{}", stamped_ ? timestamp(message.time) + ' ' : "",
                            paint_(colour, text.substr(0, details)), text.substr(details)));
  }
  void flush_() override {}

  Outlet& outlet_;
  Painter paint_;
  bool stamped_;
};

}  // namespace

Log::Log(Outlet& outlet, Redactor redactor)
    : logger_(std::make_shared<spdlog::logger>("supervise", std::make_shared<OutletSink>(outlet))),
      redactor_(std::move(redactor)) {
  logger_->set_pattern("%n: %v");
}

void Log::say(Tone tone, const std::string& text) const {
  switch (tone) {
    case Tone::note:
      return logger_->info("{}", redactor_(text));
    case Tone::warning:
      return logger_->warn("warning: {}", redactor_(text));
    case Tone::error:
      return logger_->error("{}", redactor_(text));
  }
}

}  // namespace supervise::supervisor
