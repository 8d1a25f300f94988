#include "train/clients/python_client.h"

#include "base/environment.h"

namespace braid::train {
namespace {

constexpr std::string_view kServeScript =
#include "serve_script.inc"
    ;
// The request and reply pipes move to descriptors 3 and 4, so that a client can neither read nor write them.
constexpr const char* kStartScript = R"(exec "$0" -u -c "$@" 3<&0 4>&1 0</dev/null 1>&2)";
constexpr double kSecondsToStart = 300;

std::string python_program() {
  return variable("BRAID_PYTHON").empty() ? "python3" : variable("BRAID_PYTHON");
}

}  // namespace

PythonClient::PythonClient(std::string_view script)
    : child_(kStartScript, {python_program(), std::string(kServeScript), std::string(script)}) {
  try {
    child_.ask("", kSecondsToStart, {});
  } catch (const RewardFailed& error) {
    throw InputError("trackers and uploads need Python, and {} did not start: {}. BRAID_PYTHON names another Python",
                     python_program(), error.what());
  }
}

Json PythonClient::ask(const Json& request, double timeout_seconds, const std::function<bool()>& should_stop) {
  const auto asked = std::chrono::steady_clock::now();
  Json reply;
  try {
    reply = Json::parse(child_.ask(to_line(request) + "\n", timeout_seconds, {.should_stop = should_stop}));
  } catch (const RewardFailed& error) {
    if (std::chrono::steady_clock::now() - asked > std::chrono::duration<double>(timeout_seconds))
      throw RunError("there was no answer in {:g} s", timeout_seconds);
    throw RunError("{}: {}", python_program(), error.what());
  }
  if (reply.contains("refused")) throw InputError("{}", reply["refused"].get<std::string>());
  if (reply.contains("failed")) throw RunError("{}", reply["failed"].get<std::string>());
  return reply;
}

}  // namespace braid::train
