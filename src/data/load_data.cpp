#include "data/load_data.h"

#include <utility>

#include <fmt/ranges.h>
#include <unistd.h>

#include "base/log.h"
#include "base/ordered_jobs.h"
#include "data/formats/image_columns.h"
#include "data/formats/tokenize_row.h"
#include "data/readers/formats.h"
#include "data/restart_tokens.h"
#include "data/token_cache.h"
#include "text/text_format.h"
#include "vision/image.h"

namespace braid::data {
namespace {

constexpr size_t kJobBytes = 128 << 10;
constexpr size_t kRecordsWithImages = 32;
// Up to this many rows are not cached: tokenizing them takes less time than hashing a large file.
constexpr int64_t kFewRows = 10'000;

// Returns the files' sizes and modification times, which change when any of them is written to.
std::string stamp_of(std::span<const DataFile> files) {
  std::string stamp;
  for (const DataFile& file : files) {
    stamp += fmt::format("{} {};", std::filesystem::file_size(file.path),
                         std::filesystem::last_write_time(file.path).time_since_epoch().count());
  }
  return stamp;
}

// The same for images, which may be missing.
std::string stamp_of_images(const std::set<std::string>& paths) {
  Hash hash;
  for (const std::string& path : paths) {
    std::error_code is_part_of_the_stamp;
    hash.add(fmt::format("{} {};", std::filesystem::file_size(path, is_part_of_the_stamp),
                         std::filesystem::last_write_time(path, is_part_of_the_stamp).time_since_epoch().count()));
  }
  return hash.hex();
}

// Lets the tower find the rows' images. One that came as a data URL stays in the token file until it is needed.
void index_images(const std::shared_ptr<const TokenFile>& file, vision::ImageIndex& index) {
  for (int64_t row = 0; row < file->rows(); ++row) {
    if (file->row(row).images.empty()) continue;
    const Json images = Json::parse(file->images_of(row));
    for (size_t place = 0; place < images.size(); ++place) {
      vision::Image image = vision::Image::from_json(images[place]);
      if (image.path.empty())
        image.source = [file, row, place] {
          return Json::parse(file->images_of(row))[place]["source"].get<std::string>();
        };
      index.keep(std::make_shared<const vision::Image>(std::move(image)));
    }
  }
}

bool can_be_cached(const DataRequest& request, const Inputs& inputs) {
  const auto is_file = [](const DataFile& file) {
    std::error_code reported_by_open;
    return std::filesystem::is_regular_file(file.path, reported_by_open);
  };
  const int64_t most = request.reading.max_samples;
  return (most == 0 || most > kFewRows) && std::ranges::all_of(inputs.files, is_file);
}

// Hashes everything that the tokens depend on, including this executable. The length limit is not part of the key, and
// nor are file paths, unless rows may name images beside them.
std::string cache_key(const DataRequest& request, const Inputs& inputs, const text::TextFormat* text) {
  const auto& [reading, max_length, vocab_size, train_on, kind, system_prompt, drop_long_rows, alpaca_prompt,
               row_shapes, length_limit] = request;
  const auto& [sources, shares, max_samples, columns, for_rewards, has_own_reward, has_feedback, skip_bad_rows,
               text_unit, dataset_config, held_out, for_evaluation] = reading;
  Json key{getuid(),
           stamp_of({{{"/proc/self/exe"}}}),
           text != nullptr ? text->fingerprint : "",
           max_length,
           vocab_size,
           train_on,
           kind,
           system_prompt ? Json(*system_prompt) : Json(),
           drop_long_rows,
           alpaca_prompt,
           row_shapes,
           max_samples,
           max_samples > 0 ? Json(shares) : Json(),
           columns.renamings,
           columns.prompt_template,
           columns.answer_template,
           columns.placeholders,
           for_rewards,
           has_own_reward,
           has_feedback,
           skip_bad_rows,
           text_unit,
           inputs.source_of_file};
  for (const DataFile& data : inputs.files) {
    const File file(data.path, File::Mode::read);
    key.push_back(Hash().add(file, 0, file.size()).hex() + extension_of(data.name) + data.sheet);
  }
  if (takes_images(text)) {
    key.push_back(text->images->processor->fingerprint);
    for (int file = 0; file < std::ssize(inputs.files); ++file)
      key.push_back(Hash().add(inputs.folder_of(file).native()).hex());
  }
  for (const RowSlice& slice : inputs.slices) key.push_back(slice.text());
  return Hash().add(to_line(key)).hex();
}

struct Tokenized {
  TokenBlock block;
  DataReport report;
};

DataReport tokenize_all(const DataRequest& request, const Inputs& inputs, const text::TextFormat* text,
                        TokenFileWriter& writer) {
  DataReport report;
  RowStream stream(request.reading, inputs);
  std::vector<Path> folders(inputs.files.size());
  for (int file = 0; file < std::ssize(folders); ++file) folders[file] = inputs.folder_of(file);
  // A short row may name a large image, and those jobs should still be spread over the cores.
  const size_t most_records = takes_images(text) ? kRecordsWithImages : kJobBytes;
  const auto tokenize = [&](std::span<const FileRecord> records) {
    Tokenized done;
    for (const FileRecord& record : records) {
      stream.try_row(record, done.report, [&](Json row) {
        tokenize_row(
            std::move(row), request, text, done.report,
            [&](StoredRow made) {
              made.file = record.file;
              made.line = record.line;
              done.block.add(made);
            },
            folders[record.file]);
      });
    }
    return done;
  };
  OrderedJobs<Tokenized> jobs([&](Tokenized done) {
    writer.add(std::move(done.block));
    report.add(done.report);
    log::status(fmt::format("tokenizing: {} rows", report.rows_read));
  });

  std::exception_ptr unreadable;
  for (bool more = true; more;) {
    std::vector<FileRecord> records;
    size_t bytes = 0;
    try {
      while (more && bytes < kJobBytes && records.size() < most_records) {
        std::optional<FileRecord> record = stream.next();
        more = record && (record->kind != Record::Kind::fault || request.reading.skip_bad_rows);
        if (!record) break;
        records.push_back(*std::move(record));
        bytes += sizeof(FileRecord) + records.back().text.size();
      }
    } catch (const InputError&) {
      // The error is deferred, so that a bad row earlier in the data is reported first.
      unreadable = std::current_exception();
      more = false;
    }
    jobs.add([&tokenize, own = std::move(records)] { return tokenize(own); }, std::max<size_t>(1, bytes / kJobBytes));
  }
  jobs.finish();
  log::status("");
  if (unreadable) std::rethrow_exception(unreadable);
  stream.finish(report);
  report.image_stamp = stamp_of_images(report.image_files);
  return report;
}

void refuse_if_empty(const LoadedData& data, const DataRequest& request) {
  if (data.dataset.size() > 0) return;
  const auto sources = fmt::to_string(fmt::join(request.reading.sources, ", "));
  if (data.report.prompts_too_long > 0)
    throw InputError("{}: every prompt is longer than max_length, {}", sources, request.max_length);
  if (data.report.pairs_same_once_cut > 0)
    throw InputError("{}: no pair is left, as the two sides are the same once cut to max_length, {}; raise it", sources,
                     request.max_length);
  if (data.report.rows_too_long > 0)
    throw InputError("{}: drop_long_rows leaves no row, as max_length is {}", sources, request.max_length);
  if (data.report.rows_truncated > 0 && data.report.images > 0) {
    throw InputError("{}: every row's images and prompt fill max_length, {}. Raise it, or lower max_pixels", sources,
                     request.max_length);
  }
  const std::string cause =
      data.report.rows_truncated > 0
          ? fmt::format("raise max_length, as {} tokens end before anything that is trained", request.max_length)
          : "a chat needs an assistant turn, and other rows a label after their first token";
  throw InputError("{}: no row has a label to train on: {}\n{}", sources, cause, data.report.summary(data.dataset));
}

void refuse_rows_past_limit(const Dataset& dataset, const DataRequest& request) {
  const LengthLimit& limit = request.length_limit;
  const std::string remedy = fmt::format("To cut longer rows, use --max-length {}", limit.tokens);
  for (int64_t row = 0; request.max_length > limit.tokens && row < dataset.size(); ++row) {
    if (const int64_t length = std::ssize(dataset[row].tokens); length > limit.tokens)
      limit.check(length, dataset.origin(row) + ": the row", remedy);
  }
}

}  // namespace

LoadedData load_data(const DataRequest& request, const text::TextFormat* text) {
  const ReadOptions& reading = request.reading;
  expect(!reading.sources.empty() && request.max_length > 0 && request.vocab_size > 0, "a data request is filled in");
  const auto read = [&](const std::string& fallback_key) {
    const auto inputs = std::make_shared<const Inputs>(reading);
    const bool cached = can_be_cached(request, *inputs);
    const std::string stamp = cached ? stamp_of(inputs->files) : "";
    const std::string key = cached ? cache_key(request, *inputs, text) : fallback_key;
    const auto write = [&](TokenFileWriter& writer) {
      const DataReport report = tokenize_all(request, *inputs, text, writer);
      writer.finish(report.to_bytes());
      if (cached && stamp != stamp_of(inputs->files))
        throw InputError("{}: changed while it was being read", fmt::join(inputs->sources, ", "));
    };
    ReadTokens tokens{inputs, key, cached_tokens(key, write)};
    // Which images the rows name is known only once they have been read. If one has changed, they are read again.
    const DataReport report = DataReport::from_bytes(tokens.file->note());
    const std::string image_stamp = stamp_of_images(report.image_files);
    if (!cached || image_stamp == report.image_stamp) return tokens;
    return ReadTokens{inputs, key + image_stamp, cached_tokens(key + image_stamp, write)};
  };
  const std::string request_key =
      to_line(Json::array({cache_key(request, Inputs(), text), reading.sources, reading.for_evaluation}));
  const ReadTokens tokens = tokens_of_launch(request_key, read);
  const auto& inputs = tokens.inputs;
  const auto& file = tokens.file;
  LoadedData data{Dataset({request.group_size()}, inputs, file), DataReport::from_bytes(file->note())};
  refuse_if_empty(data, request);
  refuse_rows_past_limit(data.dataset, request);
  if (data.report.images > 0) index_images(file, *text->images->index);
  return data;
}

LoadedData retokenize(const Dataset& kept, const DataRequest& request, const text::TextFormat* text) {
  LoadedData data{Dataset({request.group_size()}, kept.inputs())};
  for (int64_t group = 0; group < kept.groups(); ++group) {
    const int64_t index = kept.rows_of({&group, 1}).front();
    const StoredRow row = kept.row(index);
    ++data.report.rows_read;
    try {
      tokenize_row(
          kept.fields(index), request, text, data.report,
          [&](StoredRow made) {
            made.file = row.file;
            made.line = row.line;
            data.dataset.add(made);
          },
          kept.inputs()->folder_of(row.file));
    } catch (const InputError& error) {
      throw InputError("{}: {}", kept.origin(index), error.what());
    }
  }
  const ReadOptions& reading = request.reading;
  Columns(reading.columns, reading.for_rewards, reading.has_feedback).drop_combined(data.report.unread_columns);
  refuse_if_empty(data, request);
  refuse_rows_past_limit(data.dataset, request);
  return data;
}

void refuse_unused_options(const DataRequest& request, const DataReport& report) {
  refuse_unused_columns(request.reading, report);
  if (request.system_prompt && report.chats_given_system + report.chats_with_own_system == 0)
    throw InputError("system_prompt has no effect, since no row is a chat");
}

}  // namespace braid::data
