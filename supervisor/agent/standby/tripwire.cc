#include "supervisor/agent/standby/tripwire.h"

#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>

#include "supervisor/base/system.h"

namespace supervise::supervisor {
namespace {

constexpr std::size_t words = 32;
constexpr std::size_t size = words * sizeof(std::uint32_t);

void futex(std::uint32_t* word, int operation, std::uint32_t value) {
  ::syscall(SYS_futex, word, operation, value, nullptr, nullptr, 0);
}

}  // namespace

Tripwire::Tripwire() : file_(checked(::memfd_create("supervise-tripwire", MFD_CLOEXEC), "create a file in memory")) {
  checked(::ftruncate(fd(), size), "size a file in memory");
  void* page = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd(), 0);
  checked(page == MAP_FAILED ? -1 : 0, "map a file in memory");
  page_ = static_cast<std::uint32_t*>(page);
}

Tripwire::~Tripwire() {
  if (thread_.joinable()) {
    std::atomic_ref<std::uint32_t>(*word_).store(0);
    futex(word_, FUTEX_WAKE, 1);
    thread_.join();
  }
  ::munmap(page_, size);
}

void Tripwire::arm(pid_t holder, std::function<void()> tripped) {
  if (thread_.joinable()) return;
  // Where the futex lies within a mutex depends on the process's C library.
  word_ = std::find(page_, page_ + words, static_cast<std::uint32_t>(holder));
  if (word_ == page_ + words) return;
  thread_ = start_thread([this, tripped = std::move(tripped)] {
    const std::atomic_ref<std::uint32_t> word(*word_);
    std::uint32_t value = word |= FUTEX_WAITERS;
    for (; (value & FUTEX_TID_MASK) != 0; value = word) futex(word_, FUTEX_WAIT, value);
    if ((value & FUTEX_OWNER_DIED) != 0) tripped();
  });
}

}  // namespace supervise::supervisor
