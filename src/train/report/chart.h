#pragma once

#include <string>
#include <vector>

namespace braid::train {

struct ChartPoint {
  double step;
  double value;
};

// One metric over the steps, kept in a bounded number of points however long the run is.
class Series {
 public:
  void add(ChartPoint point);
  // Each point is the mean of as many consecutive steps as the bound requires.
  std::vector<ChartPoint> points() const;

  ChartPoint last() const { return last_; }
  double min() const { return min_; }
  double max() const { return max_; }
  double sum() const { return sum_; }

 private:
  struct Bucket {
    ChartPoint sum;
    int count;
  };

  std::vector<Bucket> buckets_;
  int bucket_size_ = 1;
  ChartPoint last_{};
  double min_ = 0;
  double max_ = 0;
  double sum_ = 0;
};

struct ChartLine {
  size_t run;  // index of the run, which decides the line's colour
  std::string name;
  std::vector<ChartPoint> points;
  bool is_dashed = false;
};

struct Chart {
  std::string title;
  bool starts_at_zero = false;
  std::vector<ChartLine> lines{};
  std::vector<std::pair<size_t, double>> restarts{};  // run index and step of each restart

  // Returns a <figure> element that holds an SVG, or an empty string if there are no lines.
  std::string to_html() const;
};

}  // namespace braid::train
