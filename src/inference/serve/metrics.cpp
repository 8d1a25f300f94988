#include "inference/serve/metrics.h"

#include <fmt/format.h>

namespace braid::inference {
namespace {

std::string heading(std::string_view name, std::string_view type, std::string_view help) {
  return fmt::format("# HELP braid_{0} {2}\n# TYPE braid_{0} {1}\n", name, type, help);
}

std::string metric(std::string_view name, int64_t value, std::string_view help) {
  return heading(name, name.ends_with("_total") ? "counter" : "gauge", help) +
         fmt::format("braid_{} {}\n", name, value);
}

}  // namespace

void Metrics::Histogram::add(double seconds) {
  for (size_t i = 0; i < kBucketBounds.size(); ++i) at_most[i] += seconds <= kBucketBounds[i] ? 1 : 0;
  ++count;
  sum += seconds;
}

std::string Metrics::Histogram::text(std::string_view name, std::string_view help) const {
  std::string text = heading(name, "histogram", help);
  for (size_t i = 0; i < kBucketBounds.size(); ++i)
    text += fmt::format("braid_{}_bucket{{le=\"{}\"}} {}\n", name, kBucketBounds[i], at_most[i]);
  return text +
         fmt::format("braid_{0}_bucket{{le=\"+Inf\"}} {1}\nbraid_{0}_sum {2}\nbraid_{0}_count {1}\n", name, count, sum);
}

void Metrics::count_response(int status) {
  const std::scoped_lock lock(mutex_);
  ++responses_[status];
}

void Metrics::count_first_token(double waited_seconds, int64_t prompt_tokens, int64_t cached_tokens) {
  const std::scoped_lock lock(mutex_);
  first_tokens_.add(waited_seconds);
  prompt_tokens_ += prompt_tokens;
  cached_tokens_ += cached_tokens;
}

void Metrics::count_next_token(double waited_seconds) {
  const std::scoped_lock lock(mutex_);
  next_tokens_.add(waited_seconds);
}

void Metrics::set_load(const SchedulerStats& load) {
  const std::scoped_lock lock(mutex_);
  load_ = load;
}

std::string Metrics::text() const {
  const std::scoped_lock lock(mutex_);
  std::string text = heading("requests_total", "counter", "Requests for answers, by HTTP status.");
  for (const auto [status, count] : responses_)
    text += fmt::format("braid_requests_total{{status=\"{}\"}} {}\n", status, count);
  return text + metric("prompt_tokens_total", prompt_tokens_, "Tokens of prompts, once for each answer.") +
         metric("cached_prompt_tokens_total", cached_tokens_, "Those of them that the cache already had.") +
         metric("generated_tokens_total", first_tokens_.count + next_tokens_.count, "Tokens of answers.") +
         metric("preemptions_total", load_.preemptions,
                "Sequences that were preempted to free pages of the KV cache.") +
         metric("answers_running", load_.running, "Answers that are being made.") +
         metric("answers_waiting", load_.waiting, "Answers that wait for their turn.") +
         metric("cache_pages", load_.pages, "Pages of the cache.") +
         metric("cache_pages_held", load_.held_pages, "Those of them that answers hold.") +
         first_tokens_.text("time_to_first_token_seconds", "From a request's arrival in the queue to a first token.") +
         next_tokens_.text("time_between_tokens_seconds", "From one token of an answer to the next.");
}

}  // namespace braid::inference
