#include "inference/serve/dispatcher.h"

#include "base/log.h"
#include "inference/serve/api_error.h"

namespace braid::inference {
namespace {

using Clock = std::chrono::steady_clock;

// Waits time out, because neither a signal nor a closed connection can wake a thread that waits on a condition
// variable.
constexpr std::chrono::milliseconds kPollInterval{100};

}  // namespace

struct Dispatcher::Mailbox {
  std::atomic<bool> cancelled = false;
  std::mutex mutex;
  std::condition_variable wake;
  std::vector<Delivery> deliveries;
};

Dispatcher::Ticket::Ticket(Dispatcher& dispatcher) : dispatcher_(dispatcher), mailbox_(std::make_shared<Mailbox>()) {
  const std::scoped_lock lock(dispatcher.mutex_);
  dispatcher.check_open();
  if (dispatcher.calls_ == dispatcher.max_calls_) {
    throw ApiError(429, "queue_full",
                   fmt::format("the server has {} requests, and takes no more (max_queue)", dispatcher.calls_));
  }
  ++dispatcher.calls_;
}

void Dispatcher::Ticket::submit(std::vector<Request> requests, bool streaming) {
  const int64_t group = ++dispatcher_.last_group_;
  for (size_t i = 0; i < requests.size(); ++i) {
    requests[i].group = group;
    requests[i].cancelled = {mailbox_, &mailbox_->cancelled};
    requests[i].on_token = [i, streaming, mailbox = mailbox_, &metrics = dispatcher_.metrics_, first = true,
                            prompt_tokens = std::ssize(requests[i].prompt),
                            last = Clock::now()](TokenOutput piece) mutable {
      const Clock::time_point now = Clock::now();
      const double waited = std::chrono::duration<double>(now - last).count();
      last = now;
      if (first) {
        metrics.count_first_token(waited, prompt_tokens, piece.reused_tokens);
      } else {
        metrics.count_next_token(waited);
      }
      first = false;
      const bool wake_now = streaming || piece.finish != Finish::not_yet;
      const std::scoped_lock lock(mailbox->mutex);
      mailbox->deliveries.push_back({i, std::move(piece)});
      if (wake_now) mailbox->wake.notify_one();
    };
  }
  const std::scoped_lock lock(dispatcher_.mutex_);
  std::ranges::move(requests, std::back_inserter(dispatcher_.arrived_));
  dispatcher_.wake_.notify_one();
}

Dispatcher::Ticket::~Ticket() {
  mailbox_->cancelled = true;
  const std::scoped_lock lock(dispatcher_.mutex_);
  --dispatcher_.calls_;
}

std::vector<Dispatcher::Delivery> Dispatcher::Ticket::collect() {
  if (dispatcher_.failed_)
    throw ApiError(500, "engine_failed", "the engine has failed; the server's log has the cause");
  std::unique_lock lock(mailbox_->mutex);
  if (mailbox_->deliveries.empty()) mailbox_->wake.wait_for(lock, kPollInterval);
  return std::exchange(mailbox_->deliveries, {});
}

void Dispatcher::check_open() const {
  if (draining_) throw ApiError(503, "shutting_down", "the server is shutting down");
}

void Dispatcher::run(const std::function<bool()>& should_stop) {
  try {
    generate(should_stop);
  } catch (...) {
    failed_ = true;
    draining_ = true;
    throw;
  }
}

void Dispatcher::generate(const std::function<bool()>& should_stop) {
  // The step is the loop's increment so that it runs after the lock is released.
  for (bool busy = false;; busy = generator_.step()) {
    metrics_.set_load(generator_.load());
    std::unique_lock lock(mutex_);
    if (!busy && arrived_.empty()) wake_.wait_for(lock, kPollInterval);
    if (should_stop() && !draining_) {
      draining_ = true;
      log::note("Stopping, after the requests in progress ({}). A second signal stops at once.", calls_);
    }
    if (draining_ && calls_ == 0) return;
    for (Request& request : std::exchange(arrived_, {})) generator_.submit(std::move(request));
  }
}

}  // namespace braid::inference
