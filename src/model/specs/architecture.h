#pragma once

#include "model/specs/config_reader.h"
#include "model/specs/gguf_map.h"
#include "model/specs/model_config.h"
#include "model/specs/rope_config.h"

namespace braid::model {

// A part of a tensor's name that files and transformers' modules spell differently. One that starts with a dot may be
// anywhere in the name, and any other is a prefix.
struct Rename {
  std::string in_files;
  std::string in_modules;
  bool is_exported = true;  // if false, files may have either spelling, and an export has the modules'
};

// One model_type of transformers.
struct Architecture {
  std::string_view model_type;
  std::string_view class_name;  // the class in transformers
  // A JSON object with the defaults of its config class, for the fields that published configs may leave out.
  std::string_view defaults = "{}";
  RopeRules rope{};
  // Fills in the blocks of a model whose other fields read_decoder() has set.
  void (*describe)(ConfigReader& config, ModelConfig& model) = nullptr;
  // Says how llama.cpp names the model, and refuses what llama.cpp would compute differently. Null if there is no
  // export as GGUF.
  GgufMap (*gguf)(ConfigReader& config, const ModelConfig& model) = nullptr;

  // A wrapper, such as a ...ForConditionalGeneration, sets these in place of the four fields above.
  const Architecture* text = nullptr;  // the architecture of its text_config
  std::string_view text_module{};      // the text model's module within the wrapper

  std::vector<std::string>
      towers{};  // modules that do not affect the result on text, and so are loaded only for images
  std::vector<std::string> vision_modules{};  // those of them that describe_tower() has
  // Takes the wrapper's whole config. Null if the model's images are not implemented.
  TowerSpec (*describe_tower)(ConfigReader& config, const ModelConfig& model) = nullptr;
  std::vector<Rename> renames{};
  int64_t (*count_layers)(ConfigReader& config) = nullptr;  // for a config that may lack num_hidden_layers
  const char* length_limit = nullptr;                       // the field that is its LengthLimit, if it has one
  std::string_view refused_by_peft{};                       // a linear module on which PEFT allows no LoRA

  const Architecture& text_architecture() const { return text != nullptr ? *text : *this; }
};

}  // namespace braid::model
