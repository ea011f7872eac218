#include "checkpoint/slot/write_watch.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cstdint>

namespace supervise::checkpoint {
namespace {

// These are all missing from older headers.
constexpr int user_mode_only = 1;
constexpr std::uint64_t protect_unpopulated = 1U << 13;
constexpr std::uint64_t protect_asynchronously = 1U << 15;
constexpr std::uint64_t scan_and_protect = 1U << 0;
constexpr std::uint64_t scan_only_watched = 1U << 1;
constexpr std::uint64_t page_is_written = 1U << 1;
constexpr std::uint64_t page_is_file = 1U << 2;

/// The kernel's struct page_region.
struct Region {
  std::uint64_t start = 0;
  std::uint64_t end = 0;
  std::uint64_t categories = 0;
};

/// The kernel's struct pm_scan_arg.
struct Scan {
  std::uint64_t size = sizeof(Scan);
  std::uint64_t flags = 0;
  std::uint64_t start = 0;
  std::uint64_t end = 0;
  std::uint64_t walk_end = 0;
  std::uint64_t regions = 0;
  std::uint64_t region_count = 0;
  std::uint64_t most_pages = 0;
  std::uint64_t inverted = 0;
  std::uint64_t all_of = 0;
  std::uint64_t any_of = 0;
  std::uint64_t reported = 0;
};

std::uint64_t address_of(const void* memory) { return reinterpret_cast<std::uintptr_t>(memory); }

/// Returns how many regions it found, or -1.
int scan(const Descriptor& pagemap, Bytes pages, Scan request) {
  request.start = address_of(pages.data());
  request.end = request.start + pages.size();
  return ::ioctl(pagemap.get(), _IOWR('f', 16, Scan), &request);
}

}  // namespace

WriteWatch::WriteWatch() : faults_(static_cast<int>(::syscall(SYS_userfaultfd, O_CLOEXEC | user_mode_only))) {
  uffdio_api wanted{.api = UFFD_API, .features = protect_unpopulated | protect_asynchronously};
  const std::byte sample{};
  std::byte copy{};
  if (faults_ && ::ioctl(faults_.get(), UFFDIO_API, &wanted) == 0 && copy_if_mapped({&sample, 1}, &copy)) {
    pagemap_.reset(::open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC));
  }
}

Bytes WriteWatch::add(Bytes memory) {
  const auto page = static_cast<std::size_t>(::getpagesize());
  const std::size_t head = -address_of(memory.data()) % page;
  if (!*this || memory.size() < head + page) return {};
  const Bytes pages = memory.subspan(head, (memory.size() - head) / page * page);
  uffdio_register request{.range = {address_of(pages.data()), pages.size()}, .mode = UFFDIO_REGISTER_MODE_WP};
  if (::ioctl(faults_.get(), UFFDIO_REGISTER, &request) != 0) return {};
  watched_.push_back(pages);
  // The kernel says what kind a page is only once it is mapped.
  if (std::byte first{}; !copy_if_mapped(pages.first(1), &first)) return {};
  const auto protect = [this](Bytes some) {
    // This takes a third of the time of UFFDIO_WRITEPROTECT.
    return scan(pagemap_, some, {.flags = scan_and_protect | scan_only_watched}) >= 0;
  };
  return protect(pages) && untouched(pages.first(page)) ? pages : Bytes();
}

bool WriteWatch::untouched(Bytes pages) const {
  // It asks for the good pages rather than the bad, since those that are gone would not be listed.
  Region clean;
  const int found = scan(pagemap_, pages,
                         {.flags = scan_only_watched,
                          .regions = address_of(&clean),
                          .region_count = 1,
                          .inverted = page_is_written | page_is_file,
                          .all_of = page_is_written | page_is_file,
                          .reported = page_is_written});
  return found == 1 && clean.end - clean.start == pages.size();
}

void WriteWatch::clear() {
  // Closing the descriptor would do the same, but a forked child may hold it too.
  for (const Bytes pages : watched_) {
    uffdio_range range{address_of(pages.data()), pages.size()};
    ::ioctl(faults_.get(), UFFDIO_UNREGISTER, &range);
  }
  watched_.clear();
}

bool copy_if_mapped(Bytes from, std::byte* to) {
  const iovec source{const_cast<std::byte*>(from.data()), from.size()};
  const iovec target{to, from.size()};
  return ::process_vm_readv(::getpid(), &target, 1, &source, 1, 0) == std::ssize(from);
}

}  // namespace supervise::checkpoint
