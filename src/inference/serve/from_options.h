#pragma once

#include "inference/serve/config.h"

namespace braid::config {
struct Options;
}

namespace braid::inference {

// Makes the server's config from the flat options.
ServerConfig server_config(const config::Options& options);

}  // namespace braid::inference
