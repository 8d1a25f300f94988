#include "vision/image.h"

#include <cstring>

#include <openssl/sha.h>

#include "base/json.h"
#include "vision/data_url.h"
#include "vision/decode.h"

namespace braid::vision {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Size, height, width)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Layout, resizes, filter, tiles, view, grid)

namespace {

std::string read_source(const std::string& source) {
  if (is_data_url(source)) return bytes_of_data_url(source);
  std::error_code error;
  const uintmax_t bytes = std::filesystem::file_size(source, error);
  if (error == std::errc::no_such_file_or_directory) throw InputError("there is no such file");
  if (error) throw InputError("it is not a file that can be read: {}", error.message());
  if (std::cmp_greater(bytes, kMostImageBytes)) throw InputError("it has over {} MiB", kMostImageBytes >> 20);
  try {
    return read_file(source);
  } catch (const RunError& unreadable) {
    throw InputError("{}", unreadable.what());
  }
}

// A server's clients share one KV cache, so none may be able to make a file with the key of another's.
ImageKey key_of(std::string_view file, const Layout& layout) {
  const auto digest_of = [](std::string_view bytes) {
    std::string digest(SHA256_DIGEST_LENGTH, '\0');
    SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(),
           reinterpret_cast<unsigned char*>(digest.data()));
    return digest;
  };
  std::string described =
      digest_of(file) + fmt::format("{} {} {}", static_cast<int>(layout.filter), layout.view.height, layout.view.width);
  for (const Size size : layout.resizes) described += fmt::format(" {} {}", size.height, size.width);
  ImageKey key;
  std::memcpy(key.data(), digest_of(described).data(), sizeof key);
  for (int32_t& part : key) part &= kImageKeyMask;
  return key;
}

}  // namespace

std::string Image::file() const {
  try {
    std::string bytes = read_source(source());
    if (key_of(bytes, layout) != key) throw InputError("its contents differ");
    return bytes;
  } catch (const InputError& error) {
    throw RunError("{} has changed since the data was read: {}", name(), error.what());
  }
}

std::vector<Pixels> Image::views() const {
  return layout.views_of(decode(file()));
}

std::string Image::thumbnail() const {
  constexpr int64_t kSide = 160;
  const int64_t longer = std::max({size.height, size.width, kSide});
  const Size small{std::max<int64_t>(1, size.height * kSide / longer),
                   std::max<int64_t>(1, size.width * kSide / longer)};
  return data_url("image/jpeg", encode_jpeg(resized(decode(file()), small, Filter::bilinear)));
}

Json Image::to_json() const {
  return {{"key", key}, {"size", size}, {"layout", layout}, {"source", source()}};
}

Image Image::from_json(const Json& json) {
  std::string source = json.at("source").get<std::string>();
  return {json.at("key").get<ImageKey>(), json.at("size").get<Size>(), json.at("layout").get<Layout>(),
          is_data_url(source) ? "" : source, [kept = std::move(source)] { return kept; }};
}

Image open_image(std::string source, const Processor& processor) {
  const std::string path = is_data_url(source) ? "" : source;
  try {
    const std::string file = read_source(source);
    const Size size = checked_size(file);
    const Layout layout = processor.layout_of(size);
    return {key_of(file, layout), size, layout, path, [kept = std::move(source)] { return kept; }};
  } catch (const InputError& error) {
    throw InputError("{}: {}", path.empty() ? "the image" : path, error.what());
  }
}

SharedImage ImageIndex::add(Image image) {
  const std::scoped_lock lock(mutex_);
  if (const auto kept = kept_.find(image.key); kept != kept_.end()) return kept->second;
  std::erase_if(passing_, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<const Image>& entry = passing_[image.key];
  SharedImage shared = entry.lock();
  if (!shared) entry = shared = std::make_shared<const Image>(std::move(image));
  return shared;
}

void ImageIndex::keep(const SharedImage& image) {
  const std::scoped_lock lock(mutex_);
  kept_.emplace(image->key, image);
  passing_.erase(image->key);
}

SharedImage ImageIndex::find(const ImageKey& key) const {
  const std::scoped_lock lock(mutex_);
  if (const auto kept = kept_.find(key); kept != kept_.end()) return kept->second;
  const auto passing = passing_.find(key);
  SharedImage image = passing != passing_.end() ? passing->second.lock() : nullptr;
  expect(image != nullptr, "an image is held for as long as its tokens are in use");
  return image;
}

bool ImageIndex::is_kept(const ImageKey& key) const {
  const std::scoped_lock lock(mutex_);
  return kept_.contains(key);
}

void ImageIndex::for_each_kept(const std::function<void(const Image&)>& visit) const {
  const std::scoped_lock lock(mutex_);
  for (const auto& [key, image] : kept_) visit(*image);
}

std::vector<SharedImage> ImageIndex::images_in(std::span<const int32_t> tokens) const {
  std::vector<SharedImage> images;
  for (const ImageView& view : views_in(tokens)) {
    if (view.index == 0) images.push_back(find(view.image));
  }
  return images;
}

const Processor& ImageSupport::required() const {
  if (!processor) throw InputError("this model takes no images: {}", refusal);
  return *processor;
}

std::vector<int32_t> ImageSupport::model_ids(std::span<const int32_t> tokens) const {
  std::vector<int32_t> ids(tokens.begin(), tokens.end());
  if (processor) std::ranges::replace_if(ids, is_image_token, static_cast<int32_t>(processor->image_token()));
  return ids;
}

}  // namespace braid::vision
