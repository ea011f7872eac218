#include "supervisor/agent/output/console.h"

#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <string>
#include <utility>

#include "supervisor/base/system.h"

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t capacity = std::size_t{2} << 20;
constexpr std::size_t piece_size = 8192;  // Small, so that a slow reader is seen to make progress.
constexpr Duration patience = 2s;
constexpr Duration patience_at_exit = 5s;

bool same_file(int a, int b) {
  struct stat first{};
  struct stat second{};
  return ::fstat(a, &first) == 0 && ::fstat(b, &second) == 0 && first.st_dev == second.st_dev &&
         first.st_ino == second.st_ino;
}

}  // namespace

struct Outlet::Queue {
  explicit Queue(int descriptor) : fd(descriptor) {}

  void push(std::string_view data) {
    if (size == 0) progress = Clock::now();
    size += data.size();
    mid_line = data.back() != '\n';
    for (std::size_t at = 0; at < data.size(); at += piece_size) {
      const std::string_view piece = data.substr(at, piece_size);
      if (pieces.empty() || pieces.back().size() + piece.size() > piece_size) pieces.emplace_back();
      pieces.back() += piece;
    }
    changed.notify_all();
  }

  /// Returns false if the reader has stalled.
  bool wait_until_below(std::unique_lock<std::mutex>& lock, std::size_t bytes, Duration stall) {
    while (size >= bytes && Clock::now() < progress + stall) changed.wait_until(lock, progress + stall);
    return size < bytes;
  }

  void write_out() {
    std::unique_lock lock(mutex);
    for (;;) {
      changed.wait(lock, [this] { return !pieces.empty() || closed; });
      if (pieces.empty()) return;
      const std::string piece = std::move(pieces.front());
      pieces.pop_front();
      lock.unlock();
      write_all(fd, piece);  // A closed stream must not end the training.
      lock.lock();
      size -= piece.size();
      progress = Clock::now();
      changed.notify_all();
    }
  }

  const int fd;
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::string> pieces;
  std::size_t size = 0;  ///< With the piece that is being written.
  std::size_t dropped = 0;
  Time progress;
  bool mid_line = false;
  bool closed = false;
};

Outlet::Outlet(int fd) : queue_(std::make_shared<Queue>(fd)) {
  start_thread([queue = queue_] { queue->write_out(); }).detach();
}

Outlet::~Outlet() {
  std::unique_lock lock(queue_->mutex);
  queue_->wait_until_below(lock, 1, patience_at_exit);
  queue_->closed = true;
  queue_->changed.notify_all();
}

int Outlet::fd() const { return queue_->fd; }

void Outlet::relay(std::string_view data) {
  if (data.empty()) return;
  std::unique_lock lock(queue_->mutex);
  if (!queue_->wait_until_below(lock, capacity, patience)) {
    queue_->dropped += data.size();
    return;
  }
  if (const std::size_t dropped = std::exchange(queue_->dropped, 0)) {
    queue_->push(
        fmt::format("\nsupervise: {} bytes were not read in time; the run directory has the ranks' logs\n", dropped));
  }
  queue_->push(data);
}

void Outlet::say(std::string_view lines) {
  const std::scoped_lock lock(queue_->mutex);
  if (lines.empty() || queue_->size > 2 * capacity) return;
  if (queue_->mid_line) queue_->push("\n");
  queue_->push(lines);
}

Console::Console(Captured captured) : captured_(captured), out_(STDOUT_FILENO) {
  if (!same_file(STDOUT_FILENO, STDERR_FILENO)) err_.emplace(STDERR_FILENO);
}

}  // namespace supervise::supervisor
