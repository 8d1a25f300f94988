#include "train/clients/upload.h"

#include <fmt/ranges.h>

#include "base/log.h"
#include "checkpoint/storage/written_files.h"
#include "launch/stop_signal.h"
#include "model/export/export.h"
#include "model/gguf/file/export_names.h"
#include "train/clients/python_client.h"
#include "train/folder_checks.h"

namespace braid::train {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kUploadScript =
#include "upload_script.inc"
    ;
constexpr double kSecondsToCheckHub = 60;
// The script has its own limit on a connection's silence.
constexpr double kSecondsToUpload = 7 * 24 * 3600;

// transformers would load what an earlier model has left under these names, in place of the new one or on top of it.
constexpr std::array kReplacedFiles{
    "config.json",         "model.safetensors",         "model-*.safetensors",  "model.safetensors.index.json",
    "adapter_config.json", "adapter_model.safetensors", "braid_base.json",      "chat_template.jinja",
    "chat_template.json",  "preprocessor_config.json",  "processor_config.json"};

struct UploadedFiles {
  std::vector<std::string> names;
  bool is_gguf = false;
};

// Only known names are chosen, so that no log, sample, checkpoint or file of the user's can be among them.
UploadedFiles files_to_upload(const Path& folder) {
  if (!fs::is_directory(folder)) throw InputError("{} is not a folder", folder);
  const auto has = [&](const Path& name) { return fs::is_regular_file(folder / name); };
  if (has("sweep.json")) throw InputError("{} is a sweep. Name a run in it, such as {}", folder, folder / "best");
  UploadedFiles files{.is_gguf = !has("config.json") && !has("adapter_config.json")};
  if (files.is_gguf) {
    for (const std::string_view name : gguf::kExportedFiles) {
      if (has(name)) files.names.emplace_back(name);
    }
  } else {
    for (const Path& file : model::model_files_in(folder)) files.names.push_back(file.lexically_relative(folder));
  }
  const auto is_weights = [](const Path& name) {
    return name.extension() == ".safetensors" || name.extension() == ".gguf";
  };
  if (std::ranges::none_of(files.names, is_weights)) {
    throw InputError(
        "{} holds no model, adapter or GGUF export. A run has one once it has finished, and braid export makes one "
        "from a checkpoint",
        folder);
  }
  if (!files.is_gguf && has(checkpoint::kWrittenFilesList)) {
    if (const auto damage = damage_to_export(folder))
      throw InputError("the model in {} is damaged: {}", folder, *damage);
  }
  if (has("README.md")) files.names.emplace_back("README.md");
  return files;
}

void warn_of_local_base(const Path& folder) {
  const Json config = try_read_json(folder / "adapter_config.json");
  const Json* base = find_member(config, "base_model_name_or_path");
  if (base == nullptr || !base->is_string() || !Path(base->get<std::string>()).is_absolute()) return;
  log::warn("adapter_config.json names its base by a local path, {}, so others must name the base themselves",
            base->get<std::string>());
}

Json hub_request(const char* call, const HubRepository& repository) {
  return {{"call", call},
          {"needs", {"huggingface_hub"}},
          {"repository", repository.name},
          {"private", repository.is_private}};
}

}  // namespace

HubRepository HubRepository::of(const config::Options& options, const Path& folder) {
  const std::string folder_name = (fs::absolute(folder).lexically_normal() / "").parent_path().filename();
  return {options.hub_model_id.empty() ? folder_name : options.hub_model_id, options.hub_private_repo};
}

void prepare_upload(const HubRepository& repository) try {
  log::enter_stage("opening the repository on the hub");
  PythonClient(kUploadScript)
      .ask(hub_request("open_repository", repository), kSecondsToCheckHub, launch::stop_requested);
} catch (const InputError& error) {
  throw InputError("push_to_hub: {}", error.what());
} catch (const RunError& error) {
  log::warn("push_to_hub: the hub cannot be reached now, and is tried again after training: {}", error.what());
}

std::string upload_model(const Path& folder, const HubRepository& repository) {
  log::enter_stage("uploading");
  const UploadedFiles files = files_to_upload(folder);
  warn_of_local_base(folder);
  Json request = hub_request("upload", repository);
  request["folder"] = fs::canonical(folder);
  request["files"] = files.names;
  request["replaced"] = files.is_gguf ? Json::array() : Json(kReplacedFiles);
  const Json reply = PythonClient(kUploadScript).ask(request, kSecondsToUpload, launch::stop_requested);
  std::string url = reply.at("url");
  log::note("Uploaded {} to {}, which is {}.", fmt::join(files.names, ", "), url,
            reply.at("private") == true ? "private" : "public");
  if (const std::vector<std::string> removed = reply.at("removed"); !removed.empty())
    log::note("The commit removes an earlier model's {}.", fmt::join(removed, ", "));
  return url;
}

bool push_result(const Path& folder, const HubRepository& repository) try {
  upload_model(folder, repository);
  return true;
} catch (const Interrupted&) {
  log::note("Training has finished, and the upload was stopped. The same command tries it again.");
  return false;
} catch (const std::runtime_error& error) {
  throw RunError("training has finished, but the upload has failed: {}\nThe same command tries the upload again",
                 error.what());
}

}  // namespace braid::train
