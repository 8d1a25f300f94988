#include "inference/serve/dispatcher.h"

#include "base/log.h"
#include "inference/serve/api_error.h"

namespace braid::inference {
namespace {

using Clock = std::chrono::steady_clock;

// Neither a signal nor a closed connection can wake a thread that waits for a condition.
constexpr std::chrono::milliseconds kMoment{100};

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
  if (dispatcher.calls_ == dispatcher.most_calls_) {
    throw ApiError(429, "queue_full",
                   fmt::format("the server has {} requests, and takes no more (max_queue)", dispatcher.calls_));
  }
  ++dispatcher.calls_;
}

void Dispatcher::Ticket::submit(std::vector<Request> answers, bool each_piece) {
  const int64_t group = ++dispatcher_.latest_group_;
  for (size_t i = 0; i < answers.size(); ++i) {
    answers[i].group = group;
    answers[i].cancelled = {mailbox_, &mailbox_->cancelled};
    answers[i].on_piece = [i, each_piece, mailbox = mailbox_, &metrics = dispatcher_.metrics_, first = true,
                           prompt_tokens = std::ssize(answers[i].prompt), last = Clock::now()](Piece piece) mutable {
      const Clock::time_point now = Clock::now();
      const double waited = std::chrono::duration<double>(now - std::exchange(last, now)).count();
      std::exchange(first, false) ? metrics.count_first_token(waited, prompt_tokens, piece.reused_tokens)
                                  : metrics.count_next_token(waited);
      const bool urgent = each_piece || piece.finish != Finish::not_yet;
      const std::scoped_lock lock(mailbox->mutex);
      mailbox->deliveries.push_back({i, std::move(piece)});
      if (urgent) mailbox->wake.notify_one();
    };
  }
  const std::scoped_lock lock(dispatcher_.mutex_);
  std::ranges::move(answers, std::back_inserter(dispatcher_.arrived_));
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
  if (mailbox_->deliveries.empty()) mailbox_->wake.wait_for(lock, kMoment);
  return std::exchange(mailbox_->deliveries, {});
}

void Dispatcher::check_open() const {
  if (draining_) throw ApiError(503, "shutting_down", "the server is shutting down");
}

void Dispatcher::run(const std::function<bool()>& told_to_stop) {
  try {
    generate(told_to_stop);
  } catch (...) {
    draining_ = failed_ = true;
    throw;
  }
}

void Dispatcher::generate(const std::function<bool()>& told_to_stop) {
  for (bool busy = false;; busy = generator_.step()) {
    metrics_.set_load(generator_.load());
    std::unique_lock lock(mutex_);
    if (!busy && arrived_.empty()) wake_.wait_for(lock, kMoment);
    if (told_to_stop() && !draining_.exchange(true))
      log::note("Stopping, after the requests in progress ({}). A second signal stops at once.", calls_);
    if (draining_ && calls_ == 0) return;
    for (Request& request : std::exchange(arrived_, {})) generator_.submit(std::move(request));
  }
}

}  // namespace braid::inference
