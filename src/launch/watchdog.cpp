#include "launch/watchdog.h"

#include <unistd.h>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "launch/heartbeat.h"

namespace braid::launch {
namespace {

constexpr std::chrono::seconds kWaitForVerdict{3};
constexpr size_t kLongestReport = 8000;

std::mutex last_words_mutex;
std::function<void()> last_words;

Json failure_of(int rank, const std::string& what, int status, bool alive) {
  return {{"rank", rank},
          {"text", fmt::format("rank {} {}", rank, what.substr(0, kLongestReport))},
          {"status", status},
          {"alive", alive}};
}

}  // namespace

Watchdog::Watchdog(RankEnv rank_env, std::vector<Socket> links, std::chrono::seconds timeout)
    : rank_env_(std::move(rank_env)), timeout_(timeout) {
  for (Socket& link : links)
    peers_.push_back({rank_env_.rank == 0 ? static_cast<int>(peers_.size()) + 1 : 0, std::move(link)});
  thread_ = std::jthread([this](const std::stop_token& stop) { watch(stop); });
}

void Watchdog::fail(const std::exception& error) {
  // The cause is on its way, if there is one.
  if (dynamic_cast<const PeerLost*>(&error) != nullptr) std::this_thread::sleep_for(kWaitForVerdict);
  const Json failure = failure_of(rank_env_.rank, fmt::format("failed while {}: {}", log::stage(), error.what()),
                                  status_of(error), true);
  if (rank_env_.rank > 0) {
    peers_[0].link.send({{"failure", failure}});
    std::this_thread::sleep_for(kWaitForVerdict);
  }
  conclude(failure);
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
  auto next_beat = std::chrono::steady_clock::now();
  while (!stop.stop_requested() && !(finishing_ && std::ranges::all_of(peers_, &Peer::finished))) {
    Socket::wait_for_any(links, kBeat / 5);
    for (Peer& peer : peers_) hear(peer);
    if (std::chrono::steady_clock::now() < next_beat) continue;
    next_beat = std::chrono::steady_clock::now() + kBeat;
    beat();
  }
}

void Watchdog::hear(Peer& peer) {
  while (const std::optional<Json> message = peer.link.receive()) {
    if (message->contains("failure")) conclude((*message)["failure"]);
    peer.silent_beats = 0;
    peer.stage = message->value("stage", peer.stage);
    peer.finished = peer.finished || message->contains("finished");
  }
  if (peer.link.closed() && !peer.finished) conclude(failure_of(peer.rank, "died while " + peer.stage, 1, false));
}

// Silence is counted in this rank's own beats, so a job that is suspended as a whole can go on.
void Watchdog::beat() {
  for (Peer& peer : peers_) {
    peer.link.send({{"stage", log::stage()}});
    if (peer.finished || ++peer.silent_beats * kBeat <= timeout_) continue;
    conclude(failure_of(
        peer.rank,
        fmt::format("fell silent while {}: no heartbeat for {} s (heartbeat_timeout)", peer.stage, timeout_.count()), 1,
        false));
  }
}

void Watchdog::conclude(const Json& failure) {
  // Never unlocked: whoever comes second waits here for the process to end.
  concluding_.lock();
  // Once on each node.
  const bool first_here_is_gone = failure["alive"] == false && failure["rank"] == rank_env_.rank - 1;
  if (rank_env_.local_rank == 0 || (rank_env_.local_rank == 1 && first_here_is_gone)) {
    log::silence_this_thread(false);
    log::status("");
    log::note("braid: {}", failure["text"].get<std::string>());
  }
  for (const Peer& peer : peers_) peer.link.send({{"failure", failure}});
  const std::scoped_lock lock(last_words_mutex);
  if (last_words) last_words();
  _exit(failure["status"]);
}

LastWords::LastWords(std::function<void()> speak) {
  const std::scoped_lock lock(last_words_mutex);
  last_words = std::move(speak);
}

LastWords::~LastWords() {
  const std::scoped_lock lock(last_words_mutex);
  last_words = nullptr;
}

}  // namespace braid::launch
