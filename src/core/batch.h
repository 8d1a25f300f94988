#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace braid {

// One sequence's rows in a batch. Attention never crosses segments.
struct Segment {
  int64_t begin = 0;
  int64_t length = 0;
  int64_t first_position = 0;  // above 0 when decoding: that many tokens came before
  int64_t sample = 0;          // which row of the dataset this is
};

// The tokens that go through the model at once, packed end to end with no padding.
struct Batch {
  std::vector<int64_t> tokens;
  std::vector<int64_t> positions;
  std::vector<Segment> segments;
  std::vector<int64_t> scored_rows;  // the rows that the head runs on
  std::vector<int64_t> targets;      // the token that should follow each scored row

  int64_t rows() const { return static_cast<int64_t>(tokens.size()); }

  // `labels` are unshifted and negative where nothing is scored. They may be absent.
  void add(std::span<const int32_t> ids, std::span<const int32_t> labels, int64_t sample, int64_t first_position = 0) {
    const int64_t begin = rows();
    const auto length = static_cast<int64_t>(ids.size());
    segments.push_back({begin, length, first_position, sample});
    tokens.insert(tokens.end(), ids.begin(), ids.end());
    for (int64_t i = 0; i < length; ++i) positions.push_back(first_position + i);
    for (size_t i = 1; i < labels.size(); ++i) {
      if (labels[i] < 0) continue;
      scored_rows.push_back(begin + i - 1);
      targets.push_back(labels[i]);
    }
  }
};

}  // namespace braid
