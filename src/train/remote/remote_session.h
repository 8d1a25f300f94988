#pragma once

#include "train/job.h"
#include "train/remote/row_reader.h"

namespace braid::train {

// A Session whose calls come as JSON from another process: python/braid/_session.py. Every rank has one, and answers
// the same requests.
class RemoteSession {
 public:
  // Opens the model, plans its layout and loads its weights.
  RemoteSession(const config::Settings& settings, comm::World& world);

  // The layout that was chosen, and its predicted memory and time.
  const Json& plan() const { return plan_; }

  // Returns {"result": ...}, or {"input_error": ...} or {"run_error": ...} with a message, for an error that leaves the
  // session usable. Any other error is thrown.
  Json answer(std::string_view request);

 private:
  RemoteSession(PreparedJob prepared, comm::World& world);

  Json dispatch(const Json& request);
  Json tokenize(const Json& request);
  Json forward(const Json& request);
  Json forward_backward(const Json& request);
  Json optim_step(const Json& request);
  Json sample(const Json& request);
  Json save(const Json& request);
  Json load(const Json& request);

  RowReader reader_;
  double learning_rate_;
  Json plan_;
  std::optional<engine::Session> session_;
  // The sequences of the step so far. Dropout is keyed by a sequence's index here, so it does not depend on how the
  // step is divided among calls.
  data::Dataset step_sequences_;
  data::DataReport trained_rows_;
};

}  // namespace braid::train
