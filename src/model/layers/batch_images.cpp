#include "model/layers/batch_images.h"

namespace braid::nn {

std::vector<ViewRows> view_rows_of(const Batch& batch, TokenShard share) {
  std::vector<ViewRows> parts;
  for (const Segment& segment : batch.segments) {
    for (const ImageView& view : segment.views) {
      const int64_t view_row = segment.begin + view.begin - segment.first_position;
      const int64_t end = std::min(view_row + view.tokens(), segment.begin + segment.length);
      int64_t row = std::max(view_row, segment.begin);
      while (!share.has(row)) ++row;
      if (row < end) parts.push_back({view, share.own_index(row), row - view_row, end - view_row, share.ranks});
    }
  }
  return parts;
}

std::vector<int64_t> tokens_ahead_in_views(const Batch& batch) {
  std::vector<int64_t> ahead;
  for (const ViewRows& part : view_rows_of(batch, {})) {
    ahead.resize(batch.rows());
    for (int64_t token = part.first_token; token < part.end_token; ++token)
      ahead[part.first_row + token - part.first_token] = part.end_token - 1 - token;
  }
  return ahead;
}

std::vector<int64_t> positions_on_three_axes(const Batch& batch, TokenShard share) {
  std::vector<int64_t> positions;
  for (const Segment& segment : batch.segments) {
    auto view = segment.views.begin();
    int64_t saved = 0;  // how many fewer positions than tokens the views so far have taken
    for (int64_t offset = 0; offset < segment.length; ++offset) {
      const int64_t index = segment.first_position + offset;
      for (; view != segment.views.end() && view->end() <= index; ++view)
        saved += view->tokens() - std::max(view->rows, view->columns);
      if (!share.has(segment.begin + offset)) continue;
      if (view == segment.views.end() || index < view->begin) {
        positions.insert(positions.end(), 3, index - saved);
      } else {
        const int64_t start = view->begin - saved;
        const int64_t token = index - view->begin;
        positions.insert(positions.end(), {start, start + token / view->columns, start + token % view->columns});
      }
    }
  }
  return positions;
}

}  // namespace braid::nn
