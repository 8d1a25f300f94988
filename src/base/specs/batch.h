#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "base/specs/image_tokens.h"

namespace braid {

// The KV cache is allocated in pages of this many tokens.
constexpr int64_t kPageTokens = 16;
// A KV cache page that belongs to no sequence. Tokens that only pad a batch write to it.
constexpr int32_t kScratchPage = 0;

// Returns the most pages that this many consecutive tokens can lie in.
constexpr int64_t most_pages_spanned(int64_t tokens) {
  return (tokens + 2 * kPageTokens - 2) / kPageTokens;
}

// Returns the index of the first page of its sequence that a token attends to through a sliding window.
constexpr int64_t first_page_in_window(int64_t position, int64_t window) {
  return std::max<int64_t>(position + 1 - window, 0) / kPageTokens;
}

// The pages that a sequence still has in the KV cache of the layers with a sliding window.
struct SlidingPages {
  int64_t first = 0;  // how many of the sequence's pages come before these
  std::vector<int32_t> pages{};
};

// One sequence's tokens in a batch, or a part of them. Attention never crosses segments, except into their prefixes.
struct Segment {
  int64_t begin = 0;
  int64_t length = 0;
  int64_t first_position = 0;      // the number of earlier tokens: in its prefixes, or already decoded
  int64_t sample = -1;             // the dataset row that ends in this segment, which no other row then shares
  int64_t prefix = -1;             // an earlier segment that this one continues, and that may continue another
  int64_t sequence_length = 0;     // the length of its whole sequence, if that goes on after this segment
  std::vector<ImageView> views{};  // those of its sequence that start before its end
  // When generating:
  int adapter = 0;               // which served LoRA adapter, counting from 1
  std::vector<int32_t> pages{};  // the KV cache pages of the whole sequence so far
  SlidingPages sliding{};        // if it has no pages, the sliding layers use those of the whole sequence
  int32_t state_from = -1;       // the slot of the recurrent states before its first token; -1 if they are zeros
  int32_t state_to = -1;         // the slot that gets the states after its last token, if any
};

// One sequence-parallel rank's share of a batch's tokens (rows). Tokens are split round-robin, so that labels, which
// come in runs, and with them the LM head's work, are spread evenly.
struct TokenShard {
  int64_t rank = 0;
  int64_t ranks = 1;

  bool has(int64_t row) const { return row % ranks == rank; }
  int64_t own_index(int64_t row) const { return row / ranks; }
  int64_t count_of(int64_t rows) const { return (rows + ranks - 1 - rank) / ranks; }
};

// What a matrix of activations has one row for.
enum class RowKind { tokens, scored_tokens };

// Identifies the label that a scored token predicts: its sample, and its index among that sample's labels.
struct Label {
  int64_t sample;
  int64_t index;
};

// The tokens of one forward pass, packed end to end with no padding. A row is one token.
struct Batch {
  std::vector<int64_t> tokens;  // an image's are 0, since the tower replaces their embeddings
  std::vector<int64_t> positions;
  std::vector<Segment> segments;
  std::vector<int64_t> scored_rows;  // the indices of the tokens that the LM head runs on, once for each label
  std::vector<int64_t> targets;      // the token that should follow each scored one
  std::vector<Label> target_labels;
  int64_t saved_tokens = 0;  // how many more tokens it would have if no prefix were shared

  int64_t rows() const { return static_cast<int64_t>(tokens.size()); }

  // Returns how many rows of this kind are in `share`.
  int64_t count(RowKind kind, TokenShard share) const {
    if (kind == RowKind::tokens) return share.count_of(rows());
    return std::ranges::count_if(scored_rows, [&](int64_t row) { return share.has(row); });
  }

  // Returns the labels of the scored tokens that are in `share`.
  std::vector<Label> labels(TokenShard share = {}) const {
    std::vector<Label> found;
    for (size_t i = 0; i < target_labels.size(); ++i) {
      if (share.has(scored_rows[i])) found.push_back(target_labels[i]);
    }
    return found;
  }

  // Appends a segment, and fills in its `begin` and `length`. `next` has the target of each id, negative where the
  // token is not scored, or is empty.
  void add(std::span<const int32_t> ids, std::span<const int32_t> next, Segment segment = {}) {
    segment.begin = rows();
    segment.length = static_cast<int64_t>(ids.size());
    segments.push_back(segment);
    for (const int32_t id : ids) tokens.push_back(is_image_token(id) ? 0 : id);
    for (int64_t i = 0; i < segment.length; ++i) positions.push_back(segment.first_position + i);
    Label label{segment.sample, 0};
    add_labels(segment.begin, next, label);
  }

  // Appends `count` tokens of a sequence, from the segment's first position on, and scores none.
  void add_part(std::span<const int32_t> sequence, int64_t count, Segment segment) {
    segment.sequence_length = std::ssize(sequence);
    segment.views = views_in(sequence);
    std::erase_if(segment.views, [&](const ImageView& view) { return view.begin >= segment.first_position + count; });
    add(sequence.subspan(segment.first_position, count), {}, segment);
  }

  // Scores the tokens from `first_row` on whose `next` is not negative. `label` is the first one's, and is advanced.
  void add_labels(int64_t first_row, std::span<const int32_t> next, Label& label) {
    for (size_t i = 0; i < next.size(); ++i) {
      if (next[i] < 0) continue;
      scored_rows.push_back(first_row + i);
      targets.push_back(next[i]);
      target_labels.push_back(label);
      ++label.index;
    }
  }

  // Returns the segment and all its prefixes, from the start of the sequence on.
  std::vector<int64_t> path_to(int64_t segment) const {
    std::vector<int64_t> path;
    for (; segment >= 0; segment = segments[segment].prefix) path.insert(path.begin(), segment);
    return path;
  }
};

}  // namespace braid
