#include "launch/rendezvous.h"

#include <map>
#include <system_error>
#include <thread>

#include <fmt/ranges.h>

#include "base/environment.h"
#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "launch/job_secret.h"

namespace braid::launch {
namespace {

constexpr std::chrono::milliseconds kPause{20};

// Says what it waits for after a while, and gives up at the time-out.
class Patience {
 public:
  explicit Patience(std::chrono::seconds timeout) : timeout_(timeout) {}

  void check(const std::string& awaited) {
    const auto waited = std::chrono::steady_clock::now() - start_;
    if (waited > timeout_)
      throw RunError("gave up waiting for {} after {} s (rendezvous_timeout)", awaited, timeout_.count());
    if (waited > std::chrono::seconds(10) && !std::exchange(said_, true)) log::note("Waiting for {}.", awaited);
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::chrono::seconds timeout_;
  bool said_ = false;
};

std::string master_of(const RankEnv& rank_env) {
  return fmt::format("rank 0 at {}:{}", rank_env.master_addr, rank_env.master_port);
}

// The address of the interface that GLOO_SOCKET_IFNAME names, or else of this node's only one. Braid never listens on
// all.
std::string outward_address(const std::string& master_addr) {
  const std::string named = variable("GLOO_SOCKET_IFNAME");
  std::map<std::string, std::string> addresses = interface_addresses();
  std::erase_if(addresses, [&](const auto& entry) {
    return named.empty() ? is_loopback(entry.second) : entry.first != named.substr(0, named.find(','));
  });
  if (addresses.size() == 1) return addresses.begin()->second;
  std::vector<std::string> all;
  for (const auto& [name, address] : interface_addresses()) all.push_back(fmt::format("{} ({})", name, address));
  throw InputError(
      "master_addr {} does not say which of this node's interfaces the other nodes reach. Give that interface's "
      "address "
      "as master_addr, or its name in GLOO_SOCKET_IFNAME. This node has: {}",
      master_addr, fmt::join(all, ", "));
}

// Many systems map their own name to loopback, though other nodes reach them by it.
std::string reachable_master(const std::string& master_addr) {
  const bool is_own_name = !is_loopback(master_addr) && resolves_to_loopback(master_addr);
  return is_own_name ? outward_address(master_addr) : master_addr;
}

class Door {
 public:
  explicit Door(const RendezvousTerms& terms)
      : terms_(terms),
        listener_(listen_as_master(terms.rank_env, 0)),
        secret_(terms.shared_folder, start_, listener_.own_port()) {}

  Json notice() const { return {{"start", start_}, {"port", listener_.own_port()}}; }

  void let_in_arrivals() {
    std::vector<const Socket*> watched{&listener_};
    for (const Socket& stranger : strangers_) watched.push_back(&stranger);
    Socket::wait_for_any(watched, kPause);
    while (std::optional<Socket> arrived = listener_.accept()) strangers_.push_back(std::move(*arrived));
    // A rank that leaves before all have come may be started again.
    for (auto& [rank, link] : seated_) link.receive();
    std::erase_if(seated_, [](const auto& entry) { return entry.second.closed(); });
    for (Socket& stranger : std::exchange(strangers_, {})) {
      if (const std::optional<Json> hello = stranger.receive()) {
        admit(*hello, std::move(stranger));
      } else if (!stranger.closed()) {
        strangers_.push_back(std::move(stranger));
      }
    }
  }

  std::vector<int> missing() const {
    std::vector<int> ranks;
    for (int rank = 1; rank < terms_.rank_env.world_size; ++rank) {
      if (!seated_.contains(rank)) ranks.push_back(rank);
    }
    return ranks;
  }

  std::map<int, Socket>& seated() { return seated_; }

 private:
  // A refusal harms only the one refused: it may belong to another job.
  void admit(const Json& hello, Socket link) {
    const auto field = [&](const char* key) { return hello.value(key, Json()); };
    if (field("start") != start_ || !field("rank").is_number_integer()) return;
    std::string refusal;
    if (field("job") != terms_.job) {
      refusal = "it belongs to another job, with another output_dir. Give each job its own master_port";
    } else if (!field("secret").is_string() || !secret_.is(field("secret"))) {
      refusal = fmt::format(
          "the job's secret cannot be read from {}. That folder must be on a file system that all nodes share, and all "
          "ranks must run as one user",
          terms_.shared_folder);
    } else if (field("world_size") != terms_.rank_env.world_size) {
      refusal =
          fmt::format("its world has {} ranks, and not {}", terms_.rank_env.world_size, to_line(field("world_size")));
    } else if (seated_.contains(field("rank"))) {
      refusal = fmt::format("it already has a rank {}. Do two nodes have one node_rank?", to_line(field("rank")));
    } else {
      seated_.emplace(field("rank"), std::move(link));
      return;
    }
    log::warn("a worker could not join this job: {}", refusal);
    link.send({{"refusal", refusal}});
  }

  const RendezvousTerms& terms_;
  std::string start_ = random_token();
  Socket listener_;
  JobSecret secret_;
  std::vector<Socket> strangers_;
  std::map<int, Socket> seated_;
};

// Null if the notice was stale, or rank 0 left.
Json knock(Socket& link, const Json& notice, const RendezvousTerms& terms, Patience& patience) {
  link.send({{"start", notice.at("start")},
             {"secret", read_job_secret(terms.shared_folder, notice.at("start"), notice.at("port")).value_or("")},
             {"job", terms.job},
             {"rank", terms.rank_env.rank},
             {"world_size", terms.rank_env.world_size}});
  while (!link.closed()) {
    Socket::wait_for_any({{&link}}, kPause);
    if (std::optional<Json> answer = link.receive()) return *answer;
    patience.check("the other ranks to join " + master_of(terms.rank_env));
  }
  return nullptr;
}

}  // namespace

Socket listen_as_master(const RankEnv& rank_env, int port) {
  try {
    const std::string address = rank_env.on_one_node() ? "127.0.0.1" : reachable_master(rank_env.master_addr);
    try {
      return Socket::listen(address, port);
    } catch (const std::system_error& error) {
      if (error.code() != std::errc::address_not_available) throw;
    }
    // Behind NAT or a Kubernetes service, the address that others use is not the node's own.
    return Socket::listen(outward_address(rank_env.master_addr), port);
  } catch (const std::system_error& error) {
    throw InputError("cannot listen on port {}: {}. Choose another master_port", port, error.code().message());
  }
}

std::string store_address(const RankEnv& rank_env) {
  return rank_env.on_one_node() || rank_env.launcher_serves_store ? rank_env.master_addr
                                                                  : reachable_master(rank_env.master_addr);
}

void wait_for_master(const RendezvousTerms& terms) {
  Patience patience(terms.timeout);
  while (!Socket::connect(store_address(terms.rank_env), terms.rank_env.master_port)) {
    patience.check(master_of(terms.rank_env));
    std::this_thread::sleep_for(5 * kPause);
  }
}

Rendezvous host_rendezvous(const RendezvousTerms& terms, const std::function<void(const std::string&)>& post_notice) {
  Rendezvous meeting{random_token()};
  Door door(terms);
  post_notice(to_line(door.notice()));
  for (Patience patience(terms.timeout); !door.missing().empty(); door.let_in_arrivals()) {
    const std::vector<int> missing = door.missing();
    patience.check(fmt::format("rank{} {}", missing.size() > 1 ? "s" : "", fmt::join(missing, ", ")));
  }
  // The address by which the other nodes reached this one.
  for (auto& [rank, link] : door.seated()) {
    if (meeting.own_address.empty() || is_loopback(meeting.own_address)) meeting.own_address = link.own_address();
    meeting.links.push_back(std::move(link));
  }
  for (const Socket& link : meeting.links)
    link.send({{"welcome", meeting.own_address}, {"generation", meeting.generation}});
  return meeting;
}

Rendezvous join_rendezvous(const RendezvousTerms& terms,
                           const std::function<std::optional<std::string>()>& read_notice) {
  const RankEnv& rank_env = terms.rank_env;
  for (Patience patience(terms.timeout);; std::this_thread::sleep_for(kPause)) {
    patience.check(master_of(rank_env));
    const std::optional<std::string> posted = read_notice();
    if (!posted) continue;
    const Json notice = parse_json(*posted, "the rendezvous store");
    std::optional<Socket> link = Socket::connect(
        rank_env.on_one_node() ? "127.0.0.1" : reachable_master(rank_env.master_addr), notice.at("port"));
    const Json answer = link ? knock(*link, notice, terms, patience) : Json();
    if (answer.contains("refusal"))
      throw InputError("cannot join {}: {}", master_of(rank_env), answer["refusal"].get<std::string>());
    if (answer.contains("welcome")) {
      // A rank that came over loopback is on rank 0's node, and has its address.
      Rendezvous meeting{answer["generation"],
                         is_loopback(link->own_address()) ? answer["welcome"].get<std::string>() : link->own_address()};
      meeting.links.push_back(std::move(*link));
      return meeting;
    }
    // Only a launcher's store can hold a stale notice. Rank 0's own dies with it.
    if (!rank_env.launcher_serves_store) {
      throw InputError("cannot join {}: it has given up, or it is another job that has already started",
                       master_of(rank_env));
    }
  }
}

}  // namespace braid::launch
