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

constexpr std::chrono::milliseconds kPollInterval{20};

// Logs what is being waited for after 10 seconds, and throws at the timeout.
class RendezvousTimer {
 public:
  explicit RendezvousTimer(std::chrono::seconds timeout) : timeout_(timeout) {}

  void check(const std::string& awaited) {
    const auto waited = std::chrono::steady_clock::now() - start_;
    if (waited > timeout_)
      throw RunError("gave up waiting for {} after {} s (rendezvous_timeout)", awaited, timeout_.count());
    if (waited > std::chrono::seconds(10) && !logged_) {
      logged_ = true;
      log::note("Waiting for {}.", awaited);
    }
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::chrono::seconds timeout_;
  bool logged_ = false;
};

std::string describe_master(const RankEnv& rank_env) {
  return fmt::format("rank 0 at {}:{}", rank_env.master_addr, rank_env.master_port);
}

// Returns the address of the interface that GLOO_SOCKET_IFNAME names, or else of this node's only non-loopback
// interface. Braid never listens on all interfaces.
std::string external_address(const std::string& master_addr) {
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

// Many systems resolve their own host name to loopback, although other nodes reach them by that name.
std::string reachable_master(const std::string& master_addr) {
  const bool is_own_name = !is_loopback(master_addr) && resolves_to_loopback(master_addr);
  return is_own_name ? external_address(master_addr) : master_addr;
}

// Rank 0's side of the rendezvous: accepts connections, and admits the ranks of this job.
class RendezvousServer {
 public:
  explicit RendezvousServer(const RendezvousConfig& terms)
      : terms_(terms),
        listener_(listen_as_master(terms.rank_env, 0)),
        secret_(terms.shared_folder, start_id_, listener_.own_port()) {}

  Json notice() const { return {{"start", start_id_}, {"port", listener_.own_port()}}; }

  void poll_connections() {
    std::vector<const Socket*> watched{&listener_};
    for (const Socket& connection : pending_) watched.push_back(&connection);
    Socket::wait_for_any(watched, kPollInterval);
    while (std::optional<Socket> arrived = listener_.accept()) pending_.push_back(std::move(*arrived));
    // Forgets a rank that disconnects before all have joined, since it may be restarted.
    for (auto& [rank, link] : admitted_) link.receive();
    std::erase_if(admitted_, [](const auto& entry) { return entry.second.closed(); });
    std::vector<Socket> unchecked = std::exchange(pending_, {});
    for (Socket& connection : unchecked) {
      if (const std::optional<Json> hello = connection.receive()) {
        admit(*hello, std::move(connection));
      } else if (!connection.closed()) {
        pending_.push_back(std::move(connection));
      }
    }
  }

  std::vector<int> missing() const {
    std::vector<int> ranks;
    for (int rank = 1; rank < terms_.rank_env.world_size; ++rank) {
      if (!admitted_.contains(rank)) ranks.push_back(rank);
    }
    return ranks;
  }

  std::map<int, Socket>& admitted() { return admitted_; }

 private:
  // A rejection fails only the rejected worker, because it may belong to another job.
  void admit(const Json& hello, Socket link) {
    const auto field = [&](const char* key) { return hello.value(key, Json()); };
    if (field("start") != start_id_ || !field("rank").is_number_integer()) return;
    std::string refusal;
    if (field("job") != terms_.job) {
      refusal = "it belongs to another job, with another output_dir. Give each job its own master_port";
    } else if (!field("secret").is_string() || !secret_.matches(field("secret"))) {
      refusal = fmt::format(
          "the job's secret cannot be read from {}. That folder must be on a file system that all nodes share, and all "
          "ranks must run as one user",
          terms_.shared_folder);
    } else if (field("world_size") != terms_.rank_env.world_size) {
      refusal = fmt::format("its world size is {}, and this worker's is {}", terms_.rank_env.world_size,
                            to_line(field("world_size")));
    } else if (admitted_.contains(field("rank"))) {
      refusal = fmt::format("it already has a rank {}. Do two nodes have one node_rank?", to_line(field("rank")));
    } else {
      admitted_.emplace(field("rank"), std::move(link));
      return;
    }
    log::warn("a worker could not join this job: {}", refusal);
    link.send({{"refusal", refusal}});
  }

  const RendezvousConfig& terms_;
  std::string start_id_ = random_token();
  Socket listener_;
  JobSecret secret_;
  std::vector<Socket> pending_;     // connections that have not sent their hello yet
  std::map<int, Socket> admitted_;  // by rank
};

// Sends this rank's hello and returns rank 0's reply, or null if the notice was stale or rank 0 disconnected.
Json request_to_join(Socket& link, const Json& notice, const RendezvousConfig& terms, RendezvousTimer& timer) {
  link.send({{"start", notice.at("start")},
             {"secret", read_job_secret(terms.shared_folder, notice.at("start"), notice.at("port")).value_or("")},
             {"job", terms.job},
             {"rank", terms.rank_env.rank},
             {"world_size", terms.rank_env.world_size}});
  while (!link.closed()) {
    Socket::wait_for_any({{&link}}, kPollInterval);
    if (std::optional<Json> reply = link.receive()) return *reply;
    timer.check("the other ranks to join " + describe_master(terms.rank_env));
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
    // Behind NAT or a Kubernetes service, the address that other nodes use is not this node's own.
    return Socket::listen(external_address(rank_env.master_addr), port);
  } catch (const std::system_error& error) {
    throw InputError("cannot listen on port {}: {}. Choose another master_port", port, error.code().message());
  }
}

std::string store_address(const RankEnv& rank_env) {
  return rank_env.on_one_node() || rank_env.launcher_serves_store ? rank_env.master_addr
                                                                  : reachable_master(rank_env.master_addr);
}

void wait_for_master(const RendezvousConfig& terms) {
  RendezvousTimer timer(terms.timeout);
  while (!Socket::connect(store_address(terms.rank_env), terms.rank_env.master_port)) {
    timer.check(describe_master(terms.rank_env));
    std::this_thread::sleep_for(5 * kPollInterval);
  }
}

Rendezvous host_rendezvous(const RendezvousConfig& terms, const std::function<void(const std::string&)>& post_notice) {
  Rendezvous rendezvous{.generation = random_token()};
  RendezvousServer server(terms);
  post_notice(to_line(server.notice()));
  RendezvousTimer timer(terms.timeout);
  while (!server.missing().empty()) {
    const std::vector<int> missing = server.missing();
    timer.check(fmt::format("rank{} {}", missing.size() > 1 ? "s" : "", fmt::join(missing, ", ")));
    server.poll_connections();
  }
  // Rank 0's own address is the one at which the other nodes reached it.
  for (auto& [rank, link] : server.admitted()) {
    if (rendezvous.own_address.empty() || is_loopback(rendezvous.own_address))
      rendezvous.own_address = link.own_address();
    rendezvous.links.push_back(std::move(link));
  }
  for (const Socket& link : rendezvous.links)
    link.send({{"welcome", rendezvous.own_address}, {"generation", rendezvous.generation}});
  return rendezvous;
}

Rendezvous join_rendezvous(const RendezvousConfig& terms,
                           const std::function<std::optional<std::string>()>& read_notice) {
  const RankEnv& rank_env = terms.rank_env;
  for (RendezvousTimer timer(terms.timeout);; std::this_thread::sleep_for(kPollInterval)) {
    timer.check(describe_master(rank_env));
    const std::optional<std::string> posted = read_notice();
    if (!posted) continue;
    const Json notice = parse_json(*posted, "the rendezvous store");
    std::optional<Socket> link = Socket::connect(
        rank_env.on_one_node() ? "127.0.0.1" : reachable_master(rank_env.master_addr), notice.at("port"));
    const Json reply = link ? request_to_join(*link, notice, terms, timer) : Json();
    if (reply.contains("refusal"))
      throw InputError("cannot join {}: {}", describe_master(rank_env), reply["refusal"].get<std::string>());
    if (reply.contains("welcome")) {
      // A rank that connected over loopback is on rank 0's node, so it uses rank 0's address.
      Rendezvous rendezvous{
          .generation = reply["generation"],
          .own_address = is_loopback(link->own_address()) ? reply["welcome"].get<std::string>() : link->own_address()};
      rendezvous.links.push_back(std::move(*link));
      return rendezvous;
    }
    // Only a store that the launcher serves can hold a stale notice. A store that rank 0 serves ends with rank 0.
    if (!rank_env.launcher_serves_store) {
      throw InputError("cannot join {}: it has given up, or it is another job that has already started",
                       describe_master(rank_env));
    }
  }
}

}  // namespace braid::launch
