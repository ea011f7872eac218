#include "supervisor/launch/mirror/journal_follower.h"

#include <algorithm>

#include "supervise/error.h"
#include "supervisor/run_dir/journal.h"

namespace supervise::supervisor::mirror {
namespace {

/// The whole lines of the text, up to the last that is no metric.
std::string_view synced_lines(std::string_view text) {
  const auto without_last_line = [](std::string_view lines) { return lines.substr(0, lines.rfind('\n') + 1); };
  for (text = without_last_line(text); !text.empty();) {
    const std::string_view before = without_last_line(text.substr(0, text.size() - 1));
    if (text.find(R"("event":"metric")", before.size()) == text.npos) break;
    text = before;
  }
  return text;
}

}  // namespace

void JournalFollower::update() {
  const auto file = checkpoint::real_file_system().open(run_dir_ / journal_name, checkpoint::Access::read);
  const std::uint64_t end = file->size();
  if (end < size_) throw Error("the run's journal has been cut short");
  std::string text(end - size_, '\0');
  text.resize(file->read(size_, std::as_writable_bytes(std::span(text))));
  const std::string_view lines = synced_lines(text);
  if (lines.empty()) return;
  const auto visit = [this](const Event& event, auto /*time*/) {
    std::visit([this](const auto& held) { this->on(held); }, event);
  };
  history_ = replay(lines, visit, history_).history;
  size_ += lines.size();
}

void JournalFollower::on(const event::Stage& event) {
  if (event.last) reach(event.last->id);
}

void JournalFollower::on(const event::Restored& event) {
  reach(event.id);
  restores_.emplace_back(event.id, attempt_);
}

bool JournalFollower::is_abandoned(checkpoint::SnapshotId id) const {
  return history_.rejected.contains(id) || std::ranges::any_of(restores_, [&](const auto& restore) {
           return id > restore.first && id.attempt < restore.second;
         });
}

}  // namespace supervise::supervisor::mirror
