#pragma once

#include "inference/generate/prompt_encoder.h"
#include "inference/serve/config.h"
#include "text/tool_calls.h"

namespace braid::inference {

struct ServedModel {
  std::string name;
  PromptEncoder prompt_encoder;
  const text::ToolFormat* tools = nullptr;  // null unless the chat template has a known tool-call format
};

// The model and its adapters, by the names that requests use.
class Catalog {
 public:
  // Adds the config's adapters to `base`, which `request` has opened.
  Catalog(model::Pretrained& base, const model::ModelRequest& request, const ServerConfig& config);

  // Returns the base model if there is no name. An unknown name is an ApiError.
  const ServedModel& find(const std::optional<std::string>& name) const;
  std::vector<std::string> names() const;

 private:
  void add(std::string name, const model::Pretrained& pretrained);

  std::vector<ServedModel> models_;
};

}  // namespace braid::inference
