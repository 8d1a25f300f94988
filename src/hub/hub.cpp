#include "hub/hub.h"

#include <array>
#include <functional>
#include <optional>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "hub/cache.h"
#include "hub/environment.h"
#include "hub/names.h"
#include "hub/remote.h"

namespace braid::hub {
namespace {

constexpr std::array kOptionalFiles{"generation_config.json",
                                    "tokenizer.json",
                                    "tokenizer_config.json",
                                    "special_tokens_map.json",
                                    "added_tokens.json",
                                    "vocab.json",
                                    "merges.txt",
                                    "tokenizer.model",
                                    "chat_template.jinja",
                                    "additional_chat_templates/tool_use.jinja"};

std::set<std::string> shards_in(const Path& index) {
  const Json contents = read_json_object(index);
  const Json* weight_map = find_member(contents, "weight_map");
  if (weight_map == nullptr || !weight_map->is_object() || weight_map->empty()) {
    throw InputError("{}: weight_map must be an object that gives each tensor's file", index);
  }
  std::set<std::string> shards;
  for (const Json& shard : *weight_map) {
    const std::string name = shard.is_string() ? shard.get<std::string>() : "";
    if (!is_inner_path(name) || !name.ends_with(".safetensors")) {
      throw InputError("{}: {} is not a safetensors file inside the model's folder", index, excerpt(shard));
    }
    shards.insert(name);
  }
  return shards;
}

// Asks `obtain` to put each wanted file into `snapshot`, and returns the first needed one that it cannot.
// The config follows the optional files, so that a snapshot which was cut short among them never looks whole.
std::optional<std::string> gather(const Path& snapshot, Files files,
                                  const std::function<bool(const std::string&)>& obtain) {
  for (const char* file : kOptionalFiles) obtain(file);
  const bool is_adapter = obtain("adapter_config.json");
  if (is_adapter) obtain("braid_base.json");
  if (!obtain("config.json") && !is_adapter) return "config.json or adapter_config.json";
  if (files == Files::without_weights) return std::nullopt;
  if (is_adapter) {
    if (obtain("adapter_model.safetensors")) return std::nullopt;
    return "adapter_model.safetensors";
  }
  if (obtain("model.safetensors")) return std::nullopt;
  if (!obtain("model.safetensors.index.json")) return "model.safetensors or model.safetensors.index.json";
  for (const std::string& shard : shards_in(snapshot / "model.safetensors.index.json")) {
    if (!obtain(shard)) return shard;
  }
  return std::nullopt;
}

struct CachedSnapshot {
  Path folder;
  std::optional<std::string> lacks;  // a needed file
  bool settled = true;               // every wanted file is there, or known not to exist
};

CachedSnapshot look_in(const RepositoryCache& cache, const std::string& revision, Files files) {
  const std::optional<std::string> commit = cache.commit_of(revision);
  if (!commit) return {.lacks = "snapshot"};
  CachedSnapshot cached{.folder = cache.snapshot(*commit)};
  cached.lacks = gather(cached.folder, files, [&](const std::string& file) {
    if (cache.has(*commit, file)) return true;
    cached.settled = cached.settled && cache.is_known_absent(*commit, file);
    return false;
  });
  return cached;
}

std::optional<std::string> fetch(Remote& remote, const Listing& listing, const RepositoryCache& cache, Files files) {
  // Named chat templates may have any name, so only the listing tells them.
  for (const std::string& name : listing.files) {
    const bool is_template = Path(name).parent_path() == "additional_chat_templates" && name.ends_with(".jinja");
    if (is_template && !cache.has(listing.commit, name)) remote.fetch(listing.commit, name, cache);
  }
  return gather(cache.snapshot(listing.commit), files, [&](const std::string& name) {
    if (cache.has(listing.commit, name)) return true;
    if (!listing.files.contains(name)) {
      cache.mark_absent(listing.commit, name);
      return false;
    }
    if (files.check_config != nullptr && name.ends_with(".safetensors"))
      (*std::exchange(files.check_config, nullptr))();
    remote.fetch(listing.commit, name, cache);
    return true;
  });
}

[[maybe_unused]] Path updated_snapshot(const Environment& environment, const RepositoryCache& cache,
                                       const CachedSnapshot& cached, const std::string& name,
                                       const std::string& revision, Files files) {
  Remote remote(environment, {name});
  Listing listing;
  try {
    listing = remote.list(revision, /*retry=*/cached.lacks.has_value());
  } catch (const TransferError& error) {
    if (cached.lacks) throw RunError("{} is not a folder, and cannot be downloaded: {}", name, error.what());
    log::warn("using the cached copy of {}, since the hub cannot be reached: {}", name, error.what());
    return cached.folder;
  }
  if (const std::optional<std::string> lacks = fetch(remote, listing, cache, files)) {
    throw InputError("{} has no {} at revision {}. Braid reads transformers models and PEFT adapters in safetensors",
                     name, *lacks, revision);
  }
  // The branch moves last, and never to a snapshot without the weights that its old one has, so it stays usable
  // offline.
  const auto is_whole = [&](const std::string& snapshot) { return !look_in(cache, snapshot, Files::all).lacks; };
  if (is_whole(listing.commit) || !is_whole(revision)) cache.set_commit(revision, listing.commit);
  return cache.snapshot(listing.commit);
}

Path snapshot_folder(const std::string& name, const std::string& revision, Files files) {
  const Environment environment = read_environment();
  const RepositoryCache cache(environment.cache, {name});
  if (const auto warning = slow_cache_warning(environment.cache)) log::warn("{}", *warning);
  const CachedSnapshot cached = look_in(cache, revision, files);
  if (!cached.lacks && cached.settled && is_commit(revision)) return cached.folder;
  if constexpr (kCanDownload) {
    try {
      if (!environment.offline) return updated_snapshot(environment, cache, cached, name, revision, files);
    } catch (const AccessDenied& error) {
      if (cached.lacks) throw;
      log::warn("using the cached copy of {}, since the hub refuses access: {}", name, error.what());
    }
  }
  if (!cached.lacks) return cached.folder;
  throw InputError("{} is not a folder, {}, and {} holds no {} of it at revision {}", name,
                   kCanDownload ? "HF_HUB_OFFLINE forbids a download" : "this build cannot download", environment.cache,
                   *cached.lacks, revision);
}

}  // namespace

Path model_folder(const std::string& name, const std::string& revision, Files files) {
  const std::string wanted = revision.empty() ? "main" : revision;
  if (std::filesystem::is_directory(name)) {
    if (wanted != "main") throw InputError("{} is a folder, so it has no revision '{}'", name, wanted);
    return name;
  }
  if (std::filesystem::exists(name)) throw InputError("{} is a file; give the model's folder", name);
  if (!is_repository_name(name)) throw InputError("{} is not a folder, nor a hub name such as OWNER/MODEL", name);
  if (!is_inner_path(wanted)) throw InputError("'{}' is not the name of a branch, tag or commit", wanted);
  try {
    return snapshot_folder(name, wanted, files);
  } catch (const InputError& error) {
    // Nearly every hub name has an owner, so a bare word is more likely a mistyped folder.
    if (name.find('/') != std::string::npos) throw;
    throw InputError("there is no folder {}. As a hub name: {}", name, error.what());
  }
}

}  // namespace braid::hub
