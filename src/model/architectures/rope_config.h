#pragma once

#include "backend/ops/norm.h"
#include "model/architectures/config_reader.h"

// transformers 4 stores RoPE settings as rope_theta and rope_scaling, and transformers 5 as rope_parameters. A reader
// that expects one spelling and gets the other silently uses a base of 10,000.
namespace braid::model {

// A config's RoPE scaling parameters, for a format that stores them in place of the frequencies.
struct RopeScaling {
  std::string type;  // "default" for none
  double theta = 0;
  double factor = 1;
  double original_context = 0;  // YaRN's original_max_position_embeddings
  bool has_usual_band = true;   // YaRN's beta_fast, beta_slow and truncate are the defaults
};

ops::RopeFrequencies unscaled_rope(double theta, int64_t head_size);

// Reads either spelling. Where a config has both, they must agree.
ops::RopeFrequencies read_rope(ConfigReader& config, int64_t head_size);

// The config must be one that read_rope accepts.
RopeScaling read_rope_scaling(ConfigReader& config);
// Returns the YaRN factor that latent attention applies to its whole scores, not only to their RoPE part.
double read_latent_score_gain(ConfigReader& config);

// Rewrites a config that read_rope accepts, so that it has the older spelling alone, or both.
void use_old_rope_spelling(Json& config);
void use_both_rope_spellings(Json& config);

}  // namespace braid::model
