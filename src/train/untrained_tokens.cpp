#include "train/untrained_tokens.h"

#include <ATen/ops/cat.h>
#include <fmt/ranges.h>

#include "base/log.h"

namespace braid::train {
namespace {

// A distance, as a fraction of the mean row norm. SmolLM2's <|im_end|> is 0.015 from its nearest row in the base model,
// and 0.14 after fine-tuning.
constexpr double kIndistinct = 0.05;

Tensor rows_of_tokens(const checkpoint::StoredTensor& table, const std::vector<int64_t>& ids) {
  std::vector<Tensor> rows;
  rows.reserve(ids.size());
  for (const int64_t id : ids) rows.push_back(table.read_rows(id, 1));
  return at::cat(rows);
}

// Returns the `ids` whose row is nearly zero or nearly equal to another row. This reads the weight file, since there
// may be no rank that holds the whole table.
std::set<int64_t> indistinct_among(const checkpoint::StoredTensor& table, const std::vector<int64_t>& ids) {
  if (ids.empty()) return {};
  const int64_t count = table.shape[0];
  const int64_t chunk_rows = std::max<int64_t>(1, kStagedElements / std::max(table.shape[1], std::ssize(ids)));
  const Tensor candidates = rows_of_tokens(table, ids);
  const Tensor candidate_squared_norms = candidates.square().sum(1);
  Tensor nearest_squared = candidate_squared_norms;
  double total_norm = 0;
  for (int64_t begin = 0; begin < count; begin += chunk_rows) {
    const Tensor rows = table.read_rows(begin, std::min(chunk_rows, count - begin));
    const Tensor norms = rows.norm(2, 1);
    const Tensor squared_distances =
        norms.square().add(candidate_squared_norms.unsqueeze(1)).addmm_(candidates, rows.t(), 1, -2);
    for (int64_t i = 0; i < std::ssize(ids); ++i) {
      if (ids[i] >= begin && ids[i] < begin + chunk_rows) squared_distances[i][ids[i] - begin].fill_(INFINITY);
    }
    nearest_squared = nearest_squared.minimum(squared_distances.amin(1));
    total_norm += norms.sum().item<double>();
  }
  const double threshold = kIndistinct * total_norm / count;
  std::set<int64_t> found;
  for (int64_t i = 0; i < std::ssize(ids); ++i) {
    if (nearest_squared[i].item<double>() < threshold * threshold) found.insert(ids[i]);
  }
  return found;
}

// Returns the embedding and the LM head, leaving out one that the adapter already trains or that is tied to the other.
std::vector<std::string> frozen_tables(const model::Pretrained& pretrained) {
  std::vector<std::string> modules;
  for (const std::string& module : {pretrained.config.embedding_module(), model::kHeadModule}) {
    if (!pretrained.stored.contains(module + ".weight") || pretrained.tuning.adapter->adapts(module)) continue;
    if (!pretrained.model.spec.find(module + ".weight").first.trainable) modules.push_back(module);
  }
  return modules;
}

std::set<int64_t> find_untrained(const model::Pretrained& pretrained, const std::map<int32_t, std::string>& taught) {
  std::set<int64_t> untrained;
  for (const std::string& module : frozen_tables(pretrained)) {
    const std::vector<int64_t> trained = pretrained.tuning.adapter->token_ids(module);
    std::vector<int64_t> frozen;
    for (const auto& [id, text] : taught) {
      if (std::ranges::count(trained, id) == 0 && id < pretrained.config.vocabulary) frozen.push_back(id);
    }
    untrained.merge(indistinct_among(pretrained.stored.at(module + ".weight"), frozen));
  }
  return untrained;
}

// Returns a value for trainable_token_indices: the adapter's own tokens, followed by `more`.
Json indices_with(const model::Pretrained& pretrained, const std::set<int64_t>& more) {
  Json indices = Json::object();
  for (const std::string& module : frozen_tables(pretrained)) {
    std::vector<int64_t> ids = pretrained.tuning.adapter->token_ids(module);
    for (const int64_t id : more) {
      if (std::ranges::count(ids, id) == 0) ids.push_back(id);
    }
    indices[module == model::kHeadModule ? module : pretrained.config.embedding] = ids;
  }
  return pretrained.config.tied ? indices.at(pretrained.config.embedding) : indices;
}

// New trainable rows are initialised from the base table, and follow the rows that the adapter already had.
void set_token_indices(model::Pretrained& pretrained, const Json& indices) {
  Json fields = pretrained.tuning.adapter->fields();
  fields["trainable_token_indices"] = indices;
  model::AdapterConfig adapter(std::move(fields), "adapter_config.json");
  for (const std::string& module : frozen_tables(pretrained)) {
    const std::vector<int64_t> ids = adapter.token_ids(module);
    const int64_t existing = std::ssize(pretrained.tuning.adapter->token_ids(module));
    if (std::ssize(ids) <= existing) continue;
    const checkpoint::StoredTensor& table = pretrained.stored.at(module + ".weight");
    const Tensor values = rows_of_tokens(table, ids);
    checkpoint::StoredTensor& rows = pretrained.stored[module + model::kTokenRowsSuffix];
    if (existing > 0) rows.read(0, values.narrow(0, 0, existing));
    const auto decode = [values](int64_t first, int64_t count) { return values.view(-1).narrow(0, first, count); };
    rows = {values.sizes().vec(), {{.file = table.pieces[0].file, .end = values.numel(), .decode = decode}}};
  }
  pretrained.tuning.adapter = std::move(adapter);
  pretrained.model = model::regrouped(pretrained, {});
}

}  // namespace

std::map<int32_t, std::string> added_tokens_in_labels(const data::Dataset& rows, const text::Tokenizer& tokenizer) {
  std::vector<bool> is_label(tokenizer.size());
  for (int64_t index = 0; index < rows.size(); ++index) {
    const data::StoredRow row = rows.row(index);
    for (const int32_t label : row.sample.labels) {
      if (label >= 0 && label < std::ssize(is_label)) is_label[label] = true;
    }
  }
  std::map<int32_t, std::string> added;
  for (int32_t id = 0; id < std::ssize(is_label); ++id) {
    if (is_label[id] && tokenizer.is_added(id)) added[id] = tokenizer.decode({&id, 1}, false);
  }
  return added;
}

void train_untrained_tokens(model::Pretrained& pretrained, const std::map<int32_t, std::string>& taught,
                            const Json& resumed_run) {
  if (!pretrained.tuning.adapter) return;
  if (const Json* config = resumed_run.is_null() ? nullptr : find_member(resumed_run, "adapter_config")) {
    if (const Json* indices = find_member(*config, "trainable_token_indices")) set_token_indices(pretrained, *indices);
  }
  const model::ModelSource& source = pretrained.source;
  if (!source.new_token_ids.empty() && !frozen_tables(pretrained).empty())
    set_token_indices(pretrained, indices_with(pretrained, {source.new_token_ids.begin(), source.new_token_ids.end()}));
  const std::set<int64_t> untrained = find_untrained(pretrained, taught);
  if (untrained.empty()) return;
  std::vector<std::string> texts;
  texts.reserve(untrained.size());
  for (const int64_t id : untrained) texts.push_back(taught.at(static_cast<int32_t>(id)));
  const std::string named =
      fmt::format("{} {} untrained in this model", fmt::join(texts, ", "), texts.size() == 1 ? "is" : "are");
  if (!resumed_run.is_null()) {
    log::warn("{}, and this run began with those rows frozen, so answers may never stop. A new run trains them", named);
    return;
  }
  set_token_indices(pretrained, indices_with(pretrained, untrained));
  log::note("{}, so the adapter also trains those rows of the embedding and the head.", named);
}

}  // namespace braid::train
