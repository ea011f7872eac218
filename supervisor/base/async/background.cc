#include "supervisor/base/async/background.h"

namespace supervise::supervisor {

Background::Background() : thread_(start_thread([this] { work(); })) {}

void Background::finish() {
  if (!thread_.joinable()) return;
  run([this] { closing_ = true; });
  thread_.join();
}

void Background::run(std::function<void()> task) {
  const std::scoped_lock lock(mutex_);
  tasks_.push_back(std::move(task));
  changed_.notify_one();
}

Duration Background::busy_for() const {
  const std::scoped_lock lock(mutex_);
  return busy_since_ ? Clock::now() - *busy_since_ : Duration{};
}

void Background::work() {
  while (!closing_) {
    std::unique_lock lock(mutex_);
    busy_since_.reset();
    changed_.wait(lock, [this] { return !tasks_.empty(); });
    const std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    busy_since_ = Clock::now();
    lock.unlock();
    task();
  }
}

}  // namespace supervise::supervisor
