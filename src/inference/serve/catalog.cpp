#include "inference/serve/catalog.h"

#include <fmt/ranges.h>

#include "inference/serve/api_error.h"
#include "model/hf/served_adapter.h"

namespace braid::inference {

Catalog::Catalog(model::Pretrained& base, const model::ModelRequest& request, const ServerConfig& config) {
  add(config.served_model_name.value_or(request.model), base);
  for (const std::string& adapter : config.adapters) {
    const size_t equals = adapter.find('=');
    if (equals == std::string::npos || equals + 1 == adapter.size())
      throw InputError("adapter must be NAME=DIR, not '{}'", adapter);
    add(adapter.substr(0, equals), model::add_served_adapter(base, adapter.substr(equals + 1), request));
  }
}

void Catalog::add(std::string name, const model::Pretrained& pretrained) {
  if (name.empty()) throw InputError("a served model or adapter needs a name");
  if (std::ranges::count(models_, name, &ServedModel::name) > 0)
    throw InputError("adapter: two models have the name '{}'", name);
  PromptEncoder prompt_encoder(pretrained, static_cast<int>(models_.size()));
  const text::ToolFormat* tools = prompt_encoder.tool_format();
  models_.push_back({std::move(name), std::move(prompt_encoder), tools});
}

const ServedModel& Catalog::find(const std::optional<std::string>& name) const {
  const auto model = name ? std::ranges::find(models_, *name, &ServedModel::name) : models_.begin();
  if (model != models_.end()) return *model;
  throw ApiError(404, "model_not_found",
                 fmt::format("there is no model {}; this server has {}", excerpt(*name), fmt::join(names(), ", ")),
                 "model");
}

std::vector<std::string> Catalog::names() const {
  std::vector<std::string> names(models_.size());
  std::ranges::transform(models_, names.begin(), &ServedModel::name);
  return names;
}

}  // namespace braid::inference
