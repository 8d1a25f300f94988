#include "model/hf/base_record.h"

#include "backend/comm/world.h"
#include "base/hash.h"
#include "base/log.h"
#include "checkpoint/safetensors/safetensors.h"
#include "checkpoint/safetensors/weight_hash.h"
#include "model/architectures/read_config.h"

namespace braid::model {
namespace {

// Returns the fields of the base's config that determine what it computes. Token ids, the vocabulary size and the
// context length are left out, since people edit those without changing the model.
Json computing_fields(const Pretrained& pretrained) {
  Json fields = Json::object();
  for (const std::string& key : pretrained.config.fields_read) {
    const Json* value = find_member(text_section(pretrained.source.config), key);
    if (value != nullptr && !key.ends_with("_token_id") && key != "max_position_embeddings" && key != "vocab_size")
      fields[key] = *value;
  }
  return fields;
}

// A GGUF file is hashed whole, since its header is part of the model too.
checkpoint::StoredTensors weight_files_of(const ModelSource& source) {
  if (source.gguf.empty()) return checkpoint::read_model_weights(source.base);
  const auto file = std::make_shared<const File>(source.gguf, File::Mode::read);
  return {{"gguf", {.pieces = {{.file = file, .bytes = file->size()}}}}};
}

// This and change_since_checkpoint describe how the base differs from the record, or return "" if it does not.
std::string change_since_adapter(ModelSource& source) {
  if (const Json* fields = find_member(source.base_record, "config"); fields != nullptr && fields->is_object()) {
    for (const auto& [key, before] : fields->items()) {
      const Json* now = find_member(text_section(source.config), key);
      if (now != nullptr && nlohmann::json(*now) != nlohmann::json(before))
        return fmt::format("its {} was {} and is now {}", key, excerpt(before), excerpt(*now));
    }
  }
  const Json* recorded = find_member(source.base_record, "weights_hash");
  if (recorded == nullptr || source.random_seed) return "";
  comm::World alone;
  hash_base(source, alone.everyone());
  return *recorded == source.base_hash ? "" : "its weights differ";
}

std::string change_since_checkpoint(const Pretrained& pretrained) {
  const ModelSource& source = pretrained.source;
  const Json* weight_files = find_member(source.run, "weight_files");
  if (source.has_adapter() && weight_files != nullptr) {
    comm::World alone;
    if (checkpoint::combined_weight_hash(checkpoint::hash_weight_files(pretrained.stored, alone.everyone())) !=
        checkpoint::combined_weight_hash(*weight_files))
      return "its weights differ";
  }
  const Json* text_files = find_member(source.run, "text_files");
  const Json* recorded = text_files == nullptr ? nullptr : find_member(*text_files, "tokenizer.json");
  const std::optional<File> tokenizer = open_if_there(source.file("tokenizer.json"));
  if (recorded != nullptr && tokenizer && *recorded != Hash().add(*tokenizer, 0, tokenizer->size()).hex())
    return "its tokenizer.json differs";
  return "";
}

}  // namespace

void hash_base(ModelSource& source, comm::Comm& everyone) {
  if (source.random_seed || !source.base_hash.empty()) return;
  source.base_hash = checkpoint::combined_weight_hash(checkpoint::hash_weight_files(weight_files_of(source), everyone));
}

Json record_of_base(const Pretrained& pretrained) {
  ModelSource source = pretrained.source;
  comm::World alone;
  hash_base(source, alone.everyone());
  Json record{{"model_overrides", source.overrides},
              {"random_seed", source.random_seed ? Json(*source.random_seed) : Json()},
              {"quantize", kQuantTypeNames[static_cast<int>(source.quant_type)]},
              {"weights_hash", source.base_hash.empty() ? Json() : Json(source.base_hash)},
              {"config", computing_fields(pretrained)}};
  if (!source.new_token_ids.empty()) record["new_token_ids"] = source.new_token_ids;
  return record;
}

void check_base(Pretrained& pretrained) {
  ModelSource& source = pretrained.source;
  const bool is_checkpoint = !source.checkpoint.empty();
  const std::string change = is_checkpoint ? change_since_checkpoint(pretrained) : change_since_adapter(source);
  if (change.empty()) return;
  const std::string finding = fmt::format("{} is not the base that {} was trained on: {}", source.base_name,
                                          is_checkpoint ? source.checkpoint : source.adapter, change);
  if (source.is_served_beside_base) throw InputError("{}. Name the right base with --model", finding);
  if (!source.base_is_named)
    throw InputError("{}. Name the right base with --base-model, or name this one there to use it anyway", finding);
  log::warn("{}", finding);
}

}  // namespace braid::model
