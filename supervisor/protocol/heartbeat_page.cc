#include "supervisor/protocol/heartbeat_page.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <new>
#include <system_error>

#include "supervisor/base/system.h"

namespace supervise::supervisor {
namespace {

constexpr off_t page_size = 512;
static_assert(sizeof(Pulse) <= page_size);

std::shared_ptr<const Descriptor> create_page() {
  constexpr std::string_view action = "create the heartbeat page";
  auto file = std::make_shared<Descriptor>(
      checked(::memfd_create("supervise-heartbeat", MFD_CLOEXEC | MFD_ALLOW_SEALING), action));
  checked(::ftruncate(file->get(), page_size), action);
  checked(::fcntl(file->get(), F_ADD_SEALS, F_SEAL_SHRINK), action);
  return file;
}

}  // namespace

HeartbeatPage::HeartbeatPage() : HeartbeatPage(create_page()) { new (pulse_) Pulse; }

HeartbeatPage::HeartbeatPage(std::shared_ptr<const Descriptor> file) : file_(std::move(file)) {
  const int seals = checked(::fcntl(file_->get(), F_GET_SEALS), "inspect the heartbeat page");
  if ((seals & F_SEAL_SHRINK) == 0 || ::lseek(file_->get(), 0, SEEK_END) < page_size) {
    throw std::system_error(EINVAL, std::generic_category(), "not a heartbeat page");
  }
  void* mapping = ::mmap(nullptr, page_size, PROT_READ | PROT_WRITE, MAP_SHARED, file_->get(), 0);
  checked(mapping == MAP_FAILED ? -1 : 0, "map the heartbeat page");
  pulse_ = static_cast<Pulse*>(mapping);
}

RankPulse HeartbeatPage::read() const {
  const Phase phase = pulse_->phase;
  const std::int64_t epoch = pulse_->epoch;
  const double loss = pulse_->loss;
  const std::int64_t total = pulse_->total_steps;
  return {{.phase = phase >= Phase::unknown && phase <= Phase::save ? phase : Phase::unknown,
           .step = std::clamp<std::int64_t>(pulse_->step, 0, INT64_MAX / 4),
           .epoch = epoch >= 0 ? std::optional(epoch) : std::nullopt},
          pulse_->beats,
          std::isfinite(loss) ? std::optional(loss) : std::nullopt,
          total > 0 ? std::optional(total) : std::nullopt};
}

HeartbeatPage::~HeartbeatPage() { ::munmap(pulse_, page_size); }

}  // namespace supervise::supervisor
