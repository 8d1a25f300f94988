#include "train/train.h"

#include "cli/commands.h"

namespace braid::cli {

ExitStatus train(const Settings& settings) {
  return braid::train(settings) == Outcome::finished ? kDone : kStoppedAndSaved;
}

}  // namespace braid::cli
