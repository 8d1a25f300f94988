#include "engine/executor/trace.h"

#include <array>
#include <chrono>
#include <set>

#include "base/json.h"

namespace braid::engine {

Trace::Instant Trace::now() const {
  return {std::chrono::system_clock::now().time_since_epoch() / std::chrono::microseconds(1),
          ops::Event(device_, true)};
}

void Trace::add(StreamId stream, std::string name, int micro_batch, Instant begin) {
  Instant end = now();
  const std::scoped_lock lock(mutex_);
  spans_.push_back({stream, std::move(name), micro_batch, std::move(begin), std::move(end)});
}

Json Trace::events(int rank) const {
  constexpr std::array kStreamNames{"compute", "shards", "replicas", "nodes", "stages", "tied", "fetch", "evict"};
  const auto name_event = [&](const char* what, int stream, const std::string& name) {
    return Json{{"ph", "M"}, {"name", what}, {"pid", rank}, {"tid", stream}, {"args", {{"name", name}}}};
  };
  Json events = Json::array({name_event("process_name", 0, fmt::format("rank {}", rank))});
  // With the device idle, one instant relates its clock to the host's.
  now().on_device.wait_on_host();
  const Instant sync_point = now();
  sync_point.on_device.wait_on_host();
  const auto time_of = [&](const Instant& instant) {
    return instant.on_device ? sync_point.on_host - instant.on_device.microseconds_until(sync_point.on_device)
                             : instant.on_host;
  };
  std::set<int> named;
  const std::scoped_lock lock(mutex_);
  for (const Span& span : spans_) {
    const int stream = static_cast<int>(span.stream);
    // Perfetto needs thread ids to be unique across processes, and reserves 0 for the OS kernel.
    const int thread = 1 + rank * static_cast<int>(kStreamNames.size()) + stream;
    if (named.insert(stream).second) events.push_back(name_event("thread_name", thread, kStreamNames[stream]));
    events.push_back({{"ph", "X"},
                      {"name", span.name},
                      {"cat", kStreamNames[stream]},
                      {"pid", rank},
                      {"tid", thread},
                      {"ts", time_of(span.begin)},
                      {"dur", time_of(span.end) - time_of(span.begin)},
                      {"args", {{"micro_batch", span.micro_batch}}}});
  }
  return events;
}

}  // namespace braid::engine
