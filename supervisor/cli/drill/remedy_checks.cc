#include "supervisor/cli/drill/remedy_checks.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <re2/re2.h>

#include <algorithm>
#include <cmath>
#include <iterator>

#include "supervisor/base/units.h"

namespace supervise::drill {
namespace {

using supervisor::counted;

// These limits are fractions of the distance that training moved the weights. docs/drill.md has the measurements.
constexpr double max_rounding = 0.001;
constexpr double max_mixed_precision = 0.03;
constexpr double max_doubtful = 0.2;

constexpr const char* explained_by_randomness =
    "the trainer draws random numbers, as dropout does, which can explain that";

bool same_rates(const std::vector<double>& a, const std::vector<double>& b) {
  // A schedule that is computed from a count of micro-batches may round differently.
  return std::ranges::equal(a, b, [](double x, double y) { return std::abs(x - y) <= 1e-6 * std::abs(x); });
}

/// The entry of an update, or an empty one.
template <typename Entry>
Entry at(const std::map<std::int64_t, Entry>& updates, std::int64_t step) {
  const auto found = updates.find(step);
  return found == updates.end() ? Entry{} : found->second;
}

/// Takes the decimal numbers out of the line.
std::vector<double> extract_decimals(std::string& line) {
  static const RE2 decimal(R"((-?\d+\.\d+(?:[eE][-+]?\d+)?))");
  std::vector<double> numbers;
  for (double number = 0; RE2::PartialMatch(line, decimal, &number); RE2::Replace(&line, decimal, "#"))
    numbers.push_back(number);
  return numbers;
}

}  // namespace

std::string Check::text() const {
  const char* word = finding == CheckResult::kept ? "kept" : finding == CheckResult::changed ? "CHANGED" : "not known";
  return fmt::format("{} ({})", word, detail);
}

Check check_samples(const Records& records) {
  const auto& [undisturbed, resumed, remedied] = records;
  if (undisturbed.updates && remedied.updates && undisturbed.updates == resumed.updates &&
      undisturbed.updates != remedied.updates) {
    return {CheckResult::changed,
            fmt::format("the job makes {}, not {}", counted(*remedied.updates, "update"), *undisturbed.updates)};
  }
  if (undisturbed.samples.empty() || remedied.samples.empty())
    return {CheckResult::unknown, "only a Sampler or an adapter reports them"};
  if (undisturbed.samples != resumed.samples)
    return {CheckResult::unknown, "they differ between runs without a remedy"};
  // The remedied run's record begins at the restart. A Sampler numbers its batches by its own position, so a trainer
  // that takes more or fewer of them ends on another number.
  for (const auto& [step, found] : remedied.samples) {
    const std::vector<std::int64_t> expected = at(undisturbed.samples, step);
    if (expected.empty()) break;
    if (found == expected) continue;
    std::vector<std::int64_t> common;
    std::ranges::set_intersection(expected, found, std::back_inserter(common));
    return {CheckResult::changed, fmt::format("update {} has {} of its {}, and {}", step, common.size(),
                                              counted(std::ssize(expected), "sample"),
                                              counted(std::ssize(found) - std::ssize(common), "other"))};
  }
  if (const auto last = remedied.samples.rbegin()->first, right = undisturbed.samples.rbegin()->first; last != right)
    return {CheckResult::changed, fmt::format("the data ends at batch {}, not {}", last, right)};
  return {CheckResult::kept,
          fmt::format("the trainer was given the same in {}", counted(std::ssize(remedied.samples), "update"))};
}

Check check_rates(const Records& records) {
  std::vector<std::int64_t> compared;
  for (const auto& [step, expected] : records.undisturbed.rates) {
    const std::vector<double> found = at(records.remedied.rates, step);
    if (found.empty()) continue;
    if (!same_rates(expected, at(records.resumed.rates, step)))
      return {CheckResult::unknown, "they differ between runs without a remedy"};
    if (!same_rates(expected, found)) {
      return {CheckResult::changed,
              fmt::format("update {} has {:g}, not {:g}", step, fmt::join(found, ", "), fmt::join(expected, ", "))};
    }
    compared.push_back(step);
  }
  if (compared.empty()) return {CheckResult::unknown, "no optimizer or log that holds them was seen"};
  if (compared.size() == 1) return {CheckResult::kept, fmt::format("at step {}; no other was seen", compared.front())};
  return {CheckResult::kept, fmt::format("the same in {}", counted(std::ssize(compared), "update"))};
}

Check check_weights(const std::optional<Drift>& drift, Randomness randomness) {
  if (!drift) return {CheckResult::unknown, "no numbers that training changes could be compared"};
  if (drift->ratio == 0) return {CheckResult::kept, "bit for bit"};
  const std::string distance =
      std::isfinite(drift->ratio)
          ? fmt::format("{} is off by {:.3g}% of the way that training moved it", drift->where, drift->ratio * 100)
          : fmt::format("{} differs, though training does not move it", drift->where);
  if (drift->ratio <= max_rounding) return {CheckResult::kept, "to within rounding: " + distance};
  if (randomness == Randomness::some) return {CheckResult::unknown, distance + "; " + explained_by_randomness};
  const std::string rounding = distance + "; 16-bit arithmetic can explain that";
  if (drift->ratio <= (drift->half_precision ? max_doubtful : max_mixed_precision))
    return {CheckResult::unknown, rounding};
  // An update that is smaller than the spacing of 16-bit weights is rounded to a whole step or to none.
  if (drift->ratio <= max_doubtful || drift->half_precision) return {CheckResult::doubtful, rounding};
  if (randomness == Randomness::unknown)
    return {CheckResult::doubtful, distance + "; dropout would explain that, and so would other samples"};
  return {CheckResult::changed, distance};
}

Check check_last_line(const std::string& expected, const std::string& found, Randomness randomness) {
  const std::string unread = "they are not in a safetensors file";
  if (expected == found) return {CheckResult::unknown, unread + "; the last line of output is the same"};
  std::string right = expected;
  std::string other = found;
  const std::vector<double> right_numbers = extract_decimals(right);
  const std::vector<double> other_numbers = extract_decimals(other);
  const auto near = [](double x, double y) { return std::abs(x - y) <= 0.01 * std::abs(x); };
  const std::string detail = fmt::format("{}; the last line of output is '{}', not '{}'", unread, found, expected);
  if (std::ranges::equal(right_numbers, other_numbers, near)) return {CheckResult::unknown, detail};
  if (randomness == Randomness::some) return {CheckResult::unknown, detail + "; " + explained_by_randomness};
  return {CheckResult::doubtful, detail};
}

}  // namespace supervise::drill
