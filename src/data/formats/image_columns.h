#pragma once

#include "data/formats/row.h"
#include "text/text_format.h"

// Which of a row's columns holds its images.
namespace braid::data {

bool takes_images(const text::TextFormat* text);

bool is_image_column(std::string_view name);

// Returns how many images a cell holds: paths or addresses that end as an image file's do, data URLs, or bytes.
int64_t count_images(const Json& cell);

// Returns the row with absolute paths in its columns of images, so that a reward can open them.
Json with_absolute_image_paths(Json row, const Path& folder);

// Removes the row's `images` or `image` column, and returns its images. If the model takes images and the row names
// none, its one column with embedded images, or with image files under a usual name, stands for that.
std::vector<TurnImage> take_image_column(Json& row, const text::TextFormat* text);

}  // namespace braid::data
