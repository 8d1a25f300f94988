#include "inference/serve/from_options.h"

#include "config/options.h"

namespace braid::inference {

ServerConfig server_config(const config::Options& options) {
  return {.host = options.host,
          .port = options.port,
          .api_key = options.api_key,
          .allowed_origins = options.allowed_origins,
          .served_model_name = options.served_model_name,
          .adapters = options.adapter,
          .max_queue = options.max_queue,
          .max_body_bytes = options.max_body.bytes,
          .seed = options.seed};
}

}  // namespace braid::inference
