#include "data/restart_tokens.h"

#include "data/token_cache.h"

namespace braid::data {
namespace {

std::string& own_launch() {
  static std::string launch;
  return launch;
}

std::string note_on(const ReadTokens& tokens) {
  const Inputs& inputs = *tokens.inputs;
  Json files = Json::array();
  for (const DataFile& file : inputs.files)
    files.push_back({{"path", file.path.native()}, {"name", file.name}, {"sheet", file.sheet}});
  return to_line({{"key", tokens.key},
                  {"sources", inputs.sources},
                  {"files", files},
                  {"source_of_file", inputs.source_of_file},
                  {"notes", inputs.notes}});
}

ReadTokens tokens_in_note(const Json& note) {
  const auto inputs = std::make_shared<Inputs>();
  note.at("sources").get_to(inputs->sources);
  for (std::string source : inputs->sources) inputs->slices.push_back(RowSlice::take_from(source));
  note.at("source_of_file").get_to(inputs->source_of_file);
  note.at("notes").get_to(inputs->notes);
  for (const Json& file : note.at("files"))
    inputs->files.push_back(
        {file.at("path").get<std::string>(), file.at("name").get<std::string>(), file.at("sheet").get<std::string>()});
  const auto key = note.at("key").get<std::string>();
  return {inputs, key, tokens_if_cached(key)};
}

}  // namespace

void remember_tokens_for(std::string launch) {
  own_launch() = std::move(launch);
}

ReadTokens tokens_of_launch(const std::string& request, const std::function<ReadTokens(const std::string&)>& read) {
  if (own_launch().empty()) return read("");
  const std::string key = Hash().add(own_launch()).add(request).hex();
  ReadTokens tokens;
  // The note is stored as a token file with no rows, so the cache locks it, verifies it and eventually evicts it.
  const auto note = cached_tokens(key + "-launch", [&](TokenFileWriter& writer) {
    if (!tokens.file) tokens = read(key);
    writer.finish(note_on(tokens));
  });
  if (!tokens.file) tokens = tokens_in_note(Json::parse(note->note()));
  return tokens.file ? tokens : read("");
}

}  // namespace braid::data
