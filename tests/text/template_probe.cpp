// Renders one conversation for each line of JSON on standard input, with the request's `source` and `variables`, or
// with what its `folder` and `template_file` hold. Answers with the `text` or the `error`.
#include <iostream>

#include "base/error.h"
#include "base/json.h"
#include "text/text_format.h"

namespace {

using braid::Json;

std::string render(const braid::text::ChatTemplate& chat_template, const Json& request) {
  return chat_template.render(request.value("messages", Json::array()), request.value("tools", Json()),
                              request.value("add_generation_prompt", false));
}

Json answer(const Json& request) {
  const auto now = request.value<std::time_t>("now", 0);
  if (request.contains("source")) {
    return {{"text", render({request["source"], "probe.jinja", request.value("variables", Json()), now}, request)}};
  }
  const auto format =
      braid::text::load_text_format(request.value("folder", ""), {request.value("template_file", "")}, now);
  return {{"text", format.chat_template ? Json(render(*format.chat_template, request)) : Json()},
          {"bos_id", format.bos_id ? Json(*format.bos_id) : Json()},
          {"eos_id", format.eos_id ? Json(*format.eos_id) : Json()}};
}

}  // namespace

int main() {
  for (std::string line; std::getline(std::cin, line);) {
    try {
      std::cout << answer(Json::parse(line)) << '\n';
    } catch (const braid::InputError& error) {
      std::cout << braid::to_line({{"error", error.what()}}) << '\n';
    }
  }
}
