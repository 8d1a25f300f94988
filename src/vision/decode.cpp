#include "vision/decode.h"

#include <algorithm>
#include <memory>

#include <libexif/exif-data.h>
#include <png.h>
#include <turbojpeg.h>
#include <webp/decode.h>
#include <webp/demux.h>

#include "base/error.h"

namespace braid::vision {
namespace {

using namespace std::string_view_literals;

// What a file holds, before it is turned upright. A check leaves the pixels empty.
struct Stored {
  Size size;
  int orientation = 1;
  Pixels pixels{};
};

template <typename T, typename Free>
std::unique_ptr<T, Free> owned(T* pointer, Free free) {
  return {pointer, free};
}

const uint8_t* bytes_of(std::string_view file) {
  return reinterpret_cast<const uint8_t*>(file.data());
}

Size within_limit(int64_t height, int64_t width) {
  if (height * width > kMostImagePixels)
    throw InputError("it has {} x {} pixels, and the limit is {} million", width, height, kMostImagePixels / 1'000'000);
  return {height, width};
}

// Takes a JPEG file, or EXIF data with its header.
int orientation_in(std::string_view bytes) {
  const auto exif = owned(exif_data_new_from_data(bytes_of(bytes), bytes.size()), exif_data_unref);
  const ExifEntry* entry = exif ? exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return 1;
  const int orientation = exif_get_short(entry->data, exif_data_get_byte_order(exif.get()));
  return orientation >= 1 && orientation <= 8 ? orientation : 1;
}

int orientation_in_chunk(const uint8_t* data, size_t size) {
  constexpr std::string_view kHeader = "Exif\0\0"sv;
  const std::string_view chunk(reinterpret_cast<const char*>(data), size);
  return orientation_in(std::string(chunk.starts_with(kHeader) ? "" : kHeader).append(chunk));
}

// Turns pixels of four channels into RGB, where blend(value, fourth) gives 255 times each result.
Pixels blended(Size size, const std::vector<uint8_t>& values, const auto& blend) {
  Pixels image(size);
  for (int64_t pixel = 0; pixel < size.area(); ++pixel) {
    for (int64_t channel = 0; channel < kChannels; ++channel)
      image.values[pixel * kChannels + channel] =
          (blend(values[4 * pixel + channel], values[4 * pixel + 3]) + 127) / 255;
  }
  return image;
}

Pixels over_white(Size size, const std::vector<uint8_t>& rgba) {
  return blended(size, rgba, [](int value, int alpha) { return value * alpha + 255 * (255 - alpha); });
}

Stored read_jpeg(std::string_view file, bool keeps_pixels) {
  const auto decoder = owned(tj3Init(TJINIT_DECOMPRESS), tj3Destroy);
  const auto check = [&](int status) {
    if (status == 0) return;
    // Cameras often leave stray bytes or odd headers, which cost no pixels and are only warned of.
    const std::string_view cause = tj3GetErrorStr(decoder.get());
    const auto says = [&](std::string_view words) { return cause.find(words) != std::string_view::npos; };
    const bool loses_pixels = says("Premature end") || (says("Corrupt") && !says("extraneous"));
    if (loses_pixels || tj3GetErrorCode(decoder.get()) == TJERR_FATAL)
      throw InputError("it is a damaged JPEG: {}", cause);
  };
  // Each scan of a progressive file takes a pass over the image.
  constexpr int kMostScans = 500;
  tj3Set(decoder.get(), TJPARAM_SCANLIMIT, kMostScans);
  check(tj3DecompressHeader(decoder.get(), bytes_of(file), file.size()));
  const auto parameter = [&](int which) { return tj3Get(decoder.get(), which); };
  Stored stored{within_limit(parameter(TJPARAM_JPEGHEIGHT), parameter(TJPARAM_JPEGWIDTH)), orientation_in(file)};
  if (stored.size.height < 1 || stored.size.width < 1) throw InputError("it is a damaged JPEG: it has no image");
  const bool is_cmyk = parameter(TJPARAM_COLORSPACE) == TJCS_CMYK || parameter(TJPARAM_COLORSPACE) == TJCS_YCCK;
  const tjscalingfactor scale{1, keeps_pixels || parameter(TJPARAM_LOSSLESS) == 1 ? 1 : 8};
  check(tj3SetScalingFactor(decoder.get(), scale));
  const Size read{TJSCALED(stored.size.height, scale), TJSCALED(stored.size.width, scale)};
  std::vector<uint8_t> values(read.area() * (is_cmyk ? 4 : kChannels));
  check(tj3Decompress8(decoder.get(), bytes_of(file), file.size(), values.data(), 0, is_cmyk ? TJPF_CMYK : TJPF_RGB));
  if (!keeps_pixels) return stored;
  if (is_cmyk) {
    // The inks are stored inverted, as Adobe's programs write them.
    stored.pixels = blended(read, values, [](int ink, int black) { return ink * black; });
  } else {
    stored.pixels.size = read;
    stored.pixels.values = std::move(values);
  }
  return stored;
}

Stored read_png(std::string_view file, bool keeps_pixels) {
  struct Reader {
    ~Reader() { png_destroy_read_struct(&png, &info, nullptr); }

    png_structp png = png_create_read_struct(
        PNG_LIBPNG_VER_STRING, nullptr,
        [](png_structp, png_const_charp cause) { throw InputError("it is a damaged PNG: {}", cause); },
        [](png_structp, png_const_charp) {});
    png_infop info = png_create_info_struct(png);
  } reader;
  auto& [png, info] = reader;
  png_set_read_fn(png, &file, [](png_structp from, png_bytep into, size_t count) {
    auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(from));
    if (rest.size() < count) png_error(from, "it ends too early");
    std::copy_n(bytes_of(rest), count, into);
    rest.remove_prefix(count);
  });
  png_read_info(png, info);
  Stored stored{within_limit(png_get_image_height(png, info), png_get_image_width(png, info))};
  png_set_expand(png);
  png_set_strip_16(png);
  png_set_gray_to_rgb(png);
  png_set_add_alpha(png, 255, PNG_FILLER_AFTER);
  const int passes = png_set_interlace_handling(png);
  png_read_update_info(png, info);
  const int64_t row_bytes = 4 * stored.size.width;
  std::vector<uint8_t> rgba(row_bytes * (keeps_pixels ? stored.size.height : 1));
  for (int64_t row = 0; row < passes * stored.size.height; ++row)
    png_read_row(png, rgba.data() + (keeps_pixels ? row % stored.size.height * row_bytes : 0), nullptr);
  png_read_end(png, info);
  png_uint_32 exif_bytes = 0;
  if (png_bytep exif = nullptr; png_get_eXIf_1(png, info, &exif_bytes, &exif) != 0)
    stored.orientation = orientation_in_chunk(exif, exif_bytes);
  if (keeps_pixels) stored.pixels = over_white(stored.size, rgba);
  return stored;
}

Stored read_webp(std::string_view file, bool keeps_pixels) {
  const WebPData data{bytes_of(file), file.size()};
  const auto container = owned(WebPDemux(&data), WebPDemuxDelete);
  WebPDecoderConfig config;
  if (!container || WebPInitDecoderConfig(&config) == 0 ||
      WebPGetFeatures(data.bytes, data.size, &config.input) != VP8_STATUS_OK)
    throw InputError("it is a damaged WebP");
  if (config.input.has_animation != 0) throw InputError("it is an animation, and Braid takes no video");
  Stored stored{within_limit(config.input.height, config.input.width)};
  if (WebPChunkIterator chunk; WebPDemuxGetChunk(container.get(), "EXIF", 1, &chunk) != 0) {
    stored.orientation = orientation_in_chunk(chunk.chunk.bytes, chunk.chunk.size);
    WebPDemuxReleaseChunkIterator(&chunk);
  }
  const Size read = keeps_pixels ? stored.size : Size{1, 1};
  config.options.use_scaling = keeps_pixels ? 0 : 1;
  config.options.scaled_width = config.options.scaled_height = 1;
  std::vector<uint8_t> rgba(4 * read.area());
  config.output.colorspace = MODE_RGBA;
  config.output.is_external_memory = 1;
  config.output.u.RGBA = {rgba.data(), static_cast<int>(4 * read.width), rgba.size()};
  if (WebPDecode(data.bytes, data.size, &config) != VP8_STATUS_OK) throw InputError("it is a damaged WebP");
  if (keeps_pixels) stored.pixels = over_white(read, rgba);
  return stored;
}

Stored read_image(std::string_view file, bool keeps_pixels) {
  if (file.starts_with("\xFF\xD8\xFF")) return read_jpeg(file, keeps_pixels);
  if (file.starts_with("\x89PNG")) return read_png(file, keeps_pixels);
  if (file.starts_with("RIFF") && file.size() > 8 && file.substr(8).starts_with("WEBP"))
    return read_webp(file, keeps_pixels);
  if (file.empty()) throw InputError("it is empty");
  throw InputError("it is not a PNG, JPEG or WebP image");
}

// The orientations from 5 on swap rows with columns.
Size upright_size(const Stored& stored) {
  return stored.orientation >= 5 ? Size{stored.size.width, stored.size.height} : stored.size;
}

}  // namespace

Size checked_size(std::string_view file) {
  return upright_size(read_image(file, false));
}

Pixels decode(std::string_view file) {
  Stored stored = read_image(file, true);
  const int orientation = stored.orientation;
  if (orientation == 1) return std::move(stored.pixels);
  const bool mirrors_columns = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool mirrors_rows = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Pixels upright(upright_size(stored));
  for (int64_t row = 0; row < stored.size.height; ++row) {
    for (int64_t column = 0; column < stored.size.width; ++column) {
      const int64_t y = mirrors_rows ? stored.size.height - 1 - row : row;
      const int64_t x = mirrors_columns ? stored.size.width - 1 - column : column;
      std::copy_n(stored.pixels.at(row, column), kChannels, orientation >= 5 ? upright.at(x, y) : upright.at(y, x));
    }
  }
  return upright;
}

std::string encode_jpeg(const Pixels& image) {
  constexpr int kQuality = 85;
  const auto encoder = owned(tj3Init(TJINIT_COMPRESS), tj3Destroy);
  tj3Set(encoder.get(), TJPARAM_QUALITY, kQuality);
  tj3Set(encoder.get(), TJPARAM_SUBSAMP, TJSAMP_444);
  unsigned char* bytes = nullptr;
  size_t size = 0;
  const int status = tj3Compress8(encoder.get(), image.values.data(), static_cast<int>(image.size.width), 0,
                                  static_cast<int>(image.size.height), TJPF_RGB, &bytes, &size);
  const auto freed = owned(bytes, tj3Free);
  if (status != 0) throw RunError("an image cannot be written as a JPEG: {}", tj3GetErrorStr(encoder.get()));
  return {reinterpret_cast<const char*>(bytes), size};
}

}  // namespace braid::vision
