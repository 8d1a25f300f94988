#pragma once

#include "backend/ops/norm.h"
#include "model/architectures/config_reader.h"

// transformers 4 spells RoPE as rope_theta and rope_scaling, and transformers 5 as rope_parameters. A reader of one
// that is given the other silently takes a base of 10,000.
namespace braid::model {

// How a config came to its frequencies, for a format that stores that in place of them.
struct RopeScaling {
  std::string type;  // "default" for none
  double theta = 0;
  double factor = 1;
  double original_context = 0;  // YaRN's
  bool has_usual_band = true;   // YaRN's beta_fast, beta_slow and truncate are the defaults
};

ops::RopeFrequencies unscaled_rope(double theta, int64_t head_size);

// Reads either spelling. Where a config has both, they must agree.
ops::RopeFrequencies read_rope(ConfigReader& config, int64_t head_size);

// Of a config that read_rope accepts.
RopeScaling read_rope_scaling(ConfigReader& config);
// What latent attention multiplies its whole scores by, and not only their rotated part.
double read_latent_score_gain(ConfigReader& config);

// Rewrites a config that read_rope accepts, so that it has the older spelling alone, or both.
void use_old_rope_spelling(Json& config);
void use_both_rope_spellings(Json& config);

}  // namespace braid::model
