#include "data/formats/row_images.h"

#include <climits>

#include "base/log.h"
#include "data/formats/prompt_rule.h"
#include "data/readers/names.h"
#include "vision/data_url.h"
#include "vision/image.h"

namespace braid::data {
namespace {

// A column of the datasets library has `bytes` and a `path`, and OpenAI's parts have a `url` inside `image_url`.
std::optional<Field> source_in(const Field& given) {
  if (!given.value().is_object()) return given;
  for (const std::string_view key : {"bytes", "image_url", "image", "url", "path", "value"}) {
    const std::optional<Field> inner = given.find({key});
    if (!inner) continue;
    if (key == "bytes" && !inner->value().is_string())
      inner->fail("it is not a PNG, JPEG or WebP image of up to 32 MiB");
    return source_in(*inner);
  }
  return std::nullopt;
}

TurnImage image_at(const Field& source) {
  if (!source.value().is_string() || source.is_empty()) source.fail_expecting("an image's path or data URL");
  return {.field = source.path(), .source = std::string(trim(source.value().get_ref<const std::string&>()))};
}

// Replaces the turn's first tags with marks, for as long as there are images.
void place_at_tags(Turn& turn, std::span<TurnImage>& images, int64_t& tags) {
  for (size_t at = turn.content.find(kImageTag); at != std::string::npos; at = turn.content.find(kImageTag, at + 1)) {
    ++tags;
    if (images.empty()) continue;
    turn.content.replace(at, kImageTag.size(), kImageMark);
    turn.images.push_back(std::move(images.front()));
    images = images.subspan(1);
  }
}

void place_images(Conversation& chat, std::span<TurnImage> images) {
  const int64_t given = std::ssize(images);
  const std::string field = images.front().field.substr(0, images.front().field.find_first_of("[."));
  const bool has_parts = has_images(chat);
  int64_t places = 0;
  for (Turn& turn : chat.turns) {
    if (!has_parts && !turn.is_answer()) place_at_tags(turn, images, places);
    for (TurnImage& part : turn.images) {
      if (!part.source.empty()) continue;
      ++places;
      if (images.empty()) continue;
      part = std::move(images.front());
      images = images.subspan(1);
    }
  }
  if (places == given) return;
  const auto user = std::ranges::find(chat.turns, "user", &Turn::role);
  if (places > 0 || has_parts || user == chat.turns.end()) {
    throw InputError("field {}: has {}, and the messages have places for {}", field, log::counted(given, "image"),
                     places);
  }
  for (TurnImage& image : images) {
    user->content.insert(0, kImageMark);
    user->images.push_back(std::move(image));
  }
}

std::string resolved_source(std::string source, const std::optional<Path>& folder) {
  if (vision::is_data_url(source)) return source;
  if (!folder) throw InputError("an image must be a data URL, such as data:image/png;base64,...");
  if (source.starts_with("http://") || source.starts_with("https://"))
    throw InputError("Braid fetches no images. Download {} and give its path", excerpt(source));
  if (source.size() > PATH_MAX)
    throw InputError("it is too long for a path. If it is base64, put data:image/png;base64, before it");
  return image_path_from(*folder, std::move(source));
}

// Returns the text between the marks.
std::vector<std::string_view> pieces_of(std::string_view content) {
  std::vector<std::string_view> pieces;
  for (const auto piece : content | std::views::split(kImageMark)) pieces.emplace_back(piece.begin(), piece.end());
  return pieces;
}

}  // namespace

Path image_path_from(const Path& folder, std::string given) {
  if (given.starts_with("file://")) given.erase(0, std::string_view("file://").size());
  // A table that was made on Windows has backslashes between its folders.
  if (std::error_code ignored; !exists(folder / given, ignored)) std::ranges::replace(given, '\\', '/');
  return std::filesystem::absolute(folder / given);
}

std::vector<TurnImage> read_images(const Field& one_or_many) {
  const bool is_list_in_text = one_or_many.value().is_string() && trim(one_or_many.text()).starts_with('[');
  const Field given = is_list_in_text ? one_or_many.decoded() : one_or_many;
  std::vector<TurnImage> images;
  if (given.is_empty()) return images;
  for (const Field& item : given.value().is_array() ? given.items() : std::vector{given})
    images.push_back(image_at(source_in(item).value_or(item)));
  return images;
}

void add_image_part(const Field& part, Turn& turn) {
  const std::optional<Field> source = source_in(part);
  turn.images.push_back(source && !source->is_empty() ? image_at(*source) : TurnImage{.field = part.path()});
  turn.content += kImageMark;
}

Row with_images(Row row, std::vector<TurnImage> images) {
  if (images.empty()) return row;
  if (auto* plain = std::get_if<PlainText>(&row); plain != nullptr && !plain->prompt.empty()) {
    const bool has_answer = !plain->completion.empty();
    row = as_exchange(std::move(*plain), has_answer);
  }
  auto* chat = std::get_if<Conversation>(&row);
  if (chat == nullptr)
    throw InputError(
        R"(field {}: an image needs a prompt. For captions, give one with --prompt-template, and add --columns '{{"text": "answer"}}')",
        images.front().field);
  place_images(*chat, images);
  return row;
}

bool has_images(const Conversation& chat) {
  return std::ranges::any_of(chat.turns, [](const Turn& turn) { return !turn.images.empty(); });
}

void open_images(Conversation& chat, const text::TextFormat* text, const std::optional<Path>& folder,
                 std::set<std::string>* files) {
  size_t count = 0;
  for (const Turn& turn : chat.turns) count += turn.images.size();
  if (count > kMostImagesInRow)
    throw InputError("field {}: has {} images, and the limit is {}", chat.field, count, kMostImagesInRow);
  for (Turn& turn : chat.turns) {
    for (TurnImage& part : turn.images) {
      if (part.image) continue;
      try {
        if (text == nullptr || !text->images) throw InputError("this model takes no images");
        const vision::Processor& processor = text->images->required();
        if (turn.is_answer())
          throw InputError("an assistant turn cannot hold an image, since the model writes only text");
        if (part.source.empty()) throw InputError("this part names no image, and the row's images have none for it");
        if (pieces_of(turn.content).size() != turn.images.size() + 1)
          throw InputError("the text beside it has the noncharacter U+FDD0");
        std::string source = resolved_source(std::move(part.source), folder);
        if (files != nullptr && !vision::is_data_url(source)) files->insert(source);
        part.image = text->images->index->add(vision::open_image(std::move(source), processor));
        const auto spell = [&](int64_t id) {
          return text->tokenizer.decode(std::array{static_cast<int32_t>(id)}, false);
        };
        part.placeholder = processor.placeholder(spell);
        if (part.placeholder.empty()) throw InputError("the tokenizer lacks the image token that config.json names");
        part.expansion = processor.expansion(part.image->layout, spell);
      } catch (const InputError& error) {
        throw InputError("field {}: {}", part.field, error.what());
      }
    }
  }
}

Json parts_with_images(std::string_view content) {
  Json parts = Json::array();
  for (bool is_first = true; const std::string_view piece : pieces_of(content)) {
    if (!std::exchange(is_first, false)) parts.push_back({{"type", "image"}});
    if (!piece.empty()) parts.push_back({{"type", "text"}, {"text", piece}});
  }
  if (parts.empty()) parts.push_back({{"type", "text"}, {"text", ""}});
  return parts;
}

std::string with_expanded_images(std::string rendered, std::span<const Turn> turns) {
  const TurnImage* last = nullptr;
  size_t done = 0;
  for (const Turn& turn : turns) {
    for (const TurnImage& part : turn.images) {
      expect(part.image != nullptr, "a chat's images are opened before it is rendered");
      const size_t at = rendered.find(part.placeholder, done);
      if (at == std::string::npos)
        throw InputError("the chat template writes no {} for the image in {}", part.placeholder, part.field);
      rendered.replace(at, part.placeholder.size(), part.expansion);
      done = at + part.expansion.size();
      last = &part;
    }
  }
  if (last != nullptr && rendered.find(last->placeholder, done) != std::string::npos)
    throw InputError("its text has {}, which this model keeps for its images", last->placeholder);
  return rendered;
}

void identify_image_tokens(std::span<int32_t> tokens, const Conversation& chat, const text::TextFormat& text) {
  if (!has_images(chat)) return;
  const auto token = static_cast<int32_t>(text.images->required().image_token());
  const auto refuse = [&] {
    throw InputError("field {}: its text has {}, which this model keeps for its images", chat.field,
                     text.tokenizer.decode({&token, 1}, false));
  };
  auto next = tokens.begin();
  for (const Turn& turn : chat.turns) {
    for (const TurnImage& part : turn.images) {
      for (int32_t index = 0; index < part.image->layout.views(); ++index) {
        next = std::find(next, tokens.end(), token);
        if (next == tokens.end()) return;
        const ImageView view = part.image->view(index);
        if (std::find_if(next, tokens.end(), [&](int32_t id) { return id != token; }) - next != view.tokens()) refuse();
        for (int64_t place = 0; place < view.tokens(); ++place) *next++ = image_token(view, place);
      }
    }
  }
  if (std::find(next, tokens.end(), token) != tokens.end()) refuse();
}

}  // namespace braid::data
