#pragma once

#include "model/source/model_source.h"

// Makes a ModelRequest from the flat options.
namespace braid::model {

ModelRequest model_request(const config::Options& options);

// Returns the request for the model that a run started from. `run` is the record in one of its checkpoints.
ModelRequest model_request_of_run(const Json& run);

}  // namespace braid::model
