#include "train/remote/remote_session.h"

#include "base/log.h"
#include "data/formats/tokenize_row.h"
#include "data/from_options.h"
#include "engine/from_options.h"
#include "model/export/lockstep_write.h"
#include "train/from_options.h"
#include "train/planning.h"
#include "train/reserve.h"
#include "train/untrained_tokens.h"

namespace braid::train {
namespace {

constexpr int64_t kDefaultMaxTokens = 256;

RowReader reader_for(const PreparedJob& prepared) {
  const auto& [job, pretrained, no_teacher] = prepared;
  return {data::data_request(job.options, model::limits_of(pretrained.source)),
          model::find_text_format(pretrained.source, job.started), job.length_without_data()};
}

// No rows are known yet, so this returns the tokens that any chat would teach: those that end the assistant's turn.
std::map<int32_t, std::string> tokens_that_end_a_turn(const text::TextFormat* format,
                                                      const model::ModelSource& source) {
  if (format == nullptr || !format->chat_template) return {};
  const data::DataRequest request{.max_length = std::numeric_limits<int32_t>::max(),
                                  .vocab_size = model::limits_of(source).vocab_size};
  data::DataReport report;
  try {
    data::tokenize_row({{"question", "Hello"}, {"answer", "Hello"}}, request, format, report, [](data::StoredRow) {});
  } catch (const InputError&) {
    // If the template cannot be trained on, the first chat that the caller sends reports that.
    return {};
  }
  std::map<int32_t, std::string> tokens;
  for (const int32_t id : report.stop_ids) tokens[id] = format->tokenizer.decode({&id, 1}, false);
  return tokens;
}

// A call's sequences, once they have been added to a dataset.
class AddedSequences {
 public:
  AddedSequences(const std::vector<WeightedRow>& rows, data::Dataset& dataset) : rows_(rows), first_(dataset.size()) {
    for (const WeightedRow& row : rows) {
      for (const WeightedSequence& sequence : row) {
        indices.push_back(dataset.size());
        dataset.add({sequence.sample()});
        sequences_.push_back(&sequence);
      }
    }
  }

  double weight_of(const Label& label) const { return sequences_[label.sample - first_]->weights[label.index]; }

  Json result(const engine::TokenLogProbs& log_probs) const {
    double loss = 0;
    Json of_rows = Json::array();
    for (int64_t index = first_; const WeightedRow& row : rows_) {
      Json& of_row = of_rows.emplace_back(Json::array());
      for (const WeightedSequence& sequence : row) {
        const std::span<const float> values = log_probs.of(index);
        ++index;
        for (size_t label = 0; label < values.size(); ++label) {
          loss -= sequence.weights[label] * values[label];
          of_row.push_back(values[label]);
        }
      }
    }
    return {{"loss", loss}, {"log_probs", std::move(of_rows)}};
  }

  std::vector<int64_t> indices;

 private:
  const std::vector<WeightedRow>& rows_;
  int64_t first_;
  std::vector<const WeightedSequence*> sequences_;
};

inference::GenerationParams sampling_params(const Json& given, int64_t vocabulary) {
  inference::Fields fields(given);
  inference::GenerationParams params =
      inference::read_generation_params(fields, {.max_tokens = kDefaultMaxTokens}, vocabulary);
  fields.refuse_others();
  for (const char* name : {"top_k", "top_p", "min_p"}) {
    if (params.sampling.temperature == 0 && find_member(given, name) != nullptr)
      throw InputError("{} has no effect at temperature 0, which is greedy decoding", name);
  }
  params.sampling.top_log_probs = 0;
  return params;
}

}  // namespace

RemoteSession::RemoteSession(const config::Settings& settings, comm::World& world)
    : RemoteSession(prepare_job_for_session(settings, world.size()), world) {}

RemoteSession::RemoteSession(PreparedJob prepared, comm::World& world)
    : reader_(reader_for(prepared)), learning_rate_(*prepared.job.options.learning_rate) {
  const Job& job = prepared.job;
  train_untrained_tokens(prepared.pretrained, tokens_that_end_a_turn(reader_.format(), prepared.pretrained.source),
                         /*resumed_run=*/nullptr);
  log::enter_stage("planning");
  const JobPlan plan = plan_job(prepared, world, /*described=*/std::nullopt, /*resumed=*/nullptr);
  log::enter_stage("loading the weights");
  engine::SessionConfig config{engine::engine_config(job.options), optimizer_config(job.options),
                               job.options.save_dtype};
  config.engine.layout = plan.layout;
  session_.emplace(std::move(prepared.pretrained), config, world, job.step_rows());
  plan_ = prepare_session(*session_, job, plan);
  plan_.erase("units");
  plan_.update(plan.record);
  log::note("The session computes in {} on {}. {}", plan_["precision"].get<std::string>(),
            plan_["device"].get<std::string>(), plan.summary);
}

// Every rank throws the errors that are caught here, and at the same point, so the ranks' later collectives match.
Json RemoteSession::answer(std::string_view request) {
  try {
    return {{"result", dispatch(parse_json(request, "the arguments"))}};
  } catch (const InputError& error) {
    return {{"input_error", error.what()}};
  } catch (const model::WriteFailed& error) {
    return {{"run_error", error.what()}};
  }
}

Json RemoteSession::dispatch(const Json& request) {
  static const std::map<std::string, Json (RemoteSession::*)(const Json&)> kCalls{
      {"tokenize", &RemoteSession::tokenize},
      {"forward", &RemoteSession::forward},
      {"forward_backward", &RemoteSession::forward_backward},
      {"optim_step", &RemoteSession::optim_step},
      {"sample", &RemoteSession::sample},
      {"save", &RemoteSession::save},
      {"load", &RemoteSession::load}};
  const std::string name = inference::Fields(request).text("call").value_or("");
  const auto call = kCalls.find(name);
  if (call == kCalls.end()) throw InputError("a session has no call '{}'", name);
  log::enter_stage("running " + name);
  return (this->*call->second)(request);
}

Json RemoteSession::tokenize(const Json& request) {
  Json rows = Json::array();
  for (const WeightedRow& row : reader_.read(request.at("rows")).rows) {
    Json& sequences = rows.emplace_back(Json::array());
    for (const WeightedSequence& sequence : row) {
      Json labels = sequence.labels;
      labels[0] = data::kNoLabel;
      sequences.push_back({{"input_ids", sequence.tokens}, {"labels", std::move(labels)}});
    }
  }
  return rows;
}

Json RemoteSession::forward(const Json& request) {
  const RowsOfCall call = reader_.read(request.at("rows"));
  data::Dataset dataset;
  const AddedSequences added(call.rows, dataset);
  if (added.indices.empty()) return added.result({});
  return added.result(session_->forward(dataset, added.indices));
}

Json RemoteSession::forward_backward(const Json& request) {
  inference::Fields fields(request);
  const engine::BackwardOptions options{.is_last = fields.flag("is_last").value_or(false),
                                        .step_tokens = fields.integer("step_tokens", 1, int64_t{1} << 53)};
  const RowsOfCall call = reader_.read(request.at("rows"));
  const AddedSequences added(call.rows, step_sequences_);
  if (added.indices.empty()) return added.result({});
  const auto gradient = [&](const engine::ScoredToken& token) { return -added.weight_of(token.label); };
  const engine::TokenLogProbs log_probs = session_->forward_backward(step_sequences_, added.indices, gradient, options);
  trained_rows_.add(call.report);
  session_->adopt_format(reader_.format(), trained_rows_);
  return added.result(log_probs);
}

Json RemoteSession::optim_step(const Json& request) {
  const std::optional<double> asked = inference::Fields(request).number("learning_rate", 0, 1e9);
  const engine::UpdateResult update = session_->optim_step(asked.value_or(learning_rate_));
  step_sequences_ = {};
  return {{"grad_norm", update.grad_norm},
          {"step", session_->optimizer_state.updates},
          {"router_loss", update.routing ? update.routing->weighted_loss : 0.0}};
}

Json RemoteSession::sample(const Json& request) {
  const inference::PromptEncoder& encoder = session_->prompt_encoder();
  const inference::GenerationParams params = sampling_params(request.at("params"), encoder.vocabulary());
  std::vector<std::vector<int32_t>> prompts;
  for (const Json& prompt : request.at("prompts")) {
    try {
      data::DataReport unused;
      // `columns` describes the caller's rows, and not those that stand for a string or a list.
      Json row = prompt.contains("row") ? reader_.with_columns(prompt["row"], unused) : prompt;
      prompts.push_back(inference::question_in_row(encoder, {}, std::move(row), unused).prompt);
    } catch (const InputError& error) {
      throw InputError("prompts[{}]: {}", prompts.size(), error.what());
    }
  }
  Json samples = Json::array();
  for (const inference::GeneratedText& completion : session_->sample_tokens(prompts, params)) {
    samples.push_back({{"text", completion.text},
                       {"tokens", completion.tokens},
                       {"log_probs", completion.log_probs},
                       {"finish_reason", inference::finish_reason(completion.finish)},
                       {"prompt_tokens", prompts[samples.size()]}});
  }
  return samples;
}

Json RemoteSession::save(const Json& request) {
  session_->save(request.at("folder").get<std::string>());
  return nullptr;
}

Json RemoteSession::load(const Json& request) {
  session_->load(Path(request.at("folder").get<std::string>()));
  step_sequences_ = {};
  trained_rows_ = {};
  return session_->optimizer_state.updates;
}

}  // namespace braid::train
