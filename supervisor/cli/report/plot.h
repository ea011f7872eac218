// Charts as inline SVG. Their size follows from their width in pixels, however many points they are given.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "supervisor/cli/report/axis.h"

namespace supervise::report {

struct Point {
  double x = 0;
  double y = 0;
};

enum class Shape { line, area, bars, dots };

struct Series {
  std::string name;   ///< For the legend.
  std::string style;  ///< A class of style.css.
  Shape shape = Shape::line;
  std::vector<std::vector<Point>> segments = {};  ///< A line has a gap between any two.
};

struct Plot {
  Unit x_unit = Unit::count;
  Unit y_unit = Unit::real;
  std::string x_title = {};
  std::optional<double> x_end = {};
  std::vector<Series> series = {};  ///< A later one is drawn over an earlier one.
  std::vector<double> restarts = {};
};

/// Returns the chart and its legend, or an empty string if it has no points.
std::string draw(const Plot& plot);

/// The labels below a chart, and a grid line for each from `top` to `bottom`.
std::string draw_x_ticks(const Axis& axis, int count, double top, double bottom);

}  // namespace supervise::report
