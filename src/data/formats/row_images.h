#pragma once

#include "data/formats/field.h"
#include "data/formats/row.h"
#include "text/text_format.h"

// How images get from a row into its chat, and from there into its tokens. A chat is read with a mark for each image
// part. Then the images of the row's column are placed, and all are opened. The template's placeholder for each is
// expanded as the processor does it, and last the image tokens get the ids that identify their image.
namespace braid::data {

constexpr size_t kMostImagesInRow = 128;
constexpr std::string_view kImageTag = "<image>";

// Returns the absolute path of an image that a data file in `folder` names.
Path image_path_from(const Path& folder, std::string given);

// Returns the paths and data URLs in a column, or in a message's `images`.
std::vector<TurnImage> read_images(const Field& one_or_many);

// Appends an image part of a message. If it names no image, it stands for the next of the row's column.
void add_image_part(const Field& part, Turn& turn);

// Gives the images to the parts that have none, or to the <image> tags in the text. With neither, they open the first
// user turn. A prompt and a completion become a chat.
Row with_images(Row row, std::vector<TurnImage> images);

bool has_images(const Conversation& chat);

// Opens and checks the chat's images. Paths are relative to `folder`, and each is added to `files`. With no folder,
// only data URLs are allowed.
void open_images(Conversation& chat, const text::TextFormat* text, const std::optional<Path>& folder,
                 std::set<std::string>* files = nullptr);

// Returns a turn's content as the list of parts that chat templates take.
Json parts_with_images(std::string_view content);

// Replaces the placeholders in the rendered turns.
std::string with_expanded_images(std::string rendered, std::span<const Turn> turns);

// Gives the image tokens their images' ids. The tokens may end before the chat's later images.
void identify_image_tokens(std::span<int32_t> tokens, const Conversation& chat, const text::TextFormat& text);

}  // namespace braid::data
