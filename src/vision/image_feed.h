#pragma once

#include <deque>
#include <future>

#include "vision/feature_cache.h"
#include "vision/image.h"

namespace braid::vision {

// Gives one rank's tower the pixels of its views, or their features if those are cached. Images are decoded a few
// ahead, on other threads.
class ImageFeed {
 public:
  static constexpr size_t kImagesAhead = 4;

  explicit ImageFeed(std::shared_ptr<const ImageSupport> of_model) : support(std::move(of_model)) {}

  // Says which views will be asked for next, in about this order, and forgets those expected before.
  void expect_views(std::span<const ImageView> views);
  // The result is valid until the next call.
  const Pixels& pixels_of(const ImageView& view);

  // Returns the memory that decoding the index's images may take.
  int64_t most_bytes() const;

  std::shared_ptr<const ImageSupport> support;
  std::optional<FeatureCache> cache;

 private:
  using Views = std::vector<Pixels>;
  void decode_ahead();

  std::deque<ImageKey> expected_;
  std::multimap<ImageKey, std::future<Views>> decoding_;
  std::optional<ImageKey> current_;
  Views current_views_;
};

}  // namespace braid::vision
