// For each line {"image", "out"}, writes an image's pixels to `out`. With the fields of a tower's spec, it writes the
// views that the processor in `folder` makes. It prints their sizes, or the error.

#include <iostream>

#include "base/json.h"
#include "vision/decode.h"
#include "vision/image.h"

using namespace braid;

namespace {

std::vector<vision::Pixels> pixels_for(const Json& request) {
  const std::string path = request["image"];
  if (!request.contains("folder")) {
    const vision::Size size = vision::checked_size(read_file(path));
    std::vector pixels{vision::decode(read_file(path))};
    expect(pixels[0].size == size, "a check finds the size that decoding gives");
    return pixels;
  }
  const model::TowerSpec tower{.processor = request["processor"],
                               .patch_side = request["patch_side"],
                               .merge_side = request["merge_side"],
                               .view_side = request["view_side"],
                               .frames = 2};
  return vision::open_image(path, {tower, request["folder"].get<std::string>(), std::nullopt}).views();
}

}  // namespace

int main() {
  for (std::string line; std::getline(std::cin, line);) {
    const Json request = Json::parse(line);
    Json reply;
    try {
      File out(request["out"].get<std::string>(), File::Mode::create);
      for (const vision::Pixels& view : pixels_for(request)) {
        out.write({reinterpret_cast<const char*>(view.values.data()), view.values.size()});
        reply["sizes"].push_back({view.size.height, view.size.width});
      }
    } catch (const InputError& error) {
      reply = {{"error", error.what()}};
    }
    fmt::print("{}\n", to_line(reply));
  }
}
