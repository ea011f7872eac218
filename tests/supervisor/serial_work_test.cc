#include "supervisor/worker/serial_work.h"

#include <gtest/gtest.h>
#include <pthread.h>

#include <cstddef>
#include <vector>

namespace supervise::supervisor {
namespace {

/// While it lives, no thread can start, since its stack would not fit into the address space.
class NoMoreThreads {
 public:
  NoMoreThreads() {
    ::pthread_getattr_default_np(&before_);
    pthread_attr_t huge;
    ::pthread_attr_init(&huge);
    ::pthread_attr_setstacksize(&huge, std::size_t{1} << 60);
    ::pthread_setattr_default_np(&huge);
    ::pthread_attr_destroy(&huge);
  }
  NoMoreThreads(const NoMoreThreads&) = delete;
  NoMoreThreads& operator=(const NoMoreThreads&) = delete;
  ~NoMoreThreads() {
    ::pthread_setattr_default_np(&before_);
    ::pthread_attr_destroy(&before_);
  }

 private:
  pthread_attr_t before_{};
};

TEST(SerialWork, KeepsItsOrderOnTheCallersThreadWhenNoOtherCanStart) {
  const std::thread::id caller = std::this_thread::get_id();
  std::vector<bool> on_caller;
  const auto note = [&] { on_caller.push_back(std::this_thread::get_id() == caller); };
  SerialWork work;
  work.add(note);
  const NoMoreThreads limit;
  work.add(note);
  EXPECT_EQ(on_caller, (std::vector{false, true}));
}

}  // namespace
}  // namespace supervise::supervisor
