#pragma once

#include <condition_variable>
#include <cstddef>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace supervise::checkpoint {

/// A new thread starts on its creator's core, and a scheduler may leave it there for longer than a snapshot takes.
/// This moves it once, and leaves it free to move again.
void send_to_another_core(std::thread& thread);

/// Divides numbered tasks between the caller and a few threads. A pool lasts for one save or load, so a trainer that
/// forks later has no thread of ours.
class ThreadPool {
 public:
  /// Takes a task's number and its lane: the index of the thread that runs it, which can select scratch memory.
  using Task = std::function<void(std::size_t, std::size_t)>;

  /// `processes` is how many processes on this node do the same work at the same time. Each gets its part of the cores.
  explicit ThreadPool(int processes = 1);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  [[nodiscard]] std::size_t lanes() const { return lanes_; }

  /// Returns when all are done. The first exception cancels the tasks not yet begun, and is rethrown.
  void run(std::size_t count, const Task& task);
  /// Runs `prepare` side by side, and after each its `finish` on the same lane, one at a time and in order.
  void run_in_order(std::size_t count, const Task& prepare, const Task& finish);

 private:
  void start_threads(std::size_t wanted);
  void work(std::unique_lock<std::mutex>& lock, std::size_t lane);

  std::size_t lanes_;
  std::vector<std::thread> threads_;
  std::mutex mutex_;
  std::condition_variable changed_;
  const Task* task_ = nullptr;
  std::size_t next_ = 0;
  std::size_t count_ = 0;
  std::size_t running_ = 0;
  std::exception_ptr error_;
  bool closing_ = false;
};

}  // namespace supervise::checkpoint
