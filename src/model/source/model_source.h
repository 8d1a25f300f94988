#pragma once

#include <ctime>
#include <optional>

#include "base/json.h"
#include "base/specs/dtype.h"
#include "config/options.h"
#include "data/data_request.h"
#include "hub/hub.h"
#include "text/text_format.h"

namespace braid::model {

// Beside an adapter: what its base held, and how model_overrides, `init random` or quantize changed it. PEFT's config
// has no place for these.
constexpr std::string_view kChangedBaseFile = "braid_base.json";

// The commit that each hub name stood for.
using Commits = std::map<std::string, std::string>;

// What `--model` names, once its files are on this machine.
struct ModelSource {
  std::string base_name;      // as an adapter should record it: a hub name or an absolute path
  std::string base_revision;  // the commit, for a hub name
  Path base;
  Path adapter;                     // empty for a plain model
  Json config;                      // the base's
  Json overrides = Json::object();  // those that the adapter was trained with, then the user's

  QuantType trained_on = QuantType::none;  // how the adapter's base was quantised
  QuantType quant_type = QuantType::none;  // and how it is now
  std::optional<int64_t> random_seed;      // under `init random`
  text::TextChanges text;                  // the user's, or the adapter's template

  Commits commits;             // of the model, and of an adapter's base
  Json base_record;            // the adapter's kChangedBaseFile, if it has one
  std::string base_hash;       // of the base's weights, once they have been read for it
  bool base_is_named = false;  // by base_model, so it may differ from the record

  // Where `--model` names a checkpoint. The rest is then of the model that its run began with.
  Path checkpoint;
  Json run;

  std::string model_type() const;
  bool has_adapter() const { return !adapter.empty() || run.contains("adapter_config"); }
  // The adapter's own copy of a tokenizer or generation file if it has one, else the base's, which may not exist.
  Path file(std::string_view name) const;
  Path tokenizer_folder() const { return file("tokenizer.json").parent_path(); }
};

// A hub name that is in `pinned` stands for that commit.
ModelSource find_model(const config::Options& options, hub::Files files, const Commits& pinned = {});

// The model of the options' recipe, by the dimensions that the recipe carries and with no files. Nothing for any other.
std::optional<ModelSource> carried_model(const config::Options& options);

// For answering requests, so its template is the one that an export has.
text::TextFormat text_format_of(const ModelSource& source, std::time_t now);
// For reading rows of data. Nothing for a model with no tokenizer.json.
std::optional<text::TextFormat> find_text_format(const ModelSource& source, std::time_t now);

// The template files of an export, by their paths in its folder. They apply `trained`, or else the source's defaults.
std::map<std::string, std::string> exported_templates(const ModelSource& source,
                                                      const std::optional<text::PromptDefaults>& trained = {});

data::DataRequest data_request(const ModelSource& source, const config::Options& options);

}  // namespace braid::model
