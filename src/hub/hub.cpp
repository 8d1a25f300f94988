#include "hub/hub.h"

#include <array>
#include <functional>
#include <optional>
#include <set>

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

// Asks `obtain` to put each wanted file into `snapshot`, and returns the first required file that it cannot get. The
// config comes after the optional files, so that a download interrupted among them never looks complete.
std::optional<std::string> obtain_model_files(const Path& snapshot, Files files,
                                              const std::function<bool(const std::string&)>& obtain) {
  for (const char* file : kOptionalFiles) obtain(file);
  const bool is_adapter = obtain("adapter_config.json");
  if (is_adapter) obtain("braid_base.json");
  if (!obtain("config.json") && !is_adapter) return "config.json or adapter_config.json";
  if (try_read_json(snapshot / "config.json").contains("vision_config")) {
    for (const char* file :
         {"preprocessor_config.json", "video_preprocessor_config.json", "processor_config.json", "chat_template.json"})
      obtain(file);
  }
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
  std::optional<std::string> missing;  // the first required file that is missing
  bool fully_known = true;             // every wanted file is there, or known not to exist
};

CachedSnapshot find_in_cache(const RepositoryCache& cache, const std::string& revision, Files files) {
  const std::optional<std::string> commit = cache.commit_of(revision);
  if (!commit) return {.missing = "snapshot"};
  CachedSnapshot cached{.folder = cache.snapshot(*commit)};
  cached.missing = obtain_model_files(cached.folder, files, [&](const std::string& file) {
    if (cache.has(*commit, file)) return true;
    cached.fully_known = cached.fully_known && cache.is_known_absent(*commit, file);
    return false;
  });
  return cached;
}

std::optional<std::string> fetch(Remote& remote, const Listing& listing, const RepositoryCache& cache, Files files) {
  // Additional chat templates may have any name, so they can only be found from the listing.
  for (const std::string& name : listing.files) {
    const bool is_template = Path(name).parent_path() == "additional_chat_templates" && name.ends_with(".jinja");
    if (is_template && !cache.has(listing.commit, name)) remote.fetch(listing.commit, name, cache);
  }
  return obtain_model_files(cache.snapshot(listing.commit), files, [&](const std::string& name) {
    if (cache.has(listing.commit, name)) return true;
    if (!listing.files.contains(name)) {
      cache.mark_absent(listing.commit, name);
      return false;
    }
    if (files.check_config != nullptr && name.ends_with(".safetensors")) {
      const std::function<void()>& check_config = *files.check_config;
      files.check_config = nullptr;  // The check runs once, before the first weights file.
      check_config();
    }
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
    listing = remote.list(revision, /*retry=*/cached.missing.has_value());
  } catch (const TransferError& error) {
    if (cached.missing) throw RunError("{} is not a folder, and cannot be downloaded: {}", name, error.what());
    log::warn("using the cached copy of {}, since the hub cannot be reached: {}", name, error.what());
    return cached.folder;
  }
  if (const std::optional<std::string> missing = fetch(remote, listing, cache, files)) {
    throw InputError("{} has no {} at revision {}. Braid reads transformers models and PEFT adapters in safetensors",
                     name, *missing, revision);
  }
  // The branch's ref is updated last, and never from a snapshot with weights to one without, so that it stays usable
  // offline.
  const auto has_all_files = [&](const std::string& snapshot) {
    return !find_in_cache(cache, snapshot, Files::all).missing;
  };
  if (has_all_files(listing.commit) || !has_all_files(revision)) cache.set_commit(revision, listing.commit);
  return cache.snapshot(listing.commit);
}

Path snapshot_folder(const std::string& name, const std::string& revision, Files files) {
  const Environment environment = read_environment();
  const RepositoryCache cache(environment.cache, {name});
  if (const auto warning = slow_cache_warning(environment.cache)) log::warn("{}", *warning);
  const CachedSnapshot cached = find_in_cache(cache, revision, files);
  if (!cached.missing && cached.fully_known && is_commit(revision)) return cached.folder;
  if constexpr (kCanDownload) {
    try {
      if (!environment.offline) return updated_snapshot(environment, cache, cached, name, revision, files);
    } catch (const AccessDenied& error) {
      if (cached.missing) throw;
      log::warn("using the cached copy of {}, since the hub refuses access: {}", name, error.what());
    }
  }
  if (!cached.missing) return cached.folder;
  throw InputError("{} is not a folder, {}, and {} holds no {} of it at revision {}", name,
                   kCanDownload ? "HF_HUB_OFFLINE forbids a download" : "this build cannot download", environment.cache,
                   *cached.missing, revision);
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
