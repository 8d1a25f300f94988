#include "data/data_report.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "base/log.h"
#include "base/specs/image_tokens.h"
#include "data/dataset.h"
#include "data/row_stream.h"
#include "data/sample_view.h"

namespace braid::data {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(BadRow, file, line, cause)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DataReport, rows_read, rows_skipped, bad_rows, rows_truncated, rows_without_labels,
                                   prompts_too_long, rows_too_long, chats, plain_prompts, rendered_prompts,
                                   alpaca_prompts, alpaca_inputs, identical_pairs, labels_cut, texts_split, chunks,
                                   chats_split, chats_opened_by_answer, chats_given_system, chats_with_own_system,
                                   stop_ids, unusual_roles, used_columns, unread_columns, reward_columns,
                                   pairs_same_once_cut, desirable_rows, undesirable_rows, images, image_files,
                                   image_stamp)

namespace {

std::string counts_of(const DataReport& report, const Dataset& dataset) {
  int64_t tokens = 0;
  int64_t labels = 0;
  int64_t longest = 0;
  for (int64_t index = 0; index < dataset.size(); ++index) {
    const Sample sample = dataset[index];
    tokens += std::ssize(sample.tokens);
    labels += sample.label_count();
    longest = std::max(longest, std::ssize(sample.tokens));
  }
  const std::string read =
      fmt::format("{} read, {}{} kept", log::counted(report.rows_read, dataset.grouping().size > 1 ? "pair" : "row"),
                  report.rows_skipped > 0 ? fmt::format("{} skipped as bad, ", report.rows_skipped) : "",
                  dataset.groups() - report.chunks + report.texts_split);
  if (report.prompts_too_long > 0 || (labels == 0 && tokens > 0)) {
    return fmt::format("{}, {} dropped as longer than max_length; {}, {} in the longest prompt", read,
                       report.prompts_too_long, log::counted(tokens, "token"), longest);
  }
  std::string text =
      fmt::format("{}, {} truncated, {} dropped with no label; {}, {} trained, {} in the longest row", read,
                  report.rows_truncated, report.rows_without_labels, log::counted(tokens, "token"), labels, longest);
  if (report.rows_too_long > 0)
    text += fmt::format("\ndrop_long_rows left out {} as longer than max_length", report.rows_too_long);
  return text;
}

std::string printable_line(std::string_view heading, const std::set<std::string>& names) {
  return '\n' + printable(fmt::format("{}: {}", heading, fmt::join(names, ", ")));
}

// Lists each source and its files, so that the user sees what a folder or a glob matched.
std::string sources_of(const Dataset& dataset, const Inputs& inputs) {
  constexpr size_t kMostNamed = 8;
  if (inputs.files.size() == 1) return "";
  const std::vector<std::vector<int64_t>> groups = dataset.groups_by_source();
  std::string text;
  for (int source = 0; source < std::ssize(inputs.sources); ++source) {
    std::vector<std::string> names;
    for (size_t file = 0; file < inputs.files.size(); ++file) {
      if (inputs.source_of_file[file] == source) names.push_back(Path(inputs.files[file].name).filename());
    }
    text += fmt::format("\n  {}: {} kept", inputs.sources[source], groups[source].size());
    if (names.size() <= 1) continue;
    text += fmt::format(", from {} files: {}{}", names.size(),
                        fmt::join(std::span(names).first(std::min(names.size(), kMostNamed)), ", "),
                        names.size() > kMostNamed ? ", ..." : "");
  }
  return text;
}

}  // namespace

void DataReport::add(const DataReport& more) {
  for (const auto count : {&DataReport::rows_read,
                           &DataReport::rows_skipped,
                           &DataReport::rows_truncated,
                           &DataReport::rows_without_labels,
                           &DataReport::prompts_too_long,
                           &DataReport::rows_too_long,
                           &DataReport::images,
                           &DataReport::chats,
                           &DataReport::plain_prompts,
                           &DataReport::rendered_prompts,
                           &DataReport::alpaca_prompts,
                           &DataReport::alpaca_inputs,
                           &DataReport::desirable_rows,
                           &DataReport::undesirable_rows,
                           &DataReport::identical_pairs,
                           &DataReport::pairs_same_once_cut,
                           &DataReport::labels_cut,
                           &DataReport::texts_split,
                           &DataReport::chunks,
                           &DataReport::chats_split,
                           &DataReport::chats_opened_by_answer,
                           &DataReport::chats_given_system,
                           &DataReport::chats_with_own_system})
    this->*count += more.*count;
  std::copy_n(more.bad_rows.begin(), std::min(more.bad_rows.size(), kMostListed - bad_rows.size()),
              std::back_inserter(bad_rows));
  image_files.insert(more.image_files.begin(), more.image_files.end());
  stop_ids.insert(more.stop_ids.begin(), more.stop_ids.end());
  used_columns.insert(more.used_columns.begin(), more.used_columns.end());
  if (unread_columns.size() < kMostListed)
    unread_columns.insert(more.unread_columns.begin(), more.unread_columns.end());
  if (reward_columns.size() < kMostListed)
    reward_columns.insert(more.reward_columns.begin(), more.reward_columns.end());
  if (unusual_roles.size() < kMostListed) unusual_roles.insert(more.unusual_roles.begin(), more.unusual_roles.end());
}

std::string DataReport::to_bytes() const {
  return nlohmann::json(*this).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

DataReport DataReport::from_bytes(std::string_view bytes) {
  return nlohmann::json::parse(bytes);
}

std::string DataReport::summary(const Dataset& dataset) const {
  std::string text = counts_of(*this, dataset);
  if (dataset.inputs() != nullptr) {
    text += sources_of(dataset, *dataset.inputs());
    for (const std::string& note : dataset.inputs()->notes) text += "\n" + note;
  }
  if (desirable_rows + undesirable_rows > 0)
    text += fmt::format("\nCompletions: {} desirable, {} undesirable", desirable_rows, undesirable_rows);
  if (images > 0) {
    ImageLoad load;
    for (int64_t index = 0; index < dataset.size(); ++index) load.add(dataset[index].tokens);
    text += fmt::format("\nImages: {}, with {:.0f}% of the tokens", images, 100 * load.share());
  }
  if (labels_cut > 0) text += fmt::format("\nmax_length leaves out {}", describe_labels_cut(dataset));
  if (texts_split > 0) {
    text += fmt::format("\n{} split into {} chunks, each of which counts as a row in a batch",
                        log::counted(texts_split, "long text"), chunks);
  }
  if (chats_split > 0) {
    text += fmt::format("\nSo that each answer follows its generation prompt, {} became {} sequences",
                        log::counted(chats_split, "chat"), dataset.size() - dataset.groups() + chats_split);
  }
  if (chats_opened_by_answer > 0) {
    text +=
        fmt::format("\nAn answer comes before any question in {}; if that is not meant, check the order of messages",
                    log::counted(chats_opened_by_answer, "chat"));
  }
  if (identical_pairs > 0)
    text +=
        fmt::format("\nThe two sides are the same, and teach nothing, in {}", log::counted(identical_pairs, "pair"));
  if (pairs_same_once_cut > 0) {
    text += fmt::format(
        "\nThe two sides are the same once cut to max_length in {}, left out; raise max_length to train on all",
        log::counted(pairs_same_once_cut, "pair"));
  }
  if (!unread_columns.empty()) text += printable_line("Columns that are not read", unread_columns);
  if (!reward_columns.empty()) text += printable_line("Columns that only a reward can read", reward_columns);
  if (!unusual_roles.empty())
    text += fmt::format("\nTurns with these roles are not taken as answers: {}", unusual_roles);
  if (const int64_t as_text = plain_prompts + rendered_prompts; as_text > 0)
    text += fmt::format("\nThe prompt is plain text, with no chat template, in {}", log::counted(as_text, "row"));
  if (chats + rendered_prompts > 0 && plain_prompts + alpaca_prompts > 0)
    text += "\nThe rows are prompted in more than one way, and an export will use the chat template";
  if (chats_with_own_system > 0) {
    text += fmt::format("\nsystem_prompt went to {}; {} kept a system turn of their own",
                        log::counted(chats_given_system, "chat"), chats_with_own_system);
  }
  return rows_skipped > 0 ? text + list_bad_rows(*dataset.inputs()) : text;
}

std::string DataReport::describe_labels_cut(const Dataset& dataset) const {
  if (labels_cut == 0) return "";
  int64_t all = labels_cut;
  for (int64_t index = 0; index < dataset.size(); ++index) all += dataset[index].label_count();
  return fmt::format("{} of the {} tokens to train ({:.1f}%)", labels_cut, all, 100.0 * labels_cut / all);
}

std::string DataReport::list_bad_rows(const Inputs& inputs) const {
  std::string text;
  for (const BadRow& row : bad_rows)
    text += fmt::format("\nSkipped {}: {}", inputs.origin(row.file, row.line), row.cause);
  if (rows_skipped > std::ssize(bad_rows)) text += fmt::format("\nSkipped {} more", rows_skipped - bad_rows.size());
  return text;
}

}  // namespace braid::data
