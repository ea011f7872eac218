#include "supervisor/agent/probes/descendants.h"

#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <array>

#include "supervisor/base/descriptor_limit.h"
#include "supervisor/base/numbers.h"

namespace supervise::supervisor {
namespace {

constexpr std::size_t max_deaths = 64;
constexpr long pidfd_open_call = 434;  // On every architecture. The headers of glibc 2.28 are older than the call.

/// The first version of the kernel's struct pidfd_info, which older headers lack.
struct PidfdInfo {
  std::uint64_t mask = 0;
  std::uint64_t cgroup = 0;
  std::array<std::uint32_t, 11> ids{};
  std::int32_t wait_status = 0;
};

std::optional<policies::Ending> ending_of(const Descriptor& handle) {
  constexpr std::uint64_t exit_information = 1U << 3;
  PidfdInfo info{.mask = exit_information};
  if (::ioctl(handle.get(), _IOWR(0xFF, 11, PidfdInfo), &info) != 0 || (info.mask & exit_information) == 0)
    return std::nullopt;
  return decode_wait_status(info.wait_status);
}

std::optional<int> own_rank(pid_t pid) {
  for (const char* name : {"RANK", "LOCAL_RANK"}) {
    if (const auto rank = parse_integer<int>(variable_of(pid, name).value_or(""))) return rank;
  }
  return std::nullopt;
}

}  // namespace

int Descendants::see(const ProcessInfo& process, std::uint64_t memory) {
  if (is_rank(process.pid)) return ranks_.at(process.pid);
  auto known = followed_.find(process.pid);
  if (known == followed_.end()) {
    const auto parent = followed_.find(process.parent);
    const auto leader = ranks_.find(is_rank(process.parent) ? process.parent : process.session);
    const int rank = leader != ranks_.end()      ? leader->second
                     : parent != followed_.end() ? parent->second.death.rank
                                                 : 0;
    if (process.dead()) return rank;
    Descriptor handle(static_cast<int>(::syscall(pidfd_open_call, process.pid, 0)));
    // The ranks' own descriptors matter more than how a loader worker ended.
    if (handle.get() > descriptor_limit() / 2) handle.reset();
    known = followed_.emplace(process.pid, Followed{{rank, own_rank(process.pid)}, std::move(handle)}).first;
  }
  known->second.seen_alive = !process.dead();
  if (memory > 0) known->second.death.memory = memory;
  return known->second.death.rank;
}

void Descendants::on_reaped(pid_t pid, policies::Ending ending, policies::Elapsed now) {
  const auto known = followed_.extract(pid);
  if (!known) return;
  known.mapped().death.ending = ending;
  known.mapped().death.ended = now;
  note(known.mapped().death);
}

void Descendants::check(policies::Elapsed now) {
  for (auto entry = followed_.begin(); entry != followed_.end();) {
    const bool seen_alive = std::exchange(entry->second.seen_alive, false);
    const auto process = seen_alive ? std::nullopt : inspect(entry->first);
    if (seen_alive || (process && !process->dead())) {
      ++entry;
      continue;
    }
    policies::DescendantDeath& death = entry->second.death;
    death.ending = process ? decode_wait_status(process->wait_status) : ending_of(entry->second.handle);
    death.ended = now;
    note(death);
    entry = followed_.erase(entry);
  }
}

void Descendants::note(policies::DescendantDeath death) {
  if (death.ending && death.ending->ok()) return;
  deaths_.push_back(death);
  if (deaths_.size() > max_deaths) deaths_.erase(deaths_.begin());
}

}  // namespace supervise::supervisor
