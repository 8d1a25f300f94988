#pragma once

#include "model/specs/config_reader.h"
#include "model/specs/tower_spec.h"

// The parts of a vision_config that several families share.
namespace braid::model {

// Reads a count of blocks, which must be few enough to build.
int64_t read_tower_depth(ConfigReader& vision, const char* key, int64_t fallback);

// Returns width / heads, and throws unless that is a whole multiple of `multiple`.
int64_t read_head_size(ConfigReader& vision, const char* heads_key, int64_t heads, int64_t width, int64_t multiple);

// Reads the theta of an axial RoPE, under either of its spellings.
double read_axial_theta(ConfigReader& vision, double fallback);

// Sets the tower's patches and view, and adds the steps of SigLIP's encoder, which is in `module`. Returns its width.
// `vision` must have the defaults of its config class filled in.
int64_t add_siglip(TowerSpec& tower, ConfigReader& vision, const std::string& module, PositionsStep::Kind positions);

// Returns config.json's vision_config over `defaults`, which is a JSON object.
Json vision_config(ConfigReader& config, std::string_view defaults);

}  // namespace braid::model
