#include "supervisor/agent/probes/climb.h"

#include <algorithm>
#include <thread>

#include "supervisor/base/units.h"

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;

// From one look to the kill that follows the next, on a machine whose cores are all busy.
constexpr Duration reaction_time = 20ms;
constexpr Duration time_to_count_as_survived = 100ms;
constexpr Duration time_to_count_as_steady = 10s;
constexpr double max_reserve = 0.03;  // Of the limit.
constexpr double brink_share = 0.02;
constexpr double max_brink_bytes = 16 << 20;

/// Bytes a second that this machine's cores can touch.
double fastest_growth() {
  static const double rate = 2e9 * std::clamp(std::thread::hardware_concurrency(), 4U, 32U);
  return rate;
}

}  // namespace

void Climb::add(Time now, std::uint64_t left) {
  looks_.push_back({now, static_cast<double>(left)});
  if (looks_.back().left < record_.left) record_ = looks_.back();
  const auto is_old = [&](const Look& look) { return now - look.time >= time_to_count_as_survived; };
  for (; is_old(looks_.front()); looks_.pop_front()) {
    survived_ = std::min(survived_, looks_.front().left);
    if (!is_old(looks_[1])) break;
  }
}

double Climb::latest_drop() const {
  const Time then = looks_.back().time - reaction_time;
  const auto after = std::ranges::upper_bound(looks_, then, {}, &Look::time);
  double left = after->left;
  if (after != looks_.begin()) {
    const Look& before = after[-1];
    left += (before.left - after->left) * (Seconds(after->time - then) / (after->time - before.time));
  }
  return left - looks_.back().left;
}

Duration Climb::pause() const {
  const Look& last = looks_.back();
  const double rate = std::max(fastest_growth(), 4 * latest_drop() / Seconds(reaction_time).count());
  const bool steady = last.time - record_.time > time_to_count_as_steady && latest_drop() <= last.left / 4;
  const Seconds min_interval = steady ? 5ms : 1ms;
  return std::chrono::duration_cast<Duration>(std::clamp(Seconds(last.left / rate), min_interval, Seconds(1)));
}

bool Climb::doomed(std::uint64_t limit) {
  const double left = looks_.back().left;
  const auto share = [&](double part) { return part * static_cast<double>(limit); };
  if (!first_at_brink_ && left < std::min(share(brink_share), max_brink_bytes)) first_at_brink_ = left;
  if (looks_.size() < 2 || left >= looks_.end()[-2].left) return false;
  // A slow leak shows no speed. A job may settle at the brink, but not go on to use up half of what it found there.
  const bool creeping = first_at_brink_ && left < *first_at_brink_ / 2;
  const bool rushing = left < std::min({latest_drop(), share(max_reserve), 0.75 * survived_});
  return creeping || rushing;
}

}  // namespace supervise::supervisor
