#include "train/job.h"

#include <cmath>
#include <ranges>

#include "backend/device/device.h"
#include "base/arithmetic.h"
#include "base/error.h"
#include "base/log.h"
#include "base/memory.h"
#include "config/task_options.h"
#include "data/formats/prompt_rule.h"
#include "data/from_options.h"
#include "data/load_data.h"
#include "data/packing/batch_sampler.h"
#include "data/packing/mismatch.h"
#include "data/packing/mix.h"
#include "data/restart_tokens.h"
#include "engine/from_options.h"
#include "engine/layout/teacher_layout.h"
#include "launch/origin.h"
#include "model/export/export.h"
#include "model/hf/base_record.h"
#include "model/source/from_options.h"
#include "train/from_options.h"
#include "train/resolve.h"
#include "train/teacher.h"
#include "train/untrained_tokens.h"
#include "train/vision.h"

namespace braid::train {
namespace {

// Loads the training and evaluation rows into `job`. Returns describe_files() of the training data.
Json load_rows(Job& job, const model::Pretrained& pretrained) {
  const model::ModelSource& source = pretrained.source;
  const config::Options& options = job.options;
  // The tokenizer is freed once the rows are read, since a large vocabulary takes over 100 MiB.
  std::optional<text::TextFormat> format = model::find_text_format(source, job.started);
  const text::TextFormat* text = format ? &*format : nullptr;
  data::DataRequest request = data::data_request(options, model::limits_of(source));
  data::LoadedData loaded = data::load_data(request, text);
  data::refuse_unused_options(request, loaded.report);
  log::note("Data: {}", loaded.report.summary(loaded.dataset));
  job.tokens_cut = loaded.report.describe_labels_cut(loaded.dataset);
  job.train_rows = std::move(loaded.dataset);
  job.max_length = request.max_length;
  Json files = describe_files(job.train_rows);
  if (format) job.prompt_defaults = data::defaults_after_training(*format, loaded.report);
  for (const int32_t id : loaded.report.stop_ids) job.stop_tokens[id] = format->tokenizer.decode({&id, 1}, false);
  if (text != nullptr && pretrained.tuning.adapter)
    job.taught_tokens = added_tokens_in_labels(job.train_rows, text->tokenizer);
  job.taught_tokens.insert(job.stop_tokens.begin(), job.stop_tokens.end());

  if (options.val_split > 0) {
    const int64_t rows = job.train_rows.groups();
    const auto count = static_cast<int64_t>(std::ceil(options.val_split * (options.val_split < 1 ? rows : 1) - 1e-9));
    if (count < 1 || count >= rows)
      throw InputError("val_split {} of {} rows leaves none on one side", options.val_split, rows);
    data::Split split = data::split_rows(job.train_rows, count, RandomKey(options.seed));
    job.train_rows = std::move(split.kept);
    job.eval_rows = std::move(split.held_out);
    log::note("Evaluation data: {} of those rows, held out.", count);
  } else if (!options.eval_data.empty()) {
    data::DataRequest for_evaluation = request;
    for_evaluation.reading = data::eval_read_options(request.reading, *job.train_rows.inputs());
    loaded = data::load_data(for_evaluation, text);
    log::note("Evaluation data: {}", loaded.report.summary(loaded.dataset));
    job.eval_rows = std::move(loaded.dataset);
  }
  // Sources are mixed after the split, or a repeated row could be in both the training and evaluation sets.
  job.train_rows = data::mix_sources(std::move(job.train_rows), request.reading);
  if (request.kind == data::RowKind::unpaired) {
    job.train_rows = job.train_rows.unpaired();
    job.eval_rows = job.eval_rows.unpaired();
  }
  if (!config::evaluates_by_generating(options)) {
    format.reset();
    if (job.task().generates) job.prompt_encoder.emplace(pretrained);
    return files;
  }
  // A generated completion is compared with the row's own, so that must not be one to avoid.
  std::optional<data::Dataset> prompts;
  if (request.kind == data::RowKind::unpaired) {
    prompts = job.eval_rows.desirable_rows();
    if (prompts->size() == 0)
      throw InputError("an evaluation generates for the rows whose completion is desirable, and its data has none");
  }
  // A reward is given the row's prompt and its other fields.
  if (!options.reward.empty() && request.kind != data::RowKind::prompt) {
    request.kind = data::RowKind::prompt;
    prompts = data::retokenize(prompts ? *prompts : job.eval_rows, request, text).dataset;
  }
  format.reset();
  job.prompt_encoder.emplace(pretrained);
  job.agent = start_agent(options, source, job.started, job.train_rows);
  if (job.eval_rows.size() > 0)
    job.samples.emplace(generation_eval_config(options), *job.prompt_encoder, prompts ? *prompts : job.eval_rows,
                        job.stop_ids(), job.agent.get());
  return files;
}

void start_rewards(Job& job) {
  if (!config::has_rewards(job.options)) return;
  log::enter_stage("starting the rewards");
  std::vector<const data::Dataset*> prompts;
  if (job.task().trains_on_rewards) prompts.push_back(&job.train_rows);
  if (job.samples) prompts.push_back(&job.samples->prompts());
  job.rewards =
      std::make_unique<Rewards>(reward_config(job.options), prompts, job.agent ? &job.agent->toolbox : nullptr);
}

// A per-device batch size is resolved only at the first start, so that the run can resume on any number of ranks.
void keep_first_batch_size(Job& job, const Identity& first) {
  Identity kept = job.identity;
  for (const char* part : {"per_device_train_batch_size", "gradient_accumulation_steps"}) {
    if (kept.options[part] != first.options.value(part, Json())) return;
  }
  if (!job.options.per_device_train_batch_size && !job.options.gradient_accumulation_steps) return;
  kept.options["global_batch_size"] = first.options.at("global_batch_size");
  if (!kept.with_length_of(first).differences_from(first).empty()) return;
  job.options.global_batch_size = kept.options["global_batch_size"].get<int64_t>();
  job.identity = std::move(kept);
}

// A resumed run uses the Hub commits that it began with, even if the branch has moved since.
model::Commits commits_to_keep(const config::Options& options, const FirstStart& first) {
  if (!first.identity || !first.identity->commits.is_object()) return {};
  const Json* revision = find_member(first.identity->options, "model_revision");
  if ((revision == nullptr ? "" : revision->get<std::string>()) != options.model_revision) return {};
  return first.identity->commits.get<model::Commits>();
}

// Returns the quantisation as an option. Leaving the option unset and naming its default are then the same run.
std::string option_for(QuantType quant_type) {
  return quant_type == QuantType::none ? "" : std::string(kQuantTypeNames[static_cast<int>(quant_type)]);
}

void add_teacher(PreparedJob& prepared, const config::Options& given, TeacherUse use, int ranks,
                 const model::Commits& pinned = {}) {
  prepared.teacher = open_teacher(given, prepared.pretrained, use, pinned);
  if (!prepared.teacher) return;
  prepared.job.options.teacher_quantize = kQuantTypeNames[static_cast<int>(prepared.teacher->source.quant_type)];
  const std::vector<std::string> problems =
      engine::teacher_layout_problems(engine::layout_config(given), ranks, prepared.teacher->model.spec);
  if (!problems.empty()) throw InputError("{}", problems.front());
}

PreparedJob open_job(const config::Settings& settings, model::ModelSource source, decltype(model::open_pretrained) open,
                     int ranks) {
  if (!source.checkpoint.empty()) {
    throw InputError(
        "model: {} is a checkpoint. To resume its run, name it in --resume. To start another from its weights, "
        "braid export them first",
        source.checkpoint);
  }
  auto [options, tuning] = resolve_training(settings, model::config_of(source), model::read_adapter(source), ranks);
  const bool quantises_only_teacher =
      !tuning.adapter && !options.teacher_model.empty() && options.teacher_quantize.empty();
  if (quantises_only_teacher) source.quant_type = QuantType::none;
  if (source.quant_type != QuantType::none && !tuning.adapter)
    throw InputError("quantize is for a frozen base, so it needs lora_r");
  if (!source.gguf.empty() && !tuning.adapter)
    throw InputError("{} is a GGUF file, which is trained only through an adapter. Set lora_r, such as 16",
                     source.gguf);
  options.quantize = option_for(source.quant_type);
  model::Pretrained pretrained = open(std::move(source), std::move(tuning));
  check_layout(options, ranks, pretrained.model.spec);
  if (const auto& adapter = pretrained.tuning.adapter; !pretrained.source.adapter.empty()) {
    check_continued_adapter(settings, *adapter, pretrained.config);
  } else if (adapter) {
    check_new_adapter(options, *adapter, pretrained.config);
  }
  model::refuse_training_noise(pretrained);
  return {{.options = std::move(options)}, std::move(pretrained)};
}

}  // namespace

std::set<int32_t> Job::stop_ids() const {
  const auto ids = std::views::keys(stop_tokens);
  return {ids.begin(), ids.end()};
}

int64_t Job::length_without_data() const {
  return options.max_length.value_or(config::Options::kFallbackMaxLength);
}

data::RowProfile Job::step_rows(data::RowCost cost) const {
  const int64_t batch_size = *options.global_batch_size;
  const int64_t sides = task().rows == config::RowKind::pair ? 2 : 1;
  data::RowProfile rows = train_rows.size() > 0 ? data::RowProfile(train_rows, batch_size, cost)
                                                : data::RowProfile(sides * length_without_data(), batch_size, cost);
  rows.rows_per_prompt = sides;
  if (train_rows.size() > 0) {
    constexpr int64_t kSampledSteps = 8;
    data::BatchSampler sampler(train_rows.groups(), batch_size, options.shuffle, RandomKey(0));
    std::vector<std::vector<int64_t>> steps(std::min(kSampledSteps, sampler.steps_per_epoch()));
    for (int64_t i = 0; i < std::ssize(steps); ++i)
      steps[i] = train_rows.rows_of(sampler.rows_of(i * sampler.steps_per_epoch() / std::ssize(steps)));
    rows.measure_sharing(train_rows, steps, cost);
  }
  if (!task().generates) return rows;
  if (!agent) return rows.with_completions(options.num_generations.value_or(1), *options.max_completion_length);
  // A group shares its tools' schemas, but each of its episodes may have an observation of its own.
  for (int64_t& prompt : rows.longest) prompt += agent->schema_tokens;
  rows.mean_tokens += agent->schema_tokens;
  rows = rows.with_completions(*options.num_generations, agent->observation_tokens + *options.max_completion_length);
  // If the chat template rewrites history, an episode has a sequence for each turn.
  rows.most_tokens = std::numeric_limits<int64_t>::max();
  return rows;
}

std::optional<data::RowProfile> Job::scored_eval_rows(data::RowCost cost) const {
  if (eval_rows.size() == 0 || !task().has_eval_loss()) return std::nullopt;
  if (!task().generates) return data::RowProfile(eval_rows, eval_rows.size(), cost);
  return data::RowProfile(eval_rows, *options.global_batch_size, cost)
      .with_completions(1, *options.max_completion_length);
}

std::optional<data::RowProfile> Job::mismatched_rows(data::RowCost cost) const {
  if (!task().scores_mismatched_rows) return std::nullopt;
  data::RowProfile own = step_rows(cost);
  if (train_rows.size() == 0) return own;
  const int64_t longest = std::max(data::longest_mismatched_row(train_rows, max_length),
                                   data::longest_mismatched_row(eval_rows, max_length));
  const int64_t rows = std::min(*options.global_batch_size, std::max(train_rows.size(), eval_rows.size()));
  data::RowProfile bound(longest, rows, cost);
  bound.shortest = 2;
  // A step's mismatched rows are made of the same prompts and completions as its own.
  bound.mean_tokens = own.mean_tokens;
  bound.mean_labels = own.mean_labels;
  return bound;
}

std::optional<engine::GenerationLoad> Job::rollout_load() const {
  if (!task().generates) return std::nullopt;
  const data::RowProfile rows = step_rows();
  // An evaluation that computes a loss samples its completions as a step does.
  const data::RowProfile evaluated = scored_eval_rows({}).value_or(rows);
  return engine::GenerationLoad{
      .prompts = std::max(rows.rows(), evaluated.rows()) / rows.rows_per_prompt,
      .answers_each = rows.rows_per_prompt,
      .longest_prompt = std::max(rows.longest[0], evaluated.longest[0]) - *options.max_completion_length,
      .answer_tokens = *options.max_completion_length};
}

int64_t Job::steps_per_epoch() const {
  return std::max<int64_t>(1, ceil_div(train_rows.groups(), *options.global_batch_size)) *
         options.num_iterations.value_or(1);
}

int64_t Job::total_steps() const {
  return options.max_steps.value_or(std::ceil(options.num_train_epochs * steps_per_epoch()));
}

int64_t Job::steps_in(const config::Interval& interval) const {
  if (interval.each_epoch) return steps_per_epoch();
  return interval.share > 0 ? std::ceil(interval.share * total_steps()) : interval.steps;
}

TrainingData Job::training_data() const {
  return {.train_rows = train_rows,
          .eval_rows = eval_rows,
          .batch_size = *options.global_batch_size,
          .shuffle = options.shuffle,
          .seed = options.seed,
          .steps_per_epoch = steps_per_epoch(),
          .total_steps = total_steps(),
          .max_length = max_length,
          .prompt_encoder = prompt_encoder ? &*prompt_encoder : nullptr,
          .rewards = rewards.get(),
          .rollout_load = rollout_load(),
          .agent = agent.get()};
}

PreparedJob prepare_job(const config::Settings& settings, const FirstStart& first, comm::Comm& everyone) {
  log::enter_stage("opening the model");
  ops::open_device(settings.options().device);
  const model::Commits pinned = commits_to_keep(settings.options(), first);
  const model::ModelRequest request = model::model_request(settings.options());
  model::ModelSource source = model::find_model(request, pinned);
  model::check_output_folder(source, settings.options().output_dir);
  PreparedJob prepared = open_job(settings, std::move(source), model::open_pretrained, everyone.size());
  add_teacher(prepared, settings.options(), TeacherUse::running, everyone.size(), pinned);
  auto& [job, pretrained, teacher] = prepared;

  log::enter_stage("reading the data");
  job.started = first.time;
  if (const std::string launcher = launch::launcher_id(); !launcher.empty())
    data::remember_tokens_for(launcher + settings.options().output_dir);
  // Earlier releases defaulted to this max_length, and a resumed run keeps the length that its memory was planned for.
  if (!job.options.max_length && first.identity &&
      std::ranges::count(first.identity->given_options, Json("max_length")) == 0 &&
      first.identity->options.value("max_length", Json()) == config::Options::kFallbackMaxLength)
    job.options.max_length = config::Options::kFallbackMaxLength;
  Json data_files = load_rows(job, pretrained);
  add_tower_for(std::array<const data::Dataset*, 2>{&job.train_rows, &job.eval_rows}, job.options, pretrained);
  if (job.options.packing)
    job.options.global_batch_size = rows_in_packed_batch(settings.options(), everyone.size(), job.train_rows);
  start_rewards(job);
  job.identity = identify(job.options, pretrained, job.train_rows, std::move(data_files), everyone);
  model::Commits commits = pretrained.source.commits;
  if (teacher) {
    job.identity.teacher = identify_teacher(*teacher, everyone);
    commits.insert(teacher->source.commits.begin(), teacher->source.commits.end());
  }
  job.identity.commits = commits;
  for (const auto& [name, origin] : settings.sources()) job.identity.given_options.push_back(name);
  if (first.identity && !settings.options().global_batch_size) keep_first_batch_size(job, *first.identity);
  // A new run that replaces the one in output_dir uses the latest commits, not that run's pinned ones.
  const bool replaces = !pinned.empty() && settings.options().overwrite_output_dir &&
                        !job.identity.differences_from(*first.identity).empty();
  const auto has_moved_on = [](const model::ModelRequest& asked, const model::Pretrained& opened) {
    return model::find_model(asked, hub::Files::without_weights).commits != opened.source.commits;
  };
  if (replaces &&
      (has_moved_on(request, pretrained) || (teacher && has_moved_on({job.options.teacher_model}, *teacher))))
    return prepare_job(settings, {first.time}, everyone);
  if (pretrained.tuning.adapter) model::hash_base(pretrained.source, everyone);
  trim_heap();
  return prepared;
}

PreparedJob prepare_job_for_planning(const config::Settings& settings, int ranks) {
  const config::Options& options = settings.options();
  const model::ModelRequest request = model::model_request(options);
  std::optional<model::ModelSource> source = options.data.empty() ? model::recipe_model(request) : std::nullopt;
  if (!source)
    source = request.random_seed ? model::find_model(request) : model::find_model(request, hub::Files::without_weights);
  PreparedJob prepared = open_job(settings, std::move(*source), model::open_for_planning, ranks);
  add_teacher(prepared, options, TeacherUse::planning, ranks);
  prepared.job.started = std::time(nullptr);
  Job& job = prepared.job;
  if (options.data.empty()) {
    add_tower_for({}, job.options, prepared.pretrained);
    return prepared;
  }
  load_rows(job, prepared.pretrained);
  add_tower_for(std::array<const data::Dataset*, 2>{&job.train_rows, &job.eval_rows}, job.options, prepared.pretrained);
  if (options.packing) job.options.global_batch_size = rows_in_packed_batch(options, ranks, job.train_rows);
  return prepared;
}

PreparedJob prepare_job_for_session(const config::Settings& settings, int ranks) {
  log::enter_stage("opening the model");
  ops::open_device(settings.options().device);
  PreparedJob prepared =
      open_job(settings, model::find_model(model::model_request(settings.options())), model::open_pretrained, ranks);
  Job& job = prepared.job;
  job.started = std::time(nullptr);
  // A session saves only when it is told to, so the plan needs no room for checkpoints in the background.
  job.options.save_steps = {};
  job.options.snapshot_steps = 0;
  const data::ModelLimits limits = model::limits_of(prepared.pretrained.source);
  if (!job.options.max_length && limits.context_length < job.length_without_data())
    job.options.max_length = limits.context_length;
  const int64_t context = std::min(job.length_without_data(), limits.length_limit.tokens);
  job.session_samples = {.prompts = ranks * job.options.max_sequences.value_or(engine::default_max_sequences(false)),
                         .longest_prompt = ceil_div(context, 2),
                         .answer_tokens = context / 2};
  return prepared;
}

}  // namespace braid::train
