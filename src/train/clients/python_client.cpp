#include "train/clients/python_client.h"

namespace braid::train {
namespace {

constexpr std::string_view kServeScript =
#include "serve_script.inc"
    ;
constexpr double kSecondsToStart = 300;

}  // namespace

PythonClient::PythonClient(std::string_view script)
    : child_(Subprocess::of_python(kServeScript, {std::string(script)})) {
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
