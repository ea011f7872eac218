#include "supervisor/launch/monitoring/log_tail.h"

#include <algorithm>

#include "policies/diagnosis/text/line_splitter.h"
#include "policies/knobs/spelling.h"
#include "supervise/error.h"
#include "supervisor/agent/output/rank_log.h"
#include "supervisor/base/json_fields.h"
#include "supervisor/base/replace_file.h"
#include "supervisor/base/system.h"
#include "supervisor/run_dir/layout.h"

namespace supervise::supervisor {
namespace {

constexpr std::size_t window = std::size_t{64} << 10;
constexpr std::size_t max_secret = std::size_t{8} << 10;
constexpr std::size_t max_lines = 60;
constexpr std::size_t max_line_width = 400;

/// What a terminal would leave of the line: no colours, and a progress bar's last state.
std::string as_seen(std::string_view raw) {
  raw = raw.substr(0, raw.find_last_not_of('\r') + 1);
  raw.remove_prefix(raw.rfind('\r') + 1);
  std::string seen;
  const auto keep_first = [&](std::string_view piece) {
    if (seen.empty()) seen = piece;
  };
  policies::LineSplitter splitter;
  splitter.feed(raw, keep_first);
  splitter.flush(keep_first);
  return seen;
}

std::vector<std::string> last_lines(std::string text, Output output, const Redactor& redactor) {
  // Half a secret cannot be recognised, so what borders on a cut is left out.
  const bool cut = text.size() >= window;
  if (output == Output::growing) text.erase(text.find_last_of("\r\n") + 1);
  text = redactor(std::move(text));
  if (cut) text.erase(0, max_secret);
  std::vector<std::string> raw = policies::split(text, '\n');
  std::vector<std::string> lines;
  for (; !raw.empty() && lines.size() < max_lines; raw.pop_back()) {
    // Once more, since a colour may have stood between a name and its value.
    const std::string line = redactor(as_seen(raw.back()));
    if (line.empty()) continue;
    const std::size_t indent = std::min(line.find_first_not_of(' '), max_line_width);
    lines.push_back(line.substr(0, indent) + policies::printable(line, max_line_width));
  }
  std::ranges::reverse(lines);
  return lines;
}

}  // namespace

void save_log_tail(const std::filesystem::path& attempt_folder, int rank, Output output, const Redactor& redactor) try {
  if (auto text = read_tail(log_file(attempt_folder, rank), window); text && (rank == 0 || !text->empty())) {
    const LogTail tail{.rank = rank, .lines = last_lines(std::move(*text), output, redactor)};
    replace_file(attempt_folder / log_tail_name, json::dump(json::encode(tail)) + '\n', 0600);
  } else if (rank != 0) {
    save_log_tail(attempt_folder, 0, output, redactor);
  }
} catch (const Error&) {
  return;
}

std::optional<LogTail> read_log_tail(const std::filesystem::path& attempt_folder) {
  const auto tail = json::read_file<LogTail>(attempt_folder / log_tail_name, 2 * window);
  return tail && tail->version == LogTail{}.version ? tail : std::nullopt;
}

}  // namespace supervise::supervisor
