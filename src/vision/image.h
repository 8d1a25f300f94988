#pragma once

#include <memory>
#include <mutex>

#include "base/specs/image_tokens.h"
#include "vision/processor.h"

namespace braid::vision {

// An image that has been checked. It holds no pixels, and reads its file again when they are needed.
struct Image {
  ImageKey key;
  Size size;
  Layout layout;
  std::string path;                     // empty if the image is in a data URL
  std::function<std::string()> source;  // returns the path, or the data URL

  std::string name() const { return path.empty() ? "an image in the data" : path; }
  ImageView view(int32_t index) const { return {key, index, 0, layout.grid.height, layout.grid.width}; }
  // These throw a RunError if the file has changed since it was checked.
  std::string file() const;
  std::vector<Pixels> views() const;
  std::string thumbnail() const;  // a data URL

  Json to_json() const;
  static Image from_json(const Json& json);
};

using SharedImage = std::shared_ptr<const Image>;

// Reads and checks the image at a path, or in a data URL. A bad one is an InputError that gives the cause.
Image open_image(std::string source, const Processor& processor);

// Finds images by the keys in their tokens. Safe to share between threads.
class ImageIndex {
 public:
  // The image can be found for as long as the result, or one for an equal image, is alive.
  SharedImage add(Image image);
  // The image can be found from now on.
  void keep(const SharedImage& image);

  SharedImage find(const ImageKey& key) const;  // it must be there
  bool is_kept(const ImageKey& key) const;
  void for_each_kept(const std::function<void(const Image&)>& visit) const;
  // Returns a sequence's images, in order.
  std::vector<SharedImage> images_in(std::span<const int32_t> tokens) const;

 private:
  mutable std::mutex mutex_;
  std::map<ImageKey, SharedImage> kept_;
  std::map<ImageKey, std::weak_ptr<const Image>> passing_;
};

// How one model takes images, or why it takes none.
struct ImageSupport {
  std::optional<Processor> processor{};
  std::string refusal{};
  std::shared_ptr<ImageIndex> index = std::make_shared<ImageIndex>();

  // Throws an InputError with the refusal if there is no processor.
  const Processor& required() const;
  // Returns the ids as transformers has them, with the model's image token at each of an image's.
  std::vector<int32_t> model_ids(std::span<const int32_t> tokens) const;
};

}  // namespace braid::vision
