#include "cli/commands.h"

#ifdef BRAID_ENGINE
#include <hwy/targets.h>
#include <torch/csrc/api/include/torch/version.h>
#endif

extern const char* const kBraidCommit;

namespace braid::cli {

std::string version() {
  std::string text = fmt::format("braid {}\ncommit {}\n", BRAID_VERSION, kBraidCommit);
#ifdef BRAID_ENGINE
  text += fmt::format("LibTorch {}\nSIMD {}\n", TORCH_VERSION, hwy::TargetName(hwy::SupportedAndGeneratedTargets()[0]));
#endif
  return text + fmt::format("back ends: {}\n", BRAID_BACK_ENDS);
}

}  // namespace braid::cli
