#pragma once

#include <string>
#include <vector>

namespace supervise::report {

enum class Unit { count, real, seconds, bytes };

/// Maps values to pixels, and marks round ones.
class Axis {
 public:
  struct Range {
    double low = 0;
    double high = 1;
  };
  struct Tick {
    double pixel = 0;
    std::string label;
  };

  /// Positive real values that span many powers of ten get a logarithmic scale.
  Axis(Unit unit, Range values, Range pixels);

  /// A value outside the range goes to its edge.
  [[nodiscard]] double operator()(double value) const;
  /// Returns about `count` ticks, at round values.
  [[nodiscard]] std::vector<Tick> ticks(int count) const;

 private:
  [[nodiscard]] double scaled(double value) const;

  Unit unit_;
  bool logarithmic_;
  Range values_;
  Range pixels_;
};

}  // namespace supervise::report
