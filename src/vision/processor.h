#pragma once

#include <functional>

#include "base/files.h"
#include "model/specs/config_reader.h"
#include "model/specs/tower_spec.h"
#include "vision/pixels.h"

namespace braid::vision {

// How one image becomes the tower's views.
struct Layout {
  std::vector<Size> resizes;  // one after another
  Filter filter = Filter::bicubic;
  Size tiles{};  // if not empty, the result is cut into this many rows and columns, and a view of the whole follows
  Size view{};   // in pixels
  Size grid{};   // a view's tokens

  int64_t views() const { return tiles.area() + 1; }
  std::vector<Pixels> views_of(Pixels image) const;
};

// What a model's processor in transformers does with images, by its config.
class Processor {
 public:
  // Reads the config in `folder`. `max_pixels` changes it so that no image is resized to more pixels than that.
  Processor(const model::TowerSpec& tower, const Path& folder, std::optional<int64_t> max_pixels);

  // Throws an InputError for a shape that the processor refuses.
  Layout layout_of(Size image) const;
  int64_t most_view_tokens() const;
  int64_t longest_side() const { return longest_side_; }
  int64_t image_token() const { return tower_.image_token; }

  // A chat template writes the placeholder for an image, and the processor expands it. `spell` gives a token's text.
  using Spell = std::function<std::string(int64_t id)>;
  std::string placeholder(const Spell& spell) const;
  std::string expansion(const Layout& layout, const Spell& spell) const;

  // The tower gets (byte - mean) / deviation, for each channel.
  std::array<float, kChannels> mean{};
  std::array<float, kChannels> deviation{};
  // The config files that max_pixels has changed, by name, for an export to have in place of the model's.
  std::map<std::string, std::string> changed_files;
  std::string fingerprint;  // changes when anything that a layout or an expansion depends on does

 private:
  void read_normalisation(model::ConfigReader& config);
  void read_sizes(model::ConfigReader& config);
  void limit_pixels(Json& fields, int64_t max_pixels) const;
  Layout tiled_layout(Size image) const;
  Size within_area(Size image) const;
  Size filling_tokens(Size image) const;

  model::TowerSpec tower_;
  Filter filter_ = Filter::bicubic;
  int64_t longest_side_ = 0;  // Idefics3 resizes to this first
  bool makes_tiles_ = false;
  int64_t least_pixels_ = 0;
  int64_t most_pixels_ = 0;  // of one view
};

}  // namespace braid::vision
