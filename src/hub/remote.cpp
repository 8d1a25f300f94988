#include "hub/remote.h"

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

#include "base/json.h"
#include "base/log.h"
#include "hub/checksum.h"
#include "hub/names.h"

namespace braid::hub {
namespace {

constexpr int kAttempts = 5;
constexpr int kMaxFullDownloads = 2;
constexpr int64_t kMaxWaitSeconds = 600;  // The hub counts requests in windows of 300 seconds.
constexpr size_t kMaxListingBytes = 64 << 20;
constexpr TransferError::Retry kNoRetry{.may_help = false};

// Retries `attempt` with exponential backoff. The failure count restarts whenever `reached` shows new progress, so that
// a large file survives a poor connection.
void with_retries(const std::function<void()>& attempt, const std::function<int64_t()>& reached = [] { return 0; }) {
  int64_t furthest = reached();
  for (int failures = 0;;) {
    try {
      attempt();
      return;
    } catch (const TransferError& error) {
      failures = reached() > furthest ? 0 : failures + 1;
      furthest = std::max(furthest, reached());
      if (!error.retry.may_help || failures == kAttempts) throw;
      const double seconds = error.retry.after ? std::min(*error.retry.after, kMaxWaitSeconds) : 0.25 * (1 << failures);
      log::warn("{}; trying again in {:g} s", error.what(), seconds);
      std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
    }
  }
}

void run_request(const std::function<void()>& attempt, bool retry) {
  if (retry) {
    with_retries(attempt);
  } else {
    attempt();
  }
}

int64_t size_so_far(const Path& partial) {
  return std::filesystem::exists(partial) ? static_cast<int64_t>(std::filesystem::file_size(partial)) : 0;
}

// A captive portal or a broken mirror answers 200 with something else.
Listing parse_listing(const std::string& body, const std::string& url) {
  Listing listing;
  try {
    const Json info = parse_json(body, url);
    listing.commit = info.at("sha").get<std::string>();
    for (const Json& file : info.at("siblings")) listing.files.insert(file.at("rfilename").get<std::string>());
  } catch (const std::exception&) {
    throw TransferError(url, "the reply does not list a commit and its files", kNoRetry);
  }
  if (!is_commit(listing.commit)) throw TransferError(url, excerpt(listing.commit) + " is not a commit id", kNoRetry);
  return listing;
}

void add_files_of_page(const std::string& body, const std::string& url, std::vector<std::string>& paths) {
  try {
    const Json page = parse_json(body, url);
    for (const Json& entry : page.get_ref<const Json::array_t&>()) {
      std::string path = entry.at("path").get<std::string>();
      if (entry.at("type") == "file" && is_inner_path(path)) paths.push_back(std::move(path));
    }
  } catch (const std::exception&) {
    throw TransferError(url, "the reply is not a list of files", kNoRetry);
  }
}

// Returns the query of the link in `<URL?QUERY>; rel="next"`. The rest of that URL is not used, since a mirror may pass
// on a link to another host, which must not get the token.
std::optional<std::string> next_query(const Reply& reply, const std::string& url) {
  const std::string links = reply.header("Link").value_or("");
  const size_t relation = std::min(links.find("rel=\"next\""), links.find("rel=next"));
  if (relation == std::string::npos) return std::nullopt;
  const size_t start = links.find('?', links.rfind('<', relation));
  const size_t end = links.rfind('>', relation);
  if (end == std::string::npos || start >= end)
    throw TransferError(url, excerpt(links) + " does not name the next page", kNoRetry);
  return links.substr(start + 1, end - start - 1);
}

std::string unquote_etag(std::string etag) {
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  return etag;
}

}  // namespace

Remote::Remote(const Environment& environment, Repository repository)
    : environment_(environment), repository_(std::move(repository)), http_(environment) {}

Listing Remote::list(const std::string& revision, bool retry) {
  Listing listing = fetch_summary(revision, retry);
  const RepositoryCache cache(environment_.cache, repository_);
  std::optional<std::vector<std::string>> tree = cache.tree_of(listing.commit);
  if (!tree) {
    tree = walk_tree(listing.commit, retry);
    if (tree) cache.set_tree(listing.commit, *tree);
  }
  if (tree) listing.files = std::set<std::string>(tree->begin(), tree->end());
  return listing;
}

Reply Remote::get(const std::string& url, std::string& body) {
  body.clear();
  const auto on_body = [&](std::string_view bytes) {
    body += bytes;
    if (body.size() > kMaxListingBytes) throw TransferError(url, "the list of files is too long", kNoRetry);
  };
  return http_.send({.url = url, .timeout = environment_.metadata_timeout, .on_body = on_body});
}

Listing Remote::fetch_summary(const std::string& revision, bool retry) {
  const std::string url = api_url("revision", revision);
  std::string body;
  const auto attempt = [&] {
    const Reply reply = get(url, body);
    if (reply.succeeded()) return;
    const std::string code = reply.header("X-Error-Code").value_or("");
    if (code == "RevisionNotFound")
      throw InputError("{} has no branch, tag or commit '{}'", repository_.name, revision);
    // The hub does not distinguish a private repository from a missing one.
    if (code != "GatedRepo" && (reply.status() == 401 || reply.status() == 404)) {
      throw AccessDenied("{}{} {} shows no such {} at revision {} (HTTP {}). Check the name, and if it is private, {}",
                         repository_.name, repository_.is_dataset ? ":" : " is not a folder, and",
                         environment_.endpoint, repository_.kind(), revision, reply.status(), token_advice());
    }
    refuse(reply, repository_.name);
  };
  run_request(attempt, retry);
  return parse_listing(body, url);
}

std::optional<std::vector<std::string>> Remote::walk_tree(const std::string& commit, bool retry) {
  std::vector<std::string> paths;
  std::set<std::string> seen_queries;
  for (std::optional<std::string> query = "recursive=true&expand=false"; query;) {
    const std::string url = api_url("tree", commit) + "?" + *query;
    if (!seen_queries.insert(*query).second)
      throw TransferError(url, "the list of files leads back to this page", kNoRetry);
    std::string body;
    bool is_served = false;
    const auto attempt = [&] {
      const Reply reply = get(url, body);
      is_served = reply.succeeded();
      if (!is_served && seen_queries.size() > 1) refuse(reply, "the whole list of the files of " + repository_.name);
      query = next_query(reply, url);
    };
    run_request(attempt, retry);
    if (!is_served) {
      log::note("{} does not serve the file tree of {}, so its files are taken from the summary", environment_.endpoint,
                repository_.name);
      return std::nullopt;
    }
    add_files_of_page(body, url, paths);
  }
  return paths;
}

void Remote::fetch(const std::string& commit, const std::string& name, const RepositoryCache& into) {
  const RemoteFile file = fetch_metadata(commit, name);
  into.add(commit, name, file.etag, [&](const Path& partial) { download(file, partial); });
}

RemoteFile Remote::fetch_metadata(const std::string& commit, const std::string& name) {
  std::string url = fmt::format("{}/{}/resolve/{}", environment_.endpoint, repository_.page(), commit);
  for (const Path& part : Path(name)) url += "/" + http_.escape(part.native());
  std::optional<std::string> etag;
  std::optional<int64_t> size;
  // The hub gives a large file's etag and size in its redirect. The storage host's own etag is of no use to the cache.
  const auto on_reply = [&](const Reply& reply) {
    if (!etag) etag = reply.header("X-Linked-Etag");
    if (!size) size = reply.number("X-Linked-Size");
    return !etag || !size;
  };
  with_retries([&] {
    const Reply reply = http_.send({.url = url, .timeout = environment_.metadata_timeout, .on_reply = on_reply});
    if (reply.status() >= 400) refuse(reply, fmt::format("{} of {}", name, repository_.name));
    if (!etag) etag = reply.header("ETag");
    if (!size) size = reply.number("Content-Length");
  });
  if (!etag || !size) throw TransferError(url, "the reply lacks the file's etag or size", kNoRetry);
  RemoteFile file{.name = name, .url = url, .etag = unquote_etag(*etag), .size = *size};
  if (!is_etag(file.etag)) throw TransferError(url, excerpt(file.etag) + " is not a usable etag", kNoRetry);
  return file;
}

void Remote::download(const RemoteFile& file, const Path& partial) {
  if (size_so_far(partial) > file.size) std::filesystem::remove(partial);
  for (int downloads = 1;; ++downloads) {
    Progress progress(file.name, file.size, size_so_far(partial));
    with_retries([&] { continue_download(file, partial, progress); }, [&] { return size_so_far(partial); });
    if (!is_checksum(file.etag)) {
      log::warn("{} gives no checksum for {}, so only its size is checked", environment_.endpoint, file.name);
      return;
    }
    if (has_checksum(partial, file.etag)) return;
    std::filesystem::remove(partial);
    const std::string cause = fmt::format("the bytes received do not have the checksum {}", file.etag);
    if (downloads == kMaxFullDownloads) throw TransferError(file.url, cause + ", so they were discarded", kNoRetry);
    log::warn("{}: {}; downloading it again", file.name, cause);
  }
}

void Remote::continue_download(const RemoteFile& file, const Path& partial, Progress& progress) {
  File output(partial, File::Mode::append);
  int64_t done = output.size();
  const auto start_again = [&] {
    std::filesystem::resize_file(partial, 0);
    done = 0;
  };
  const auto on_reply = [&](const Reply& reply) {
    const bool continues = reply.header("Content-Range").value_or("").starts_with(fmt::format("bytes {}-", done));
    if (reply.status() == 200) start_again();
    if (reply.status() == 416 || (reply.status() == 206 && !continues)) {
      start_again();
      throw TransferError(file.url, "the server did not send the range that was asked for", {});
    }
    return true;
  };
  const auto on_body = [&](std::string_view bytes) {
    done += std::ssize(bytes);
    if (done > file.size) {
      start_again();
      throw TransferError(file.url, fmt::format("more than the {} bytes that were announced", file.size), kNoRetry);
    }
    output.write(bytes);
    progress.show(done);
  };
  if (done < file.size) {
    const Reply reply = http_.send({.url = file.url,
                                    .timeout = environment_.download_timeout,
                                    .from_byte = done,
                                    .on_reply = on_reply,
                                    .on_body = on_body});
    if (!reply.succeeded()) refuse(reply, fmt::format("{} of {}", file.name, repository_.name));
  }
  if (done < file.size) throw TransferError(file.url, fmt::format("ended at byte {} of {}", done, file.size), {});
  if (output.is_removed()) throw TransferError(file.url, "another process removed the partial file", {});
  output.sync();
}

std::string Remote::api_url(std::string_view route, const std::string& revision) const {
  return fmt::format("{}/api/{}s/{}/{}/{}", environment_.endpoint, repository_.kind(), repository_.name, route,
                     http_.escape(revision));
}

std::string Remote::token_advice() const {
  if (environment_.withholds_token) return "unset HF_HUB_DISABLE_IMPLICIT_TOKEN, under which no token is sent";
  if (environment_.token.empty()) return "put your token in HF_TOKEN";
  return "check that the token in HF_TOKEN or the token file may read it";
}

void Remote::refuse(const Reply& reply, std::string_view subject) const {
  const std::optional<std::string> message = reply.header("X-Error-Message");
  const std::string cause = fmt::format("HTTP {}{}", reply.status(), message ? ", " + excerpt(*message) : "");
  if (reply.status() != 401 && reply.status() != 403) {
    throw InputError("{} does not serve {} ({})", environment_.endpoint, subject, cause);
  }
  throw AccessDenied("access to {} is denied ({}). If it is gated, accept its terms at {}/{}, and {}", subject, cause,
                     environment_.endpoint, repository_.page(), token_advice());
}

}  // namespace braid::hub
