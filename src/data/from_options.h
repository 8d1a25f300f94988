#pragma once

#include "data/data_request.h"

// Makes the data pipeline's configs from the flat options.
namespace braid::data {

ReadOptions read_options_of(const config::Options& options);
DataRequest data_request(const config::Options& options, const ModelLimits& model);

}  // namespace braid::data
