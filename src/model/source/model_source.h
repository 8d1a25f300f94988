#pragma once

#include <ctime>
#include <optional>

#include "base/json.h"
#include "base/specs/dtype.h"
#include "data/data_request.h"
#include "hub/hub.h"
#include "text/text_format.h"
#include "vision/image.h"

namespace braid::model {

// The file beside an adapter that records its base's contents, and how model_overrides, `init random` or quantize
// changed the base. PEFT's config has no fields for these.
constexpr std::string_view kChangedBaseFile = "braid_base.json";

// The commit that each hub name resolved to.
using Commits = std::map<std::string, std::string>;

// Which model to open, and what to change in it.
struct ModelRequest {
  std::string model;         // a model, an adapter or a checkpoint, as a folder or a hub name, or a GGUF file
  std::string base_model{};  // replaces the base that an adapter or a checkpoint records
  std::string revision{};
  Json overrides = Json::object();       // replace fields of config.json
  std::optional<int64_t> random_seed{};  // if set, the weights are random and none are read
  std::optional<QuantType> quantize{};   // if unset, the type that the adapter was trained with
  bool is_from_recipe = false;           // the recipe's dimensions may stand in for the model's files

  // How text becomes tokens. An empty or null field keeps what the model has.
  std::string chat_template{};
  Json chat_template_kwargs{};
  std::vector<std::string> add_tokens{};
  Json special_tokens{};
  std::optional<std::string> system_prompt{};
  std::string prompt_format = "auto";
  bool alpaca_prompt = false;
  std::optional<int64_t> max_pixels{};
};

// What `--model` names, once its files are on this machine.
struct ModelSource {
  std::string base_name;            // as an adapter should record it: a hub name or an absolute path
  std::string base_revision;        // the commit, for a hub name
  Path base;                        // a folder; for a GGUF file, the one in Braid's cache that describes it
  Path gguf;                        // the file with the base's weights, if it is a GGUF
  Path adapter;                     // empty for a plain model
  Json config;                      // the base's config.json
  Json overrides = Json::object();  // those that the adapter was trained with, then the user's

  QuantType trained_on = QuantType::none;  // how the adapter's base was quantised
  QuantType quant_type = QuantType::none;  // how the base is quantised now
  std::optional<int64_t> random_seed;      // set under `init random`
  text::TextOverrides text;                // the user's changes, or the adapter's chat template
  std::vector<int64_t> new_token_ids;      // of tokens that the base lacks, from add_tokens now or in the adapter's run

  Commits commits;                     // for the model, and for an adapter's base
  Json base_record;                    // the adapter's kChangedBaseFile, if it has one
  std::string base_hash;               // the hash of the base's weights, once it has been computed
  bool base_is_named = false;          // base_model named the base, so it may differ from the record
  bool is_served_beside_base = false;  // serve's `adapter` option named this adapter, and `model` its base

  std::optional<int64_t> max_pixels;
  std::shared_ptr<const vision::ImageSupport> images = std::make_shared<vision::ImageSupport>();

  // Set if `--model` names a checkpoint. The fields above then describe the model that its run started from.
  Path checkpoint;
  Json run;

  std::string model_type() const;
  bool has_adapter() const { return !adapter.empty() || run.contains("adapter_config"); }
  // The adapter's own copy of a tokenizer or generation file if it has one, else the base's, which may not exist.
  Path file(std::string_view name) const;
  Path tokenizer_folder() const { return file("tokenizer.json").parent_path(); }
  Path processor_folder() const;
};

// A hub name that is in `pinned` resolves to that commit.
ModelSource find_model(const ModelRequest& request, hub::Files files, const Commits& pinned = {});

// Returns the recipe's model, built from the dimensions that the recipe includes and with no files. Returns nothing for
// any other model.
std::optional<ModelSource> recipe_model(const ModelRequest& request);

// The text format for serving requests. Its chat template is the one that an export would have.
text::TextFormat text_format_of(const ModelSource& source, std::time_t now);
// The text format for reading dataset rows. Returns nothing for a model with no tokenizer.json.
std::optional<text::TextFormat> find_text_format(const ModelSource& source, std::time_t now);

// Returns an export's chat template files, by their paths in its folder. They apply the `trained` prompt defaults, or
// else the source's.
std::map<std::string, std::string> exported_templates(const ModelSource& source,
                                                      const std::optional<text::PromptDefaults>& trained = {});

data::ModelLimits limits_of(const ModelSource& source);

}  // namespace braid::model
