#include "supervisor/run_dir/journal.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <span>
#include <system_error>

#include "checkpoint/io/descriptor.h"
#include "supervise/error.h"
#include "supervisor/base/json_fields.h"

namespace supervise::supervisor {
namespace {

constexpr const char* tag = "event";
constexpr std::size_t max_unwritten = std::size_t{16} << 20;
constexpr std::size_t max_unsynced_metrics = std::size_t{1} << 20;
/// live.json is overwritten in place at a fixed size: replacing a file makes some file systems flush it.
constexpr std::size_t live_size = 512;

std::string read_start(checkpoint::File& file, std::uint64_t size) {
  std::string text(size, '\0');
  text.resize(file.read(0, std::as_writable_bytes(std::span(text))));
  return text;
}

bool is_our_live(std::string_view text) { return text.size() == live_size && text.starts_with("{\"attempt\":"); }

void redact(Event& event, const Redactor& redactor) {
  const auto clean = [&](std::string& text) { text = redactor(std::move(text)); };
  std::visit(Overloaded{[&](event::Started& started) { started.command = redactor.command(started.command); },
                        [&](event::Ended& ended) { clean(ended.reason); },
                        [&](event::ChangedResults& changed) { clean(changed.reason); },
                        [&](event::Detached& detached) { clean(detached.reason); },
                        [&](event::Reconfigured& reconfigured) { clean(reconfigured.reason); },
                        [&](event::Skipped& skipped) { clean(skipped.reason); },
                        [&](event::Described& described) {
                          // A shell script may give the trainer secrets that our own command does not hold.
                          if (auto& seen = described.invocation)
                            seen->command = Redactor(seen->command).command(redactor.command(seen->command));
                        },
                        [&](event::Failure& failed) {
                          failed.failure.diagnosis = redactor.diagnosis(std::move(failed.failure.diagnosis));
                          clean(failed.failure.decision.reason);
                        },
                        [](auto&) {}},
             event);
}

void check_readable(const event::Started& started) {
  if (started.version <= journal_version && started.required.empty()) return;
  const std::string need = started.required.empty() ? fmt::format("version {}", started.version)
                                                    : fmt::format("the feature '{}'", started.required.front());
  throw Error(fmt::format("the run's journal needs {}, which this supervise does not know", need), "upgrade supervise");
}

}  // namespace

Replay replay(std::string_view journal, const EventVisitor& visit, History before) {
  Replay result;
  result.history = std::move(before);
  for (std::int64_t number = 1;; ++number) {
    const std::size_t end = journal.find('\n', result.sound_bytes);
    if (end == journal.npos) return result;
    const std::string_view line = journal.substr(result.sound_bytes, end - result.sound_bytes);
    result.sound_bytes = end + 1;
    if (line.find_first_not_of(" \t\r") == line.npos) continue;
    try {
      const json::Json object = json::parse(line);
      if (const auto event = json::decode_tagged<Event>(tag, object)) {
        if (const auto* started = std::get_if<event::Started>(&*event)) check_readable(*started);
        result.history.apply(*event);
        if (visit) visit(*event, parse_timestamp(object.value("time", "")));
      }
    } catch (const json::Json::exception&) {
      result.damaged_lines.push_back(number);
    }
  }
}

std::optional<std::string> read_journal_text(const std::filesystem::path& run_dir,
                                             checkpoint::FileSystem& file_system) {
  std::unique_ptr<checkpoint::File> file;
  try {
    file = file_system.open(run_dir / journal_name, checkpoint::Access::read);
  } catch (const std::system_error& error) {
    if (error.code().value() == ENOENT) return std::nullopt;
    throw;
  }
  return read_start(*file, file->size());
}

Replay read_journal(const std::filesystem::path& run_dir, checkpoint::FileSystem& file_system,
                    const EventVisitor& visit) {
  return replay(read_journal_text(run_dir, file_system).value_or(""), visit);
}

Journal::Journal(const std::filesystem::path& run_dir, std::uint64_t sound_bytes, Redactor redactor,
                 checkpoint::FileSystem& file_system)
    : file_(file_system.open(run_dir / journal_name, checkpoint::Access::update)),
      redactor_(std::move(redactor)),
      size_(sound_bytes) {
  if (file_->size() != size_) file_->truncate(size_);
  if (size_ == 0) file_system.sync_folder(run_dir);
}

void Journal::append(Event event) {
  redact(event, redactor_);
  const std::uint64_t our_end = size_ + unsynced_.size();
  if (unsynced_.size() < max_unwritten) {
    unsynced_ += json::dump(json::encode_tagged(tag, event, {{"time", timestamp()}})) + '\n';
  }
  // A trainer that writes to the run directory may append to a log of the same name. Its lines are not overwritten.
  if (const std::uint64_t end = file_->size(); end > our_end) {
    size_ = end;
    unsynced_.replace(0, std::exchange(written_, 0), "\n");
  }
  // After a failure all of the bytes are written again at the same place, since a failed sync may have dropped them.
  const std::size_t from = std::exchange(written_, 0);
  file_->write(size_ + from, std::as_bytes(std::span(unsynced_).subspan(from)));
  if (std::holds_alternative<event::Metric>(event) && unsynced_.size() < max_unsynced_metrics) {
    written_ = unsynced_.size();
    return;
  }
  file_->sync();
  size_ += unsynced_.size();
  unsynced_.clear();
}

std::string Journal::text() const { return read_start(*file_, size_); }

void Journal::reopen(const std::filesystem::path& run_dir) {
  file_ = checkpoint::real_file_system().open(run_dir / journal_name, checkpoint::Access::update);
  size_ = file_->size();
  written_ = 0;
}

void write_live(const std::filesystem::path& run_dir, const Live& live) {
  const std::filesystem::path path = run_dir / live_name;
  const Descriptor file(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
  std::string old(live_size + 1, '\0');
  const ssize_t size = ::pread(file.get(), old.data(), old.size(), 0);
  if (size == 0 || (size > 0 && is_our_live({old.data(), static_cast<std::size_t>(size)})))
    write_all(file.get(), fmt::format("{:{}}\n", json::dump(json::encode(live)), live_size - 1));
}

bool has_our_live(const std::filesystem::path& run_dir) {
  return is_our_live(read_tail(run_dir / live_name, live_size + 1).value_or(""));
}

std::optional<Live> read_live(const std::filesystem::path& run_dir) {
  return json::read_file<Live>(run_dir / live_name);
}

}  // namespace supervise::supervisor
