#include "supervisor/agent/output/routing.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <system_error>

#include "policies/knobs/spelling.h"
#include "supervise/error.h"
#include "supervisor/base/numbers.h"
#include "supervisor/base/system.h"

namespace supervise::supervisor {
namespace {

namespace fs = std::filesystem;

constexpr int both_streams = 3;
constexpr const char* default_prefix = "[${role_name}${local_rank}]:";
/// As --log-dir, it turns torchrun's other log flags off.
constexpr const char* no_logs = "/dev/null";

std::optional<int> whole_number(std::string_view text) {
  const auto number = parse_integer<int>(policies::trimmed(text));
  return number >= 0 ? number : std::nullopt;
}

std::set<int> parse_filter(const std::string& text) {
  std::set<int> ranks;
  if (text.empty()) return ranks;
  for (const std::string& word : policies::split(text, ',')) {
    const auto rank = whole_number(word);
    if (!rank)
      throw Error(fmt::format("--local-ranks-filter: '{}' is not a list of ranks", text), "write it as in 0,1");
    ranks.insert(*rank);
  }
  return ranks;
}

/// Replaces $NAME, ${NAME} and $$ as Python's string.Template does, and leaves unknown names as they are.
std::string fill_in(std::string_view text, const std::map<std::string, std::string, std::less<>>& values) {
  const auto in_name = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  std::string filled;
  for (std::size_t dollar = 0; (dollar = text.find('$')) != text.npos;) {
    filled += text.substr(0, dollar);
    text.remove_prefix(dollar + 1);
    const bool braced = text.starts_with('{');
    const std::string_view rest = text.substr(braced ? 1 : 0);
    const auto length = static_cast<std::size_t>(std::ranges::find_if_not(rest, in_name) - rest.begin());
    const auto value = values.find(rest.substr(0, length));
    if (value != values.end() && (!braced || rest.substr(length).starts_with('}'))) {
      filled += value->second;
      text.remove_prefix(length + (braced ? 2 : 0));
    } else {
      filled += '$';
      if (text.starts_with('$')) text.remove_prefix(1);
    }
  }
  return filled + std::string(text);
}

}  // namespace

std::string LinePrefixer::operator()(std::string_view prefix, std::string_view piece) {
  std::string text;
  for (const char c : piece) {
    const bool begins_line = previous_ == '\n' || (previous_ == '\r' && c != '\n');
    if (begins_line && c != '\r') text += prefix;
    text += previous_ = c;
  }
  return text;
}

Routing::Choice::Choice(const char* flag, const std::string& text) {
  if (text.empty()) return;
  if (const auto streams = whole_number(text); streams && *streams <= both_streams) {
    for_all_ = *streams;
    return;
  }
  for (const std::string& pair : policies::split(text, ',')) {
    const std::size_t colon = pair.find(':');
    const auto rank = whole_number(pair.substr(0, colon));
    const auto streams = colon == pair.npos ? std::nullopt : whole_number(pair.substr(colon + 1));
    if (!rank || !streams || *streams > both_streams) {
      throw Error(fmt::format("{}: '{}' does not name streams", flag, text),
                  "give 1 for standard output, 2 for standard error or 3 for both; or by local rank, as in 0:3,1:2");
    }
    by_local_rank_[*rank] = *streams;
  }
}

bool Routing::Choice::has(int local_rank, StandardStream stream) const {
  const auto own = by_local_rank_.find(local_rank);
  return ((own == by_local_rank_.end() ? for_all_ : own->second) & static_cast<int>(stream)) != 0;
}

bool Routing::Choice::has_any(StandardStream stream) const {
  return (for_all_ & static_cast<int>(stream)) != 0 ||
         std::ranges::any_of(by_local_rank_, [&](const auto& entry) { return has(entry.first, stream); });
}

Routing::Routing(const Options& options)
    : options_(options),
      redirects_("--redirects", options.logs.redirects),
      tee_("--tee", options.logs.tee),
      shown_ranks_(parse_filter(options.logs.local_ranks_filter)),
      log_dir_(options.logs.dir) {
  if (log_dir_ != no_logs) return;
  redirects_ = tee_ = {};
  shown_ranks_.clear();
  log_dir_.clear();
}

bool Routing::captures(StandardStream stream) const { return redirects_.has_any(stream) || tee_.has_any(stream); }

fs::path Routing::make_folder(const order::Start& start, int local_rank) {
  if (own_folder_.empty()) {
    std::string id = start.run_id.substr(0, 200);
    std::ranges::replace(id, '/', '_');
    own_folder_ = log_dir_ / fmt::format("{}_{}", id, random_hex(8));
  }
  fs::create_directories(log_dir_);
  // Like the run directory, it is private: output may hold secrets.
  if (fs::create_directory(own_folder_)) fs::permissions(own_folder_, fs::perms::owner_all);
  fs::path folder = own_folder_ / fmt::format("attempt_{}", start.restarts) / std::to_string(local_rank);
  fs::create_directories(folder);
  return folder;
}

Routing::Plan Routing::plan(const order::Start& start) {
  const std::string& given_prefix = options_.logs.line_prefix_template;
  const auto& task = options_.cluster.task;
  Plan plan;
  for (int index = 0; index < start.assignment.processes; ++index) {
    const int local_rank = task ? task->local_rank : index;
    fs::path folder;
    try {
      if (!log_dir_.empty()) folder = make_folder(start, local_rank);
    } catch (const fs::filesystem_error& error) {
      plan.problem = fmt::format("cannot write to --log-dir {}: {}; the run directory has the ranks' logs",
                                 log_dir_.string(), error.code().message());
    }
    const auto in_folder = [&](const char* name) { return folder.empty() ? folder : folder / name; };
    const std::string prefix = fill_in(given_prefix.empty() ? default_prefix : given_prefix,
                                       {{"role_name", options_.role},
                                        {"local_rank", std::to_string(local_rank)},
                                        {"rank", std::to_string(start.assignment.first_rank + index)},
                                        {"hostname", host_name()}});
    const auto route = [&](StandardStream stream, const char* name) {
      const bool teed = tee_.has(local_rank, stream);
      const bool redirected = teed || redirects_.has(local_rank, stream);
      return Route{.shown = (teed || !redirected) && (shown_ranks_.empty() || shown_ranks_.contains(local_rank)),
                   .prefix = teed ? prefix : "",
                   .file = redirected ? in_folder(name) : fs::path()};
    };
    plan.ranks.push_back(
        {route(StandardStream::out, "stdout.log"), route(StandardStream::err, "stderr.log"), in_folder("error.json")});
  }
  return plan;
}

void make_log_dir(const Logs& logs) {
  if (logs.dir.empty() || logs.dir == no_logs) return;
  std::error_code error;
  fs::create_directories(logs.dir, error);
  if (!error && ::access(logs.dir.c_str(), W_OK | X_OK) != 0) error.assign(errno, std::generic_category());
  if (!error) return;
  throw Error(fmt::format("cannot write to --log-dir {}: {}", logs.dir.string(), error.message()),
              "name a folder that you can write to");
}

}  // namespace supervise::supervisor
