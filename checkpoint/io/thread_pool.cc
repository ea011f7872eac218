#include "checkpoint/io/thread_pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <utility>

#include "checkpoint/io/cores.h"

namespace supervise::checkpoint {
namespace {

// This many threads encode faster than a disk writes, and their buffers still take little memory.
constexpr int max_lanes = 8;
constexpr int max_lanes_on_node = 16;

/// Spins for a millisecond before it sleeps. The next task is usually microseconds away, and in a virtual machine a
/// thread that is woken often lands on its waker's core, where the two then cannot run in parallel.
template <typename Ready>
void await(std::condition_variable& changed, std::unique_lock<std::mutex>& lock, Ready ready) {
  const auto spin_until = std::chrono::steady_clock::now() + std::chrono::milliseconds(1);
  while (!ready() && std::chrono::steady_clock::now() < spin_until) {
    lock.unlock();
    std::this_thread::yield();
    lock.lock();
  }
  changed.wait(lock, ready);
}

}  // namespace

void send_to_another_core(std::thread& thread) {
  cpu_set_t allowed;
  if (::sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  cpu_set_t others = allowed;
  CPU_CLR(::sched_getcpu(), &others);
  ::pthread_setaffinity_np(thread.native_handle(), sizeof others, &others);
  ::pthread_setaffinity_np(thread.native_handle(), sizeof allowed, &allowed);
}

ThreadPool::ThreadPool(int processes)
    : lanes_(static_cast<std::size_t>(std::clamp(
          std::min(allowed_cores().value_or(max_lanes), max_lanes_on_node) / std::max(processes, 1), 1, max_lanes))) {}

ThreadPool::~ThreadPool() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  changed_.notify_all();
  for (auto& thread : threads_) thread.join();
}

void ThreadPool::start_threads(std::size_t wanted) {
  if (threads_.size() + 1 >= wanted) return;
  // New threads inherit this mask, so signals go to the trainer's threads. Faults stay unblocked for its crash handler.
  sigset_t blocked;
  sigset_t before;
  ::sigfillset(&blocked);
  for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) ::sigdelset(&blocked, fault);
  ::pthread_sigmask(SIG_BLOCK, &blocked, &before);
  try {
    while (threads_.size() + 1 < wanted) {
      threads_.emplace_back([this, lane = threads_.size() + 1] {
        std::unique_lock lock(mutex_);
        while (!closing_) {
          work(lock, lane);
          await(changed_, lock, [this] { return closing_ || next_ < count_; });
        }
      });
      send_to_another_core(threads_.back());
    }
  } catch (const std::exception&) {
    lanes_ = threads_.size() + 1;  // At a process or memory limit, fewer threads do the same work.
  }
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

void ThreadPool::work(std::unique_lock<std::mutex>& lock, std::size_t lane) {
  while (next_ < count_) {
    const std::size_t index = next_++;
    ++running_;
    lock.unlock();
    std::exception_ptr error;
    try {
      (*task_)(index, lane);
    } catch (...) {
      error = std::current_exception();
    }
    lock.lock();
    --running_;
    if (error) next_ = count_;
    if (!error_) error_ = std::move(error);
  }
  if (running_ == 0 && lane != 0) changed_.notify_all();
}

void ThreadPool::run(std::size_t count, const Task& task) {
  if (count == 1) return task(0, 0);
  start_threads(std::min(count, lanes_));
  std::unique_lock lock(mutex_);
  task_ = &task;
  next_ = 0;
  count_ = count;
  changed_.notify_all();
  work(lock, 0);
  await(changed_, lock, [this] { return running_ == 0; });
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

void ThreadPool::run_in_order(std::size_t count, const Task& prepare, const Task& finish) {
  std::mutex mutex;
  std::condition_variable moved;
  std::size_t turn = 0;
  bool failed = false;
  const auto announce = [&](auto change) {
    const std::lock_guard lock(mutex);
    change();
    moved.notify_all();
  };
  run(count, [&](std::size_t index, std::size_t lane) {
    try {
      prepare(index, lane);
      {
        std::unique_lock lock(mutex);
        await(moved, lock, [&] { return failed || turn == index; });
        if (failed) return;
      }
      finish(index, lane);
      announce([&] { ++turn; });
    } catch (...) {
      announce([&] { failed = true; });
      throw;
    }
  });
}

}  // namespace supervise::checkpoint
