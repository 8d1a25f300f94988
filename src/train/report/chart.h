#pragma once

#include <string>
#include <vector>

namespace braid::train {

struct ChartPoint {
  double step;
  double value;
};

// A figure over the steps, in a bounded number of points however long the run.
class Series {
 public:
  void add(ChartPoint point);
  // Each is the mean of as many neighbours as that takes.
  std::vector<ChartPoint> points() const;

  ChartPoint last() const { return last_; }
  double least() const { return least_; }
  double most() const { return most_; }
  double sum() const { return sum_; }

 private:
  struct Bucket {
    ChartPoint sum;
    int count;
  };

  std::vector<Bucket> buckets_;
  int bucket_size_ = 1;
  ChartPoint last_{};
  double least_ = 0;
  double most_ = 0;
  double sum_ = 0;
};

struct ChartLine {
  size_t run;  // decides its colour
  std::string name;
  std::vector<ChartPoint> points;
  bool is_dashed = false;
};

struct Chart {
  std::string title;
  bool starts_at_zero = false;
  std::vector<ChartLine> lines{};
  std::vector<std::pair<size_t, double>> restarts{};  // each with its run

  // A figure with an SVG in it. Nothing if there are no lines.
  std::string to_html() const;
};

}  // namespace braid::train
