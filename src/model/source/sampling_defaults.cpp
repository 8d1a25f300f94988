#include "model/source/sampling_defaults.h"

namespace braid::model {

SamplingDefaults sampling_defaults(const ModelSource& source) {
  const Path path = source.file("generation_config.json");
  if (!std::filesystem::exists(path)) return {};
  const Json config = read_json_object(path);
  const auto number = [&](const char* name, double least, double most) -> std::optional<double> {
    const Json* value = find_member(config, name);
    if (value == nullptr) return std::nullopt;
    if (!value->is_number() || *value < least || *value > most)
      throw InputError("{}: {} is {}, and must be a number from {} to {}", path, name, excerpt(*value), least, most);
    return value->get<double>();
  };
  const bool is_greedy = config.value("do_sample", Json()) == Json(false);
  return {.temperature = is_greedy ? 0 : number("temperature", 0, 100),
          .top_k = number("top_k", -1, 1e9),
          .top_p = number("top_p", 0, 1),
          .min_p = number("min_p", 0, 1),
          .repetition_penalty = number("repetition_penalty", 0.01, 100)};
}

}  // namespace braid::model
