#include "supervisor/cli/report/plot.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>

#include "supervisor/cli/report/html.h"

namespace supervise::report {
namespace {

constexpr double plot_width = 500;
constexpr double height = 200;
constexpr Axis::Range x_pixels{58, plot_width - 18};
constexpr Axis::Range y_pixels{height - 22, 8};

std::string step_to(char verb, Point point) { return fmt::format("{}{:.1f} {:.1f}", verb, point.x, point.y); }

/// Keeps the highest and the lowest point of each column of pixels, so that no spike is lost.
std::vector<Point> downsample(const std::vector<Point>& points) {
  std::vector<Point> kept;
  for (auto first = points.begin(); first != points.end();) {
    const auto last = std::find_if(first, points.end(), [&](Point point) { return std::abs(point.x - first->x) >= 1; });
    const auto [low, high] = std::ranges::minmax_element(first, last, {}, &Point::y);
    kept.push_back(*std::min(low, high));
    if (low != high) kept.push_back(*std::max(low, high));
    first = last;
  }
  return kept;
}

std::string trace_line(const std::vector<Point>& points, Shape shape) {
  if (points.empty()) return "";
  // A lone point is a line of no length, which its round caps make a dot.
  std::string path = step_to('M', {points.front().x, shape == Shape::area ? y_pixels.low : points.front().y});
  for (const Point point : downsample(points)) path += step_to('L', point);
  return shape == Shape::area ? path + fmt::format("V{}Z", y_pixels.low) : path;
}

std::string trace_marks(const std::vector<Point>& points, Shape shape) {
  std::map<long, double> tallest;
  for (const Point point : points) {
    double& top = tallest.try_emplace(std::lround(point.x), point.y).first->second;
    top = std::min(top, point.y);
  }
  std::string path;
  for (const auto& [column, top] : tallest) {
    path += step_to('M', {static_cast<double>(column), std::min(top, y_pixels.low - 1)});
    path += shape == Shape::bars ? fmt::format("V{}", y_pixels.low) : "h0";
  }
  return path;
}

std::string draw_series(const Series& series, const Axis& x, const Axis& y) {
  const bool marks = series.shape == Shape::bars || series.shape == Shape::dots;
  // Segments are joined when there are too many for the gaps between them to be visible.
  const bool joined = marks || static_cast<double>(series.segments.size()) > plot_width / 2;
  std::vector<std::vector<Point>> segments(1);
  for (const auto& segment : series.segments) {
    for (const Point point : segment) segments.back().push_back({x(point.x), y(point.y)});
    if (!joined) segments.emplace_back();
  }
  if (joined) std::ranges::stable_sort(segments.front(), {}, &Point::x);
  std::string path;
  for (const auto& segment : segments) path += (marks ? trace_marks : trace_line)(segment, series.shape);
  constexpr std::array shapes{"line", "area", "bars", "dots"};
  return path.empty() ? ""
                      : fmt::format("<path class=\"{} {}\" d=\"{}\"/>\n",
                                    shapes.at(static_cast<std::size_t>(series.shape)), series.style, path);
}

/// The corners of what the plot must show.
std::optional<std::pair<Point, Point>> extent(const Plot& plot) {
  std::optional<std::pair<Point, Point>> corners;
  for (const Series& series : plot.series) {
    for (const auto& segment : series.segments) {
      for (const Point point : segment) {
        const auto [low, high] = corners.value_or(std::pair(point, point));
        corners = {{std::min(low.x, point.x), std::min(low.y, point.y)},
                   {std::max(high.x, point.x), std::max(high.y, point.y)}};
      }
    }
  }
  return corners;
}

}  // namespace

std::string draw_x_ticks(const Axis& axis, int count, double top, double bottom) {
  std::string svg;
  for (const auto& [pixel, label] : axis.ticks(count)) {
    svg += fmt::format(R"(<path class="grid" d="M{0:.1f} {1}V{2}"/><text class="x" x="{0:.1f}" y="{3}">{4}</text>)",
                       pixel, top, bottom + 4, bottom + 16, label);
  }
  return svg + '\n';
}

std::string draw(const Plot& plot) {
  const auto corners = extent(plot);
  if (!corners) return "";
  const auto [low, high] = *corners;
  const Axis x(plot.x_unit, {0, std::max(high.x, plot.x_end.value_or(0))}, x_pixels);
  const Axis y(plot.y_unit, plot.y_unit == Unit::real ? Axis::Range{low.y, high.y} : Axis::Range{0, high.y * 1.08},
               y_pixels);

  std::string svg = draw_x_ticks(x, 5, y_pixels.low, y_pixels.low);
  for (const auto& [pixel, label] : y.ticks(4)) {
    svg += fmt::format(R"(<path class="grid" d="M{0} {1:.1f}H{2}"/><text class="y" x="{3}" y="{1:.1f}">{4}</text>)",
                       x_pixels.low, pixel, x_pixels.high, x_pixels.low - 6, label);
  }
  svg += fmt::format("<path class=\"grid\" d=\"M{} {}H{}\"/>\n", x_pixels.low, y_pixels.low, x_pixels.high);
  std::set<long> columns;
  for (const double restart : plot.restarts) columns.insert(std::lround(x(restart)));
  for (const long column : columns)
    svg += fmt::format(R"(<path class="rule restart" d="M{} {}V{}"/>)", column, y_pixels.high, y_pixels.low);

  std::string legend;
  for (const Series& series : plot.series) {
    const std::string drawn = draw_series(series, x, y);
    svg += drawn;
    if (!drawn.empty()) legend += key(series.style, series.name);
  }
  if (!columns.empty()) legend += key("restart", "restart");
  return fmt::format("<svg viewBox=\"0 0 {} {}\" role=\"img\">\n{}</svg>\n<p class=\"legend\">{}<em>{}</em></p>\n",
                     plot_width, height, svg, legend, plot.x_title);
}

}  // namespace supervise::report
