#include "train/report/chart.h"

#include <cmath>
#include <limits>

#include "train/report/html.h"

namespace braid::train {
namespace {

constexpr size_t kMaxPoints = 400;
constexpr size_t kMaxDots = 30;
// In the SVG's own units.
constexpr double kWidth = 480;
constexpr double kHeight = 260;
constexpr double kLeft = 62;
constexpr double kRight = kWidth - 22;
constexpr double kTop = 10;
constexpr double kBottom = kHeight - 38;

// Rounds up to 1, 2, 5 or 10.
int round_tick_multiple(double wanted) {
  if (wanted > 5) return 10;
  if (wanted > 2) return 5;
  return wanted > 1 ? 2 : 1;
}

// An axis from one round number to another, with about four ticks.
struct ChartAxis {
  ChartAxis(double low, double high, double min_tick) {
    const double span = std::max({high - low, std::abs(high) * 1e-3, 1e-30});
    const double unit = std::pow(10, std::floor(std::log10(span / 4)));
    const double wanted = span / 4 / unit;
    tick = high == 0 && low == 0 ? 1 : std::max(min_tick, unit * round_tick_multiple(wanted));
    first = std::floor(low / tick);
    ticks = std::clamp(static_cast<int>(std::ceil(high / tick) - first), 1, 10);
  }

  double value_at(int index) const { return (first + index) * tick; }
  double place(double value, double from, double to) const {
    return from + (to - from) * (value / tick - first) / ticks;
  }

  double tick;
  double first;
  int ticks;
};

}  // namespace

void Series::add(ChartPoint point) {
  min_ = buckets_.empty() ? point.value : std::min(min_, point.value);
  max_ = buckets_.empty() ? point.value : std::max(max_, point.value);
  sum_ += point.value;
  last_ = point;
  if (buckets_.size() == kMaxPoints && buckets_.back().count == bucket_size_) {
    for (size_t index = 0; index < kMaxPoints; index += 2) {
      const auto [one, other] = std::pair(buckets_[index].sum, buckets_[index + 1].sum);
      buckets_[index / 2] = {{one.step + other.step, one.value + other.value}, 2 * bucket_size_};
    }
    buckets_.resize(kMaxPoints / 2);
    bucket_size_ *= 2;
  }
  if (buckets_.empty() || buckets_.back().count == bucket_size_) buckets_.emplace_back();
  auto& [sum, count] = buckets_.back();
  sum = {sum.step + point.step, sum.value + point.value};
  ++count;
}

std::vector<ChartPoint> Series::points() const {
  std::vector<ChartPoint> means;
  means.reserve(buckets_.size());
  for (const auto& [sum, count] : buckets_) means.push_back({sum.step / count, sum.value / count});
  return means;
}

std::string Chart::to_html() const {
  if (lines.empty()) return "";
  double last_step = 1;
  double low = starts_at_zero ? 0 : std::numeric_limits<double>::max();
  double high = std::numeric_limits<double>::lowest();
  for (const ChartLine& line : lines) {
    for (const auto [step, value] : line.points) {
      last_step = std::max(last_step, step);
      low = std::min(low, value);
      high = std::max(high, value);
    }
  }
  const ChartAxis steps(0, last_step, 1);
  const ChartAxis values(low, high, 0);
  const auto x_of = [&](double step) { return steps.place(step, kLeft, kRight); };
  const auto y_of = [&](double value) { return values.place(value, kBottom, kTop); };

  std::string svg = fmt::format(R"(<text x="{}" y="{}" class="across">step</text>)", (kLeft + kRight) / 2, kHeight - 4);
  for (int index = 0; index <= steps.ticks; ++index) {
    const double step = steps.value_at(index);
    svg += fmt::format(R"(<text x="{:.1f}" y="{}" class="across">{:.0f}</text>)", x_of(step), kBottom + 17, step);
  }
  for (int index = 0; index <= values.ticks; ++index) {
    const double value = values.value_at(index);
    svg +=
        fmt::format(R"(<path class="grid" d="M{0} {2:.1f}H{1}"/><text x="{3}" y="{2:.1f}" class="up">{4:.6g}</text>)",
                    kLeft, kRight, y_of(value), kLeft - 6, value);
  }
  for (const auto& [run, step] : restarts) {
    svg += fmt::format(R"(<path class="restart {}" d="M{:.1f} {}V{}"><title>restart after step {}</title></path>)",
                       html::colour_class(run), x_of(std::min(step, last_step)), kTop, kBottom, step);
  }
  for (const ChartLine& line : lines) {
    std::string corners;
    std::string dots;
    for (const auto [step, value] : line.points) {
      corners += fmt::format("{:.1f},{:.1f} ", x_of(step), y_of(value));
      if (line.is_dashed || line.points.size() > kMaxDots) continue;
      dots += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="2.5"><title>step {}: {:.5g}</title></circle>)",
                          x_of(step), y_of(value), step, value);
    }
    svg +=
        fmt::format(R"(<g class="{}{}"><title>{}</title><polyline points="{}"/>{}</g>)", html::colour_class(line.run),
                    line.is_dashed ? " dashed" : "", html::escape(line.name), corners, dots);
  }
  return fmt::format(
      R"(<figure><figcaption>{0}</figcaption><svg viewBox="0 0 {1} {2}" role="img" aria-label="{0}">{3}</svg></figure>)"
      "\n",
      html::escape(title), kWidth, kHeight, svg);
}

}  // namespace braid::train
