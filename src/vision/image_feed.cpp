#include "vision/image_feed.h"

#include "base/ordered_jobs.h"

namespace braid::vision {

void ImageFeed::expect_views(std::span<const ImageView> views) {
  decoding_.clear();
  expected_.clear();
  for (std::optional<ImageKey> latest = current_; const ImageView& view : views) {
    if (view.image == latest || (cache && cache->has(view))) continue;
    expected_.push_back(view.image);
    latest = view.image;
  }
  decode_ahead();
}

// A decoder has four bytes for a pixel beside the three of its result, and a resize holds two sizes at once.
int64_t ImageFeed::most_bytes() const {
  int64_t decoding = 0;
  int64_t decoded = 0;
  support->index->for_each_kept([&](const Image& image) {
    const int64_t views = kChannels * image.layout.views() * image.layout.view.area();
    decoding = std::max({decoding, 7 * image.size.area(), kChannels * image.size.area() + 2 * views});
    decoded = std::max(decoded, views);
  });
  return static_cast<int64_t>(kImagesAhead) * decoding + decoded;
}

void ImageFeed::decode_ahead() {
  for (; !expected_.empty() && decoding_.size() < kImagesAhead; expected_.pop_front()) {
    const auto decode = [image = support->index->find(expected_.front())] {
      run_thread_on_starting_cpus();
      return image->views();
    };
    decoding_.emplace(expected_.front(), std::async(std::launch::async, decode));
  }
}

const Pixels& ImageFeed::pixels_of(const ImageView& view) {
  if (current_ != view.image) {
    current_.reset();
    current_views_.clear();
    auto ahead = decoding_.extract(view.image);
    current_views_ = ahead ? ahead.mapped().get() : support->index->find(view.image)->views();
    current_ = view.image;
    decode_ahead();
  }
  return current_views_.at(view.index);
}

}  // namespace braid::vision
