// A Session's forward, backward and optimizer step.

#include "engine/session/session.h"

#include <unordered_set>

#include "base/error.h"
#include "base/log.h"
#include "data/formats/prompt_rule.h"
#include "data/load_data.h"
#include "engine/layout/layout.h"
#include "engine/layout/teacher_layout.h"
#include "model/export/export.h"

namespace braid::engine {
namespace {

model::Pretrained open_for_training(const model::ModelRequest& request, model::Tuning tuning) {
  model::ModelSource source = model::find_model(request);
  if (source.has_adapter()) {
    if (tuning.adapter || tuning.everything)
      throw InputError("{} is an adapter, so that is what is trained; leave the tuning empty", request.model);
    tuning.adapter = model::read_adapter(source);
  }
  return model::open_pretrained(std::move(source), std::move(tuning));
}

// Returns `pretrained`, or throws if the model cannot run on this layout.
model::Pretrained checked(model::Pretrained pretrained, const LayoutConfig& layout, int ranks) {
  const std::vector<std::string> problems = layout_problems(layout, ranks, &pretrained.model.spec);
  if (!problems.empty()) throw InputError("{}", problems.front());
  return pretrained;
}

bool has_auxiliary_losses(const nn::Balancing& balancing) {
  return balancing.balance_coefficient > 0 || balancing.z_coefficient > 0;
}

}  // namespace

Session::Session(const model::ModelRequest& request, model::Tuning tuning, const SessionConfig& config)
    : engine_(checked(open_for_training(request, std::move(tuning)), config.engine.layout, 1), config.engine,
              single_rank_),
      optimizer_config_(config.optimizer),
      save_dtype_(config.save_dtype),
      seed_(config.engine.seed) {
  model::check_save_dtype(engine_.pretrained, save_dtype_);
}

Session::Session(model::Pretrained pretrained, const SessionConfig& config, comm::World& world,
                 const std::optional<data::RowProfile>& typical_rows, std::optional<model::Pretrained> teacher)
    : engine_(checked(std::move(pretrained), config.engine.layout, world.size()), config.engine, world, typical_rows),
      optimizer_config_(config.optimizer),
      save_dtype_(config.save_dtype),
      seed_(config.engine.seed) {
  model::check_save_dtype(engine_.pretrained, save_dtype_);
  if (!teacher) return;
  engine_.set_row_cost(shared_with_teacher(engine_.row_cost(), teacher->model.spec));
  teacher_ = std::make_unique<Teacher>(std::move(*teacher), config.engine, world, typical_rows);
}

data::Dataset Session::load_data(const std::string& source) {
  const model::ModelSource& model = engine_.pretrained.source;
  const std::optional<text::TextFormat> format = model::find_text_format(model, std::time(nullptr));
  const data::ModelLimits limits = model::limits_of(model);
  data::LoadedData loaded = data::load_data({.reading = {.sources = {source}},
                                             .max_length = limits.context_length,
                                             .vocab_size = limits.vocab_size,
                                             .length_limit = limits.length_limit},
                                            format ? &*format : nullptr);
  if (loaded.report.images > 0 && !engine_.pretrained.config.tower)
    throw InputError("{} has images, and this session's model was opened without its vision tower", source);
  log::note("Data: {}", loaded.report.summary(loaded.dataset));
  adopt_format(format ? &*format : nullptr, loaded.report);
  return std::move(loaded.dataset);
}

void Session::adopt_format(const text::TextFormat* format, const data::DataReport& report) {
  stop_ids_.insert(report.stop_ids.begin(), report.stop_ids.end());
  // Documents and pre-tokenized rows teach no format, so one that load() has restored stays.
  const bool has_prompts = report.chats + report.rendered_prompts + report.plain_prompts + report.alpaca_prompts > 0;
  if (format != nullptr && (has_prompts || !engine_.pretrained.source.text.trained))
    set_prompt_defaults(data::defaults_after_training(*format, report));
}

void Session::set_prompt_defaults(std::optional<text::PromptDefaults> defaults) {
  std::optional<text::PromptDefaults>& trained = engine_.pretrained.source.text.trained;
  if (trained == defaults) return;
  trained = std::move(defaults);
  prompt_encoder_.reset();
}

void Session::prepare_to_train() {
  if (is_prepared_) return;
  const model::Pretrained& pretrained = engine_.pretrained;
  if (std::ranges::none_of(engine_.spec().groups, &GroupSpec::trainable))
    throw InputError("this session's model is frozen. To train it, open it with an adapter, or with `everything`");
  model::refuse_training_noise(pretrained);
  engine_.store.prepare_to_train(engine_.context);
  is_prepared_ = true;
}

void Session::check_rows(const data::Dataset& dataset, const std::vector<int64_t>& rows) const {
  const int64_t vocabulary = engine_.pretrained.config.vocabulary;
  const auto is_token = [&](int32_t id) { return id >= 0 && id < vocabulary; };
  const auto is_input = [&](int32_t id) {
    return is_token(id) || (is_image_token(id) && engine_.pretrained.config.tower);
  };
  const auto is_token_or_no_label = [&](int32_t id) { return is_token(id) || id == data::kNoLabel; };
  std::unordered_set<int64_t> seen;
  for (const int64_t row : rows) {
    if (row < 0 || row >= dataset.size())
      throw InputError("there is no row {} in a dataset of {}", row, dataset.size());
    if (!seen.insert(row).second) throw InputError("row {} is given twice in one call", row);
    const data::Sample sample = dataset[row];
    if (sample.tokens.size() < 2 || sample.label_count() == 0)
      throw InputError("row {} has no label after its first token", row);
    if (!std::ranges::all_of(sample.tokens, is_input) || !std::ranges::all_of(sample.labels, is_token_or_no_label))
      throw InputError("row {} has an id outside the model's vocab_size, {}", row, vocabulary);
  }
}

std::vector<nn::TeacherOutput> Session::run_teacher(std::span<const Batch> micro_batches) {
  return teacher_ ? teacher_->run(micro_batches) : std::vector<nn::TeacherOutput>();
}

TokenLogProbs Session::forward(const data::Dataset& dataset, const std::vector<int64_t>& rows, Policy policy,
                               const std::function<void(double share_done)>& show_progress) {
  check_rows(dataset, rows);
  const bool on_reference = policy == Policy::reference;
  if (on_reference && !engine_.strategy.keeps_reference)
    throw InputError("the reference model is kept only with step.keeps_reference");
  const TokenShard share = engine_.world.comm(Axis::sequence).token_shard();
  // Weights that stay gathered for a whole step are all-gathered once for this many micro-batches.
  const size_t chunk_size = micro_batches_at_once(engine_.strategy.mesh);
  const std::vector<Batch> batches = engine_.share_of(dataset, rows);
  TokenLogProbs log_probs(dataset, rows);
  for (size_t first = 0; first < batches.size(); first += chunk_size) {
    if (show_progress) show_progress(static_cast<double>(first) / static_cast<double>(batches.size()));
    const auto chunk = std::span(batches).subspan(first, std::min(chunk_size, batches.size() - first));
    const Program program =
        on_reference ? engine_.reference_program(std::ssize(chunk)) : engine_.forward_program(std::ssize(chunk));
    const std::vector<nn::TeacherOutput> taught = run_teacher(chunk);
    const StepOutputs scored =
        engine_.run(program, {.micro_batches = chunk, .on_reference = on_reference, .teacher = taught});
    for (size_t i = 0; i < scored.outputs.size(); ++i)
      log_probs.record(chunk[i].labels(share), engine_.context.download(scored.outputs[i]));
  }
  log_probs.all_reduce(everyone());
  return log_probs;
}

TokenLogProbs Session::forward_backward(const data::Dataset& dataset, const std::vector<int64_t>& rows,
                                        LogProbGradient gradient, const BackwardOptions& options) {
  check_rows(dataset, rows);
  TokenLogProbs log_probs(dataset, rows);
  HostObjective objective(std::move(gradient), loss_scale(), log_probs);
  forward_backward(dataset, rows, objective, options);
  log_probs.all_reduce(everyone());
  return log_probs;
}

void Session::forward_backward(const data::Dataset& dataset, const std::vector<int64_t>& rows, nn::Objective& objective,
                               const BackwardOptions& options) {
  check_rows(dataset, rows);
  prepare_to_train();
  const Accumulation accumulation{.is_first = !step_, .is_last = options.is_last};
  int64_t tokens = 0;
  for (const int64_t row : rows) tokens += std::ssize(dataset[row].tokens);
  count_in_step(tokens, options);

  const std::vector<Batch> micro_batches = engine_.share_of(dataset, rows);
  for (const Batch& batch : micro_batches) {
    step_->own_tokens.computed += batch.rows();
    step_->own_tokens.saved += batch.saved_tokens;
  }
  StepInputs inputs{.micro_batches = micro_batches,
                    .objective = &objective,
                    .routing = step_->routing ? &step_->routing->tally() : nullptr,
                    .before_changing_state = before_changing_state,
                    .trace = trace};
  if (options.applies_dropout)
    inputs.noise = seed_.with("dropout").with(options.dropout_step.value_or(optimizer_state.updates));
  try {
    const std::vector<nn::TeacherOutput> taught = run_teacher(micro_batches);
    inputs.teacher = taught;
    const Program program = engine_.backward_program(std::ssize(micro_batches), accumulation);
    step_->gradient_squares = engine_.run(program, inputs).gradient_squares;
  } catch (const std::exception&) {
    // Some of the gradients have been added, so the step must start again.
    step_.reset();
    throw;
  }
  step_->gradients_are_final = options.is_last;
}

// Starts a step if this is its first call, and otherwise checks that the call may join it.
void Session::count_in_step(int64_t tokens, const BackwardOptions& options) {
  if (step_ && step_->gradients_are_final)
    throw InputError("forward_backward was called with is_last, so optim_step must come next");
  const int64_t declared = step_ ? step_->declared_tokens : options.step_tokens.value_or(tokens);
  const int64_t so_far = tokens + (step_ ? step_->tokens : 0);
  const bool is_as_declared = so_far <= declared && options.step_tokens.value_or(declared) == declared;
  if (!is_as_declared && has_auxiliary_losses(engine_.pretrained.tuning.balancing))
    throw InputError(
        "the routers' losses are means over a step, so each of its calls needs their total in step_tokens");
  if (!step_) {
    step_.emplace(StepSoFar{.declared_tokens = declared});
    if (engine_.spec().experts > 0) step_->routing.emplace(engine_, declared, loss_scale());
  }
  step_->tokens = so_far;
}

AdamW Session::optimizer(double learning_rate) const {
  return {.learning_rate = learning_rate,
          .beta1 = optimizer_config_.beta1,
          .beta2 = optimizer_config_.beta2,
          .epsilon = optimizer_config_.epsilon,
          .weight_decay = optimizer_config_.weight_decay,
          .max_norm = optimizer_config_.max_grad_norm,
          .number = optimizer_state.updates + 1,
          .loss_scale = loss_scale(),
          .dither = seed_.with("moments").with(optimizer_state.updates),
          .decays_all = optimizer_config_.decays_norms_and_biases};
}

UpdateResult Session::optim_step(double learning_rate) {
  if (!step_) throw InputError("optim_step has no gradients to use; call forward_backward first");
  if (!std::isfinite(learning_rate) || learning_rate < 0)
    throw InputError("the learning rate must be finite and not negative, but is {}", learning_rate);
  const StepSoFar step = std::move(*step_);
  step_.reset();
  const StepInputs inputs{.optimizer = optimizer(learning_rate),
                          .gradient_squares = step.gradient_squares,
                          .before_changing_state = before_changing_state,
                          .trace = trace};
  UpdateResult result{engine_.run(engine_.update_program(step.gradients_are_final), inputs).gradient_norm,
                      step.own_tokens};
  // A rank with nothing to update has not called this yet.
  if (before_changing_state) before_changing_state();
  if (step.routing)
    result.routing = step.routing->finish(result.skipped() ? 0 : optimizer_config_.moe_bias_update_rate);

  const bool scales_loss = engine_.strategy.precision == DType::f16;
  if (result.skipped()) {
    if (scales_loss) optimizer_state.loss_scale.lower_after_overflow();
    return result;
  }
  if (scales_loss) optimizer_state.loss_scale.count_good_step();
  ++optimizer_state.updates;
  samples_since_update_ = 0;
  return result;
}

}  // namespace braid::engine
