#include "supervisor/cli/report/axis.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace supervise::report {
namespace {

constexpr double max_value = 1e300;

struct Multiple {
  double size = 1;
  const char* suffix = "";
};

/// Chooses the largest multiple of the unit, such as GiB, that fits into `high` at least three times.
Multiple multiple_for(Unit unit, double high) {
  const auto choose = [high](std::initializer_list<Multiple> all) {
    return *std::find_if(all.begin(), all.end() - 1, [high](const Multiple& one) { return high >= 3 * one.size; });
  };
  switch (unit) {
    case Unit::seconds:
      return choose({{86400, " d"}, {3600, " h"}, {60, " min"}, {1, " s"}});
    case Unit::bytes:
      return choose({{0x1p40, " TiB"}, {0x1p30, " GiB"}, {0x1p20, " MiB"}, {0x1p10, " KiB"}, {1, " B"}});
    case Unit::count:
      return high < 1e4 ? Multiple{} : choose({{1e6, "M"}, {1e3, "k"}});
    case Unit::real:
      break;
  }
  return {};
}

/// Rounds to 1, 2 or 5 times a power of ten.
double round_step(double rough) {
  const double power = std::pow(10, std::floor(std::log10(rough)));
  return power * (rough > 7 * power ? 10 : rough > 3 * power ? 5 : rough > 1.4 * power ? 2 : 1);
}

}  // namespace

Axis::Axis(Unit unit, Range values, Range pixels)
    : unit_(unit),
      logarithmic_(unit == Unit::real && values.low > 0 && values.high > 100 * values.low),
      values_{scaled(values.low), scaled(values.high)},
      pixels_(pixels) {
  const double size = std::max(std::abs(values_.low), std::abs(values_.high));
  if (values_.high - values_.low <= size * 1e-9 + 1 / max_value) values_.high = values_.low + std::max(1.0, size / 10);
  if (unit != Unit::real) return;
  const double margin = (values_.high - values_.low) / 20;
  values_ = {values_.low - margin, values_.high + margin};
}

double Axis::scaled(double value) const {
  return logarithmic_ ? std::log10(std::clamp(value, 1 / max_value, max_value))
                      : std::clamp(value, -max_value, max_value);
}

double Axis::operator()(double value) const {
  const double fraction = (scaled(value) - values_.low) / (values_.high - values_.low);
  return std::lerp(pixels_.low, pixels_.high, std::clamp(fraction, 0.0, 1.0));
}

std::vector<Axis::Tick> Axis::ticks(int count) const {
  const Multiple multiple = multiple_for(unit_, values_.high);
  double step = round_step((values_.high - values_.low) / multiple.size / count) * multiple.size;
  if (logarithmic_ || unit_ == Unit::count) step = std::max(step, 1.0);
  std::vector<Tick> ticks;
  for (int i = 0; i <= 2 * count; ++i) {
    const double place = (std::ceil(values_.low / step) + i) * step;
    if (place > values_.high) break;
    const double value = logarithmic_ ? std::pow(10, place) : place;
    ticks.push_back(
        {(*this)(value), value == 0 ? "0" : fmt::format("{:.5g}{}", value / multiple.size, multiple.suffix)});
  }
  return ticks;
}

}  // namespace supervise::report
