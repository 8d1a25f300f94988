#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace braid {

// The cache of keys and values is handed out in pages of so many tokens.
constexpr int64_t kPageTokens = 16;
// No sequence is given this page. Rows that only fill a batch write there.
constexpr int32_t kScratchPage = 0;

// One sequence's rows in a batch, or a part of them. Attention never crosses segments, except into a prefix.
struct Segment {
  int64_t begin = 0;
  int64_t length = 0;
  int64_t first_position = 0;  // how many tokens came before: its prefix's, or those already decoded
  int64_t sample = -1;         // which row of the dataset this is, if it is one row's
  int64_t prefix = -1;         // an earlier segment that this one continues
  // When generating:
  int adapter = 0;               // which of the model's served adapters, from 1
  std::vector<int32_t> pages{};  // of the whole sequence so far
};

// One sequence rank's rows of a batch. They are dealt out like cards, so that labels, which come in runs, and with
// them the head's work, are shared evenly.
struct RowShare {
  int64_t rank = 0;
  int64_t ranks = 1;

  bool has(int64_t row) const { return row % ranks == rank; }
  int64_t own_index(int64_t row) const { return row / ranks; }
  int64_t count_of(int64_t rows) const { return (rows + ranks - 1 - rank) / ranks; }
};

// Which of a sample's labels a scored row predicts.
struct Label {
  int64_t sample;
  int64_t index;
};

// The tokens that go through the model at once, packed end to end with no padding.
struct Batch {
  std::vector<int64_t> tokens;
  std::vector<int64_t> positions;
  std::vector<Segment> segments;
  std::vector<int64_t> scored_rows;  // the rows that the head runs on
  std::vector<int64_t> targets;      // the token that should follow each scored row

  int64_t rows() const { return static_cast<int64_t>(tokens.size()); }

  // Of the scored rows that are in the share.
  std::vector<Label> labels(RowShare share = {}) const {
    std::vector<Label> found;
    auto row = scored_rows.begin();
    for (const Segment& segment : segments) {
      for (int64_t index = 0; row != scored_rows.end() && *row < segment.begin + segment.length; ++row, ++index) {
        if (share.has(*row)) found.push_back({segment.sample, index});
      }
    }
    return found;
  }

  // `next` has what should follow each id, negative where nothing is scored, or is empty. `segment` is completed here.
  void add(std::span<const int32_t> ids, std::span<const int32_t> next, Segment segment = {}) {
    segment.begin = rows();
    segment.length = static_cast<int64_t>(ids.size());
    segments.push_back(segment);
    tokens.insert(tokens.end(), ids.begin(), ids.end());
    for (int64_t i = 0; i < segment.length; ++i) positions.push_back(segment.first_position + i);
    for (size_t i = 0; i < next.size(); ++i) {
      if (next[i] < 0) continue;
      scored_rows.push_back(segment.begin + i);
      targets.push_back(next[i]);
    }
  }
};

}  // namespace braid
