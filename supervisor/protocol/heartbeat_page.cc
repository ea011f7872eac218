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

constexpr off_t page_size = 4096;
static_assert(sizeof(Pulse) <= page_size);
// That of the first release. The rest of such a page reads as zeros.
constexpr off_t min_file_size = 512;

std::int64_t sound_step(std::int64_t step) { return std::clamp<std::int64_t>(step, 0, INT64_MAX / 4); }

std::string text_in(const Pulse::Text& text) { return {text.begin(), std::ranges::find(text, '\0')}; }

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
  if ((seals & F_SEAL_SHRINK) == 0 || ::lseek(file_->get(), 0, SEEK_END) < min_file_size) {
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
           .step = sound_step(pulse_->step),
           .epoch = epoch >= 0 ? std::optional(epoch) : std::nullopt},
          pulse_->beats,
          std::isfinite(loss) ? std::optional(loss) : std::nullopt,
          total > 0 ? std::optional(total) : std::nullopt,
          sound_step(pulse_->recorded_step)};
}

RankPulse HeartbeatPage::read_last() const {
  RankPulse last = read();
  last.batch = text_in(pulse_->batch);
  last.samples = pulse_->samples;
  last.first_bad_step = sound_step(pulse_->first_bad_step);
  last.bad_batch = text_in(pulse_->bad_batch);
  return last;
}

HeartbeatPage::~HeartbeatPage() { ::munmap(pulse_, page_size); }

}  // namespace supervise::supervisor
