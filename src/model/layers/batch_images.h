#pragma once

#include "backend/device/context.h"
#include "base/specs/batch.h"

// What the images in a batch mean for its tokens.
namespace braid::nn {

// The tokens of one view that a rank has in a batch.
struct ViewRows {
  ImageView view;
  int64_t first_row = 0;    // among the rank's rows
  int64_t first_token = 0;  // this and the next are among the view's
  int64_t end_token = 0;
  int64_t step = 1;  // sequence-parallel ranks take turns

  Tensor in_view(const Tensor& features) const { return features.slice(0, first_token, end_token, step); }
  Tensor in_batch(const Tensor& rows) const {
    return rows.narrow(0, first_row, (end_token - first_token + step - 1) / step);
  }
};

std::vector<ViewRows> view_rows_of(const Batch& batch, TokenShard share);

// Returns how many later tokens of its own view each token has, or nothing if the batch has no image.
std::vector<int64_t> tokens_ahead_in_views(const Batch& batch);

// Returns three positions for each token in `share`. A view that starts at p has (p, p + row, p + column), and text has
// one position three times, which resumes after the largest.
std::vector<int64_t> positions_on_three_axes(const Batch& batch, TokenShard share);

}  // namespace braid::nn
