#include "supervisor/cli/progress_bar.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "policies/diagnosis/wording.h"
#include "supervisor/agent/output/terminal.h"
#include "supervisor/base/units.h"

namespace supervise::cli {

using namespace std::chrono_literals;
using namespace supervisor;

ProgressBar::ProgressBar(std::string verb) : verb_(std::move(verb)) {}

ProgressBar::~ProgressBar() {
  if (drawn_) write_all(STDERR_FILENO, "\r\x1b[K");
}

checkpoint::Progress ProgressBar::listener() {
  if (!can_redraw(STDERR_FILENO)) return {};
  return [this](std::uint64_t done, std::uint64_t total) { draw(done, total); };
}

void ProgressBar::draw(std::uint64_t done, std::uint64_t total) {
  constexpr std::size_t cells = 24;
  const Time now = Clock::now();
  if (total == 0 || (drawn_ && now - *drawn_ < 100ms)) return;
  drawn_ = now;
  const double fraction = static_cast<double>(done) / static_cast<double>(total);
  std::string line =
      fmt::format("{} [{:{}}] {:3.0f}% of {}", verb_, std::string(static_cast<std::size_t>(fraction * cells), '='),
                  cells, 100 * fraction, policies::size_in_words(total));
  if (done > 0 && now - start_ > 1s)
    line += fmt::format(", {} left", time_in_words((now - start_) * (1 / fraction - 1)));
  // A line that wraps could not be drawn over.
  if (winsize size{}; ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0)
    line = line.substr(0, size.ws_col - 1);
  write_all(STDERR_FILENO, '\r' + line + "\x1b[K");
}

}  // namespace supervise::cli
