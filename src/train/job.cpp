#include "train/job.h"

#include <cmath>

#include "core/error.h"
#include "core/hash.h"
#include "core/log.h"
#include "core/memory.h"
#include "data/order.h"
#include "ops/device.h"
#include "pretrained/export.h"
#include "train/resolve.h"

namespace braid {
namespace {

// So that the same command from another folder is the same run.
Options with_absolute_paths(Options options) {
  const auto resolve = [](std::string& name) {
    if (!name.empty() && std::filesystem::exists(name)) name = std::filesystem::canonical(name);
  };
  for (std::string* name : {&options.model, &options.base_model, &options.chat_template}) resolve(*name);
  std::ranges::for_each(options.data, resolve);
  std::ranges::for_each(options.eval_data, resolve);
  return options;
}

// The config, and a sample of every stored tensor: enough to tell a replaced model without reading all of it.
std::string fingerprint(const Pretrained& pretrained) {
  Hash hash;
  hash.add(to_line(pretrained.config_json));
  for (const auto& [name, tensor] : pretrained.stored) {
    const StoredPiece& piece = tensor.pieces[0];
    std::string sample(std::min<int64_t>(4096, piece.end * size_of(piece.dtype)), '\0');
    piece.file->read_at(piece.byte_offset, sample.data(), std::ssize(sample));
    hash.add(name).add(sample);
  }
  return hash.hex();
}

void load_rows(Job& job, const ModelSource& source) {
  const Options& options = job.options;
  // It goes once the rows are read: a large vocabulary takes over 100 MiB.
  const std::optional<TextFormat> format = find_text_format(source, job.started);
  const TextFormat* text = format ? &*format : nullptr;
  DataRequest request = data_request(source, options);
  LoadedData loaded = load_data(request, text);
  log::note("Data: {}", loaded.report.summary(loaded.dataset));
  job.train_rows = std::move(loaded.dataset);
  for (const int32_t id : loaded.report.stop_ids) job.answer_ends[id] = format->tokenizer.decode({&id, 1}, false);

  if (options.val_split > 0) {
    const int64_t rows = job.train_rows.size();
    const auto count = static_cast<int64_t>(std::ceil(options.val_split * rows - 1e-9));
    if (count < 1 || count >= rows)
      throw InputError("val_split {} of {} rows leaves none on one side", options.val_split, rows);
    Split split = split_rows(job.train_rows, count, RandomKey(options.seed));
    job.train_rows = std::move(split.kept);
    job.eval_rows = std::move(split.held_out);
    log::note("Evaluation data: {} of those rows, held out.", count);
  } else if (!options.eval_data.empty()) {
    request.files = options.eval_data;
    request.max_samples = 0;
    loaded = load_data(request, text);
    log::note("Evaluation data: {}", loaded.report.summary(loaded.dataset));
    job.eval_rows = std::move(loaded.dataset);
  }
}

// A batch size that was given by device is resolved once, so that the run can go on with any number of ranks.
void keep_first_batch_size(Job& job, const Identity& first) {
  Identity kept = job.identity;
  for (const char* part : {"per_device_train_batch_size", "gradient_accumulation_steps"}) {
    if (kept.options[part] != first.options.value(part, Json())) return;
  }
  if (!job.options.per_device_train_batch_size && !job.options.gradient_accumulation_steps) return;
  kept.options["global_batch_size"] = first.options.at("global_batch_size");
  if (!kept.differences_from(first).empty()) return;
  job.options.global_batch_size = kept.options["global_batch_size"].get<int64_t>();
  job.identity = std::move(kept);
}

PreparedJob open_job(const Settings& settings, ModelSource source, decltype(open_pretrained) open, int ranks) {
  auto [options, tuning] = resolve_training(settings, read_adapter(source), ranks);
  if (source.coding != Coding::none && !tuning.adapter)
    throw InputError("quantize is for a frozen base, so it needs lora_r");
  // So that leaving it unset and naming its default are the same run.
  options.quantize = source.coding == Coding::none ? "" : kCodingNames[static_cast<int>(source.coding)];
  Pretrained pretrained = open(std::move(source), std::move(tuning));
  check_layout(options, ranks, pretrained.model.spec);
  if (const auto& adapter = pretrained.tuning.adapter; !pretrained.source.adapter.empty()) {
    check_continued_adapter(settings, *adapter, pretrained.model.spec);
  } else if (adapter) {
    check_new_adapter(options, *adapter, pretrained.model.spec);
  }
  if (pretrained.config.attention_dropout > 0) {
    throw InputError(
        R"({}: attention_dropout is not implemented; train without it by --model-overrides '{{"attention_dropout": 0}}')",
        pretrained.source.base / "config.json");
  }
  return {{.options = std::move(options)}, std::move(pretrained)};
}

}  // namespace

bool Identity::is_in(const Json& record) {
  return record.contains("options") && record.contains("model_fingerprint") && record.contains("data_fingerprint");
}

Identity Identity::from_json(const Json& record) {
  return {record.at("options"), record.at("model_fingerprint"), record.at("data_fingerprint")};
}

Json Identity::to_json() const {
  return {{"options", options}, {"model_fingerprint", model}, {"data_fingerprint", data}};
}

std::vector<std::string> Identity::differences_from(const Identity& earlier) const {
  std::vector<std::string> differences;
  for (const OptionArea& area : option_table()) {
    for (const Option& option : area.options) {
      // These two count only through global_batch_size.
      const bool alias = option.name == "per_device_train_batch_size" || option.name == "gradient_accumulation_steps";
      if (!area.decides_result || alias || option.name == "output_dir" || option.name == "recipe" ||
          !options.contains(option.name))
        continue;
      // An option that an earlier release lacked was at its default.
      const Json before = earlier.options.value(option.name, option_value(Options{}, option));
      if (nlohmann::json(before) == nlohmann::json(options[option.name])) continue;
      differences.push_back(
          fmt::format("{} was {} and is now {}", option.name, to_line(before), to_line(options[option.name])));
    }
  }
  if (!differences.empty()) return differences;
  if (model != earlier.model) differences.emplace_back("the model's config or weights have changed");
  if (data != earlier.data)
    differences.emplace_back("the training rows have changed: the data, val_split, the tokenizer or the template");
  return differences;
}

PreparedJob prepare_job(const Settings& settings, const FirstStart& first, int ranks) {
  log::enter_stage("opening the model");
  ops::open_device(settings.options().device);
  ModelSource source = find_model(settings.options());
  check_output_folder(source, settings.options().output_dir);
  auto [job, pretrained] = open_job(settings, std::move(source), open_pretrained, ranks);

  log::enter_stage("reading the data");
  job.started = first.time;
  load_rows(job, pretrained.source);
  job.identity = {options_to_json(with_absolute_paths(job.options), kTrain), fingerprint(pretrained),
                  job.train_rows.fingerprint()};
  if (first.identity && !settings.options().global_batch_size) keep_first_batch_size(job, *first.identity);
  trim_heap();
  return {std::move(job), std::move(pretrained)};
}

PreparedJob outline_job(const Settings& settings, int ranks) {
  const Options& options = settings.options();
  std::optional<ModelSource> source = options.data.empty() ? carried_model(options) : std::nullopt;
  if (!source)
    source = options.init == "random" ? find_model(options) : find_model(options, hub::Files::without_weights);
  PreparedJob prepared = open_job(settings, std::move(*source), outline_pretrained, ranks);
  prepared.job.started = std::time(nullptr);
  if (!options.data.empty()) load_rows(prepared.job, prepared.pretrained.source);
  return prepared;
}

int64_t total_steps(const Options& options, int64_t steps_per_epoch) {
  return options.max_steps.value_or(std::ceil(options.num_train_epochs * steps_per_epoch));
}

}  // namespace braid
