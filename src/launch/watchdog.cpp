#include "launch/watchdog.h"

#include <unistd.h>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "launch/heartbeat.h"

namespace braid::launch {
namespace {

constexpr std::chrono::seconds kWaitForRootCause{3};
constexpr size_t kMaxReportBytes = 8000;

std::mutex failure_callback_mutex;
std::function<void()> failure_callback;

Json failure_of(int rank, const std::string& what, int status, bool alive) {
  return {{"rank", rank},
          {"text", fmt::format("rank {} {}", rank, what.substr(0, kMaxReportBytes))},
          {"status", status},
          {"alive", alive}};
}

}  // namespace

Watchdog::Watchdog(RankEnv rank_env, std::vector<Socket> links, std::chrono::seconds timeout)
    : rank_env_(std::move(rank_env)), timeout_(timeout) {
  for (Socket& link : links) {
    const int peer_rank = rank_env_.rank == 0 ? static_cast<int>(peers_.size()) + 1 : 0;
    peers_.push_back({.rank = peer_rank, .link = std::move(link)});
  }
  thread_ = std::jthread([this](const std::stop_token& stop) { watch(stop); });
}

void Watchdog::fail(const std::exception& error) {
  // A lost peer is only a symptom, so this waits for the report of the root cause, if there is one.
  if (dynamic_cast<const PeerLost*>(&error) != nullptr) std::this_thread::sleep_for(kWaitForRootCause);
  const Json failure = failure_of(rank_env_.rank, fmt::format("failed while {}: {}", log::stage(), error.what()),
                                  status_of(error), true);
  if (rank_env_.rank > 0) {
    peers_[0].link.send({{"failure", failure}});
    std::this_thread::sleep_for(kWaitForRootCause);
  }
  abort_job(failure);
}

void Watchdog::finish() {
  finishing_ = true;
  if (rank_env_.rank > 0) peers_[0].link.send({{"finished", true}});
  thread_.join();
  if (rank_env_.rank > 0) return;
  for (const Peer& peer : peers_) peer.link.send({{"finished", true}});
}

void Watchdog::watch(const std::stop_token& stop) {
  std::vector<const Socket*> links(peers_.size());
  std::ranges::transform(peers_, links.begin(), [](const Peer& peer) { return &peer.link; });
  auto next_heartbeat = std::chrono::steady_clock::now();
  while (!stop.stop_requested() && !(finishing_ && std::ranges::all_of(peers_, &Peer::finished))) {
    Socket::wait_for_any(links, kHeartbeatInterval / 5);
    for (Peer& peer : peers_) receive_messages(peer);
    if (std::chrono::steady_clock::now() < next_heartbeat) continue;
    next_heartbeat = std::chrono::steady_clock::now() + kHeartbeatInterval;
    send_heartbeats();
  }
}

void Watchdog::receive_messages(Peer& peer) {
  while (const std::optional<Json> message = peer.link.receive()) {
    if (message->contains("failure")) abort_job((*message)["failure"]);
    peer.missed_heartbeats = 0;
    peer.stage = message->value("stage", peer.stage);
    peer.finished = peer.finished || message->contains("finished");
  }
  if (peer.link.closed() && !peer.finished) abort_job(failure_of(peer.rank, "died while " + peer.stage, 1, false));
}

// The timeout is counted in this rank's own heartbeats, so a job that is suspended as a whole can resume.
void Watchdog::send_heartbeats() {
  for (Peer& peer : peers_) {
    peer.link.send({{"stage", log::stage()}});
    if (peer.finished) continue;
    ++peer.missed_heartbeats;
    if (peer.missed_heartbeats * kHeartbeatInterval <= timeout_) continue;
    abort_job(failure_of(peer.rank,
                         fmt::format("stopped responding while {}: no heartbeat for {} s (heartbeat_timeout)",
                                     peer.stage, timeout_.count()),
                         1, false));
  }
}

void Watchdog::abort_job(const Json& failure) {
  // The mutex is never unlocked, so a second caller blocks here until the process ends.
  abort_mutex_.lock();
  // Each node prints the failure once: from local rank 0, or from local rank 1 if local rank 0 is the one that died.
  const bool local_rank_0_died = failure["alive"] == false && failure["rank"] == rank_env_.rank - 1;
  if (rank_env_.local_rank == 0 || (rank_env_.local_rank == 1 && local_rank_0_died)) {
    log::silence_this_thread(false);
    log::status("");
    log::note("braid: {}", failure["text"].get<std::string>());
  }
  for (const Peer& peer : peers_) peer.link.send({{"failure", failure}});
  const std::scoped_lock lock(failure_callback_mutex);
  if (failure_callback) failure_callback();
  _exit(failure["status"]);
}

FailureCallback::FailureCallback(std::function<void()> callback) {
  const std::scoped_lock lock(failure_callback_mutex);
  failure_callback = std::move(callback);
}

FailureCallback::~FailureCallback() {
  const std::scoped_lock lock(failure_callback_mutex);
  failure_callback = nullptr;
}

}  // namespace braid::launch
