#include "model/architectures/registry.h"

#include <array>

namespace braid::model {

// Each is defined in its family's file.
extern const Architecture kLlama, kMixtral, kSmolLm3;
extern const Architecture kMistral, kMinistral3, kMistral3, kMistral3OfMinistral3;
extern const Architecture kQwen2, kQwen3, kQwen2Moe, kQwen3Moe;
extern const Architecture kQwen3Next, kQwen35Text, kQwen35MoeText, kQwen35, kQwen35Moe;
extern const Architecture kQwen4Text, kQwen4;
extern const Architecture kLfm2, kLfm2Moe, kLfm3;
extern const Architecture kGranite4, kNemotronH;
extern const Architecture kDeepseekV3, kGlm4Moe, kGlm4MoeLite;
extern const Architecture kGemma2, kGemma3Text, kGemma3;
extern const Architecture kGemma4Text, kGemma4, kGemma4UnifiedText, kGemma4Unified;
extern const Architecture kGptOss;
extern const Architecture kPhi3;
extern const Architecture kOlmo3;
extern const Architecture kIdefics3, kQwen3Vl, kQwen3VlMoe;

std::span<const Architecture* const> architectures() {
  static const std::array all{&kLlama,
                              &kMistral,
                              &kMixtral,
                              &kSmolLm3,
                              &kQwen2,
                              &kQwen3,
                              &kQwen2Moe,
                              &kQwen3Moe,
                              &kDeepseekV3,
                              &kGemma2,
                              &kGemma3Text,
                              &kGemma3,
                              &kPhi3,
                              &kOlmo3,
                              &kQwen3Next,
                              &kQwen35Text,
                              &kQwen35MoeText,
                              &kQwen35,
                              &kQwen35Moe,
                              &kQwen4Text,
                              &kQwen4,
                              &kLfm2,
                              &kLfm2Moe,
                              &kLfm3,
                              &kGranite4,
                              &kNemotronH,
                              &kGemma4Text,
                              &kGemma4,
                              &kGemma4UnifiedText,
                              &kGemma4Unified,
                              &kGptOss,
                              &kMinistral3,
                              &kMistral3,
                              &kMistral3OfMinistral3,
                              &kGlm4Moe,
                              &kGlm4MoeLite,
                              &kIdefics3,
                              &kQwen3Vl,
                              &kQwen3VlMoe};
  return all;
}

}  // namespace braid::model
