#include "train/report/tensorboard.h"

#include <bit>
#include <chrono>

#include "checkpoint/storage/checkpoint_folders.h"
#include "train/report/logs.h"

namespace braid::train {
namespace {

constexpr std::string_view kEventsPrefix = "events.out.tfevents.";
constexpr std::string_view kEventsSuffix = ".braid";

// The few parts of protobuf's wire format, and of TensorFlow's event.proto, that a scalar needs.
enum Wire { kVarint = 0, kEightBytes = 1, kSized = 2, kFourBytes = 5 };
enum EventField { kWallTime = 1, kStep = 2, kFileVersion = 3, kSummary = 5 };
enum SummaryField { kValue = 1, kTag = 1, kSimpleValue = 2 };

std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes.push_back(static_cast<char>(value | 0x80));
  return bytes + static_cast<char>(value);
}

template <typename Number>
std::string bytes_of(Number value) {
  static_assert(std::endian::native == std::endian::little);
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string field(int number, Wire wire, const std::string& bytes) {
  return varint(number << 3 | wire) + (wire == kSized ? varint(bytes.size()) : "") + bytes;
}

// TFRecord's masked CRC-32C.
std::string checksum(std::string_view bytes) {
  uint32_t crc = ~0U;
  for (const unsigned char byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ ((crc & 1) != 0 ? 0x82f63b78 : 0);
  }
  return bytes_of(std::rotr(~crc, 15) + 0xa282ead8);
}

double seconds_now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

std::string record(double time, const std::string& fields) {
  const std::string event = field(kWallTime, kEightBytes, bytes_of(time)) + fields;
  const std::string length = bytes_of<uint64_t>(event.size());
  return length + checksum(length) + event + checksum(event);
}

// Removes the old event files and returns a later name, since a running TensorBoard only moves on to later names.
Path replace_event_files(const Path& folder) {
  for (const Path& old : entries_of(folder)) {
    if (old.filename().native().starts_with(kEventsPrefix) && old.extension() == kEventsSuffix)
      std::filesystem::remove(old);
  }
  return folder / fmt::format("{}{:.3f}{}", kEventsPrefix, seconds_now(), kEventsSuffix);
}

}  // namespace

EventFile::EventFile(const Path& folder) : file_(replace_event_files(folder), File::Mode::append) {
  // The logs have no timestamps, so earlier steps are given consecutive times that end now.
  const auto seconds_of = [](const Json& line) { return line.value("step_seconds", 0.0); };
  double seconds_ago = 0;
  for_each_logged(folder / checkpoint::kMetricsFile,
                  [&](int64_t /*step*/, const Json& line) { seconds_ago += seconds_of(line); });
  file_.write(record(seconds_now() - seconds_ago, field(kFileVersion, kSized, "brain.Event:2")));

  std::vector<Json> evaluations;
  for_each_logged(folder / checkpoint::kEvaluationsFile,
                  [&](int64_t /*step*/, const Json& line) { evaluations.push_back(line); });
  auto evaluation = evaluations.begin();
  for_each_logged(folder / checkpoint::kMetricsFile, [&](int64_t step, const Json& line) {
    seconds_ago -= seconds_of(line);
    std::string events = event_of("train", line, seconds_ago);
    for (; evaluation != evaluations.end() && evaluation->at("step") <= step; ++evaluation)
      events += event_of("eval", *evaluation, seconds_ago);
    file_.write(events);
  });
}

std::string EventFile::event_of(std::string_view group, const Json& line, double seconds_ago) {
  std::string values;
  for (const auto& [name, metric] : metrics_of(line)) {
    const std::string tag = field(kTag, kSized, fmt::format("{}/{}", group, name));
    values += field(kValue, kSized, tag + field(kSimpleValue, kFourBytes, bytes_of(static_cast<float>(metric))));
  }
  return record(seconds_now() - seconds_ago,
                field(kStep, kVarint, varint(line.at("step"))) + field(kSummary, kSized, values));
}

}  // namespace braid::train
