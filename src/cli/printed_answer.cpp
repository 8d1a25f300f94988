#include "cli/printed_answer.h"

#include <cstring>

#include "base/log.h"

namespace braid::cli {

void print_now(std::string_view text) {
  fmt::print("{}", text);
  if (std::fflush(stdout) != 0) throw RunError("cannot write standard output: {}", std::strerror(errno));
}

inference::GeneratedText print_answer(inference::Generator& generator, inference::Request request,
                                      std::shared_ptr<const std::atomic<bool>> interrupted) {
  const int64_t requested_tokens = request.max_tokens;
  request.max_tokens = std::min(requested_tokens, generator.limits().context - std::ssize(request.prompt));
  inference::GeneratedText answer;
  request.cancelled = std::move(interrupted);
  request.on_token = [&](const inference::TokenOutput& piece) {
    if (piece.finish == inference::Finish::not_finite) throw RunError("{}", inference::kNotFinite);
    answer.add(piece);
    print_now(piece.text);
  };
  generator.submit(std::move(request));
  while (generator.step()) {
  }
  print_now("\n");
  if (answer.finish == inference::Finish::length && std::ssize(answer.tokens) == requested_tokens)
    log::note("(cut off at max_tokens, {})", requested_tokens);
  if (answer.finish == inference::Finish::length && std::ssize(answer.tokens) < requested_tokens)
    log::note("(cut off at the end of the context, {} tokens)", generator.limits().context);
  return answer;
}

}  // namespace braid::cli
