#pragma once

#include "engine/engine.h"

namespace braid::config {
struct Options;
}

// Makes the engine's configs from the flat options.
namespace braid::engine {

ops::DeviceRequest device_request(const config::Options& options);
LayoutConfig layout_config(const config::Options& options);
StepConfig step_config(const config::Options& options);
Path offload_folder(const config::Options& options);
EngineConfig engine_config(const config::Options& options);

// The inverse of layout_config, which lets a plan be printed and recorded as options.
config::Options with_layout(config::Options options, const LayoutConfig& layout);

}  // namespace braid::engine
