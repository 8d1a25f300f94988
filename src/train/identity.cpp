#include "train/identity.h"

#include <fmt/ranges.h>

#include "backend/comm/messages.h"
#include "base/hash.h"
#include "base/log.h"
#include "checkpoint/safetensors/weight_hash.h"
#include "config/settings.h"
#include "config/shareable.h"
#include "model/hf/tower_tensors.h"

namespace braid::train {
namespace {

// Makes paths absolute, so that the same command from another working directory is the same run.
config::Options with_absolute_paths(config::Options options) {
  const auto resolve = [](std::string& name) {
    // A Hub name, a glob or a pipe has no canonical path, and is left as it is.
    std::error_code no_canonical_path;
    const Path path = std::filesystem::canonical(name, no_canonical_path);
    if (!no_canonical_path) name = path;
  };
  for (std::string* name : {&options.model, &options.base_model, &options.teacher_model, &options.chat_template})
    resolve(*name);
  std::ranges::for_each(options.data, resolve);
  std::ranges::for_each(options.eval_data, resolve);
  return options;
}

std::string sampled_fingerprint(const model::Pretrained& pretrained) {
  Hash hash;
  hash.add(to_line(pretrained.config_json));
  for (const auto& [name, tensor] : pretrained.stored) {
    const checkpoint::StoredPiece& piece = tensor.pieces[0];
    hash.add(name).add(*piece.file, piece.byte_offset, std::min<int64_t>(4096, piece.bytes));
  }
  return hash.hex();
}

Json hash_text_files(const model::ModelSource& source) {
  Json hashes = Json::object();
  const Path folder = source.tokenizer_folder();
  for (const Path& path :
       {folder / "tokenizer.json", folder / "tokenizer_config.json",
        source.text.chat_template.empty() ? folder / "chat_template.jinja" : source.text.chat_template}) {
    if (!std::filesystem::is_regular_file(path)) continue;
    const File file(path, File::Mode::read);
    hashes[path.filename()] = Hash().add(file, 0, file.size()).hex();
  }
  return hashes;
}

// Returns the keys whose values differ between two JSON objects. The order of nested keys is ignored.
std::vector<std::string> changed_keys(const Json& before, const Json& now) {
  if (!before.is_object()) return {};
  std::set<std::string> keys;
  for (const Json* object : {&before, &now}) {
    for (const auto& [key, value] : object->items()) {
      if (nlohmann::json(before.value(key, Json())) != nlohmann::json(now.value(key, Json()))) keys.insert(key);
    }
  }
  return {keys.begin(), keys.end()};
}

struct Comparison {
  std::vector<std::string> differences;
  std::vector<std::string> upgrades;
};

bool was_given(const Identity& run, std::string_view option) {
  return std::ranges::any_of(run.given_options, [&](const Json& name) { return name.get<std::string>() == option; });
}

// Whether the option's new value comes from a newer release, rather than from a change by the user.
bool is_upgrade(const config::OptionArea& area, std::string_view option, const Identity& now, const Identity& earlier) {
  const bool is_defaulted = !was_given(now, option) && !was_given(earlier, option);
  const bool is_new = !earlier.options.contains(option);
  if (is_new && is_defaulted) return true;
  if (earlier.data_version >= now.data_version) return false;
  // Rows that the earlier release accepted may be rejected now, and the error suggests these two options as the fix.
  if (option == "columns" || option == "skip_bad_rows") return true;
  if (area.name == "Data") return is_new || is_defaulted;
  return option == "global_batch_size" && is_defaulted && now.options.value("packing", false);
}

Comparison compare_options(const Identity& now, const Identity& earlier, bool same_contents) {
  // These options name files, which may have moved or have other paths on the node that now has rank 0.
  const std::set<std::string_view> path_options{"model",          "base_model", "teacher_model",
                                                "model_revision", "data",       "chat_template"};
  Comparison found;
  for (const config::OptionArea& area : config::option_table()) {
    for (const config::Option& option : area.options) {
      // These two matter only through global_batch_size.
      const bool alias = option.name == "per_device_train_batch_size" || option.name == "gradient_accumulation_steps";
      if (!area.decides_result || alias || option.name == "output_dir" || option.name == "recipe" ||
          !now.options.contains(option.name))
        continue;
      if (same_contents && path_options.contains(option.name)) continue;
      // An option that an earlier release lacked was at its default.
      const Json before = earlier.options.value(option.name, config::option_value(config::Options{}, option));
      const Json& value = now.options[option.name];
      if (nlohmann::json(before) == nlohmann::json(value)) continue;
      const std::string line = fmt::format("{} was {} and is now {}", option.name, to_line(before), to_line(value));
      if (is_upgrade(area, option.name, now, earlier)) {
        if (earlier.options.contains(option.name)) found.upgrades.push_back(line);
      } else {
        found.differences.push_back(line);
      }
    }
  }
  return found;
}

// Whether two lists name the same data files. The files may have moved, but must keep their names and sizes.
bool names_same_sources(const Json& before, const Json& now) {
  return std::ranges::equal(before, now, [](const Json& one, const Json& other) {
    const Path old_path = one.get<std::string>();
    const Path new_path = other.get<std::string>();
    std::error_code no_old_file;
    std::error_code no_new_file;
    const bool same_size =
        std::filesystem::file_size(old_path, no_old_file) == std::filesystem::file_size(new_path, no_new_file);
    return old_path.filename() == new_path.filename() && (same_size || no_old_file || no_new_file);
  });
}

// Whether a newer release could explain why the training rows differ. The record has a hash of the tokens but not of
// the raw files, so this rules out only what the user has certainly changed.
bool may_be_read_differently(const Identity& now, const Identity& earlier) {
  if (earlier.data_version >= now.data_version) return false;
  if (!names_same_sources(earlier.options.at("data"), now.options.at("data"))) return false;
  for (const std::string& file : changed_keys(earlier.text_files, now.text_files)) {
    if (earlier.text_files.contains(file)) return false;
  }
  // Without a tokenizer the rows are token ids, which only other files or another max_length can change.
  const bool other_files = earlier.data_files.is_object() && earlier.data_files.size() != now.data_files.size();
  return !now.text_files.empty() || other_files || now.options.at("max_length") != earlier.options.at("max_length");
}

std::string how_rows_are_read_now(const Identity& now, const Identity& earlier) {
  const auto rows_of = [](const Identity& run) {
    int64_t rows = 0;
    for (const Json& file : run.data_files) rows += file.value("rows", 0L);
    return rows;
  };
  if (earlier.data_files.is_null() || rows_of(earlier) == rows_of(now)) return "the rows have other tokens or labels";
  return fmt::format("the data gave {} from {}, and now gives {} from {}", log::counted(rows_of(earlier), "row"),
                     log::counted(std::ssize(earlier.data_files), "file"), log::counted(rows_of(now), "row"),
                     log::counted(std::ssize(now.data_files), "file"));
}

std::string why_rows_differ(const Identity& now, const Identity& earlier) {
  std::vector<std::string> causes;
  for (const std::string& file : changed_keys(earlier.text_files, now.text_files)) causes.push_back(file + " differs");
  if (!causes.empty()) return fmt::format("{}", fmt::join(causes, ", "));
  for (const std::string& file : changed_keys(earlier.data_files, now.data_files)) {
    const auto rows_in = [&](const Identity& run) {
      return run.data_files.value(file, Json::object()).value("rows", 0L);
    };
    causes.push_back(rows_in(earlier) == rows_in(now)
                         ? fmt::format("those of {} differ, or are in another order", file)
                         : fmt::format("{} gave {} and now gives {}", file, rows_in(earlier), rows_in(now)));
  }
  return causes.empty() ? "val_split differs, or the data, the tokenizer or the template does"
                        : fmt::format("{}", fmt::join(causes, "; "));
}

}  // namespace

bool Identity::is_in(const Json& record) {
  return record.contains("options") && record.contains("model_fingerprint") && record.contains("data_fingerprint");
}

Identity Identity::from_json(const Json& record) {
  const auto if_recorded = [&](const char* key) { return record.value(key, Json()); };
  Identity identity{.options = config::without_secrets(record.at("options")),
                    .model = record.at("model_fingerprint"),
                    .data = record.at("data_fingerprint"),
                    .config = if_recorded("config"),
                    .weight_files = if_recorded("weight_files"),
                    .text_files = if_recorded("text_files"),
                    .data_files = if_recorded("data_files"),
                    .data_version = record.value("data_version", 0),
                    .given_options = if_recorded("given_options"),
                    .teacher = if_recorded("teacher"),
                    .commits = if_recorded("commits")};
  if (identity.given_options.is_null() && record.contains("sources")) {
    for (const auto& [name, source] : record["sources"].items()) identity.given_options.push_back(name);
  }
  return identity;
}

Json Identity::to_json() const {
  return {{"options", options},
          {"model_fingerprint", model},
          {"data_fingerprint", data},
          {"config", config},
          {"weight_files", weight_files},
          {"text_files", text_files},
          {"data_files", data_files},
          {"data_version", data_version},
          {"given_options", given_options},
          {"teacher", teacher},
          {"commits", commits}};
}

Identity Identity::with_length_of(const Identity& other) const {
  Identity changed = *this;
  for (const char* name : {"num_train_epochs", "max_steps"}) changed.options[name] = other.options.at(name);
  return changed;
}

Identity Identity::with_recipe_of(const Identity& other) const {
  Identity changed = *this;
  changed.data = other.data;
  for (const config::OptionArea& area : config::option_table()) {
    for (const config::Option& option : area.options) {
      const bool may_change = area.name == "Data" || area.name == "Optimisation" || option.name == "seed";
      if (may_change && option.name != "add_tokens") changed.options.erase(option.name);
    }
  }
  return changed;
}

bool Identity::has_batches_of(const Identity& other) const {
  return data == other.data &&
         std::ranges::all_of(std::array{"global_batch_size", "shuffle", "seed"},
                             [&](const char* name) { return options.at(name) == other.options.at(name); });
}

std::vector<std::string> Identity::upgrades_from(const Identity& earlier) const {
  if (data == earlier.data && options.at("global_batch_size") == earlier.options.at("global_batch_size")) return {};
  std::vector<std::string> upgrades = compare_options(*this, earlier, /*same_contents=*/true).upgrades;
  if (data != earlier.data) upgrades.insert(upgrades.begin(), how_rows_are_read_now(*this, earlier));
  return upgrades;
}

std::vector<std::string> Identity::differences_from(const Identity& earlier) const {
  std::vector<std::string> differences;
  for (const std::string& key : changed_keys(earlier.config, config)) {
    differences.push_back(fmt::format("the model's config has changed: {} was {} and is now {}", key,
                                      excerpt(earlier.config.value(key, Json())), excerpt(config.value(key, Json()))));
  }
  if (const auto files = changed_keys(earlier.weight_files, weight_files); !files.empty())
    differences.push_back(fmt::format("the model's weights have changed, in {}", fmt::join(files, ", ")));
  if (differences.empty() && model != earlier.model)
    differences.emplace_back("the model's config or weights have changed");
  if (nlohmann::json(teacher) != nlohmann::json(earlier.teacher))
    differences.emplace_back("the teacher's config or weights have changed");
  if (data != earlier.data && !may_be_read_differently(*this, earlier))
    differences.push_back("the training rows have changed: " + why_rows_differ(*this, earlier));
  // Changed options explain any other difference, so they are reported alone.
  std::vector<std::string> option_changes = compare_options(*this, earlier, differences.empty()).differences;
  return option_changes.empty() ? differences : option_changes;
}

Identity identify(const config::Options& resolved, const model::Pretrained& pretrained, const data::Dataset& train_rows,
                  Json data_files, comm::Comm& everyone) {
  return {.options = config::without_secrets(config::options_to_json(with_absolute_paths(resolved), config::kTrain)),
          .model = sampled_fingerprint(pretrained),
          .data = train_rows.fingerprint(),
          .config = pretrained.config_json,
          .weight_files = checkpoint::hash_weight_files(model::tensors_outside_tower(pretrained), everyone),
          .text_files = hash_text_files(pretrained.source),
          .data_files = std::move(data_files)};
}

Json identify_teacher(const model::Pretrained& teacher, comm::Comm& everyone) {
  return {{"fingerprint", sampled_fingerprint(teacher)},
          {"weight_files", checkpoint::hash_weight_files(teacher.stored, everyone)}};
}

Json describe_files(const data::Dataset& rows) {
  std::map<std::string, std::pair<int64_t, Hash>> files;
  for (int64_t index = 0; index < rows.size(); ++index) {
    const data::StoredRow row = rows.row(index);
    auto& [count, hash] = files[rows.inputs()->files[row.file].name];
    ++count;
    hash.add_numbers(row.sample.tokens).add_numbers(row.sample.labels);
    if (!row.feedback.is_desirable) hash.add("undesirable");
  }
  Json described = Json::object();
  for (const auto& [file, seen] : files)
    described[file.starts_with(data::kHubPrefix) ? file : std::filesystem::absolute(file).lexically_normal().native()] =
        {{"rows", seen.first}, {"hash", seen.second.hex()}};
  return described;
}

}  // namespace braid::train
