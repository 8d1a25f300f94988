// Streams, events and CUDA graphs. The card is as slow as a card can be: work ends only once the host waits for it.

#include <algorithm>
#include <cstdlib>
#include <map>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include "tests/null_gpu/card/card.h"

namespace null_gpu {
namespace {

struct Graph {
  size_t nodes = 0;
  std::vector<Operand> operands;
};

struct Capture {
  unsigned long long id;
  std::thread::id thread;
  bool is_spoilt = false;
  Graph graph{};
};

struct Stream {
  int64_t queued = 0;
  int64_t finished = 0;
  std::unique_ptr<Capture> capture;
};

struct Event {
  Stream* stream = nullptr;
  int64_t position = 0;
  bool was_queried = false;
};

// The default stream's handle is null.
using Streams = std::map<cudaStream_t, Stream>;

thread_local cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;
thread_local Capture* capture_of_thread = nullptr;

Stream& stream_of(cudaStream_t handle) {
  return the<Streams>()[handle];
}

Event& event_of(cudaEvent_t handle) {
  return *reinterpret_cast<Event*>(handle);
}

cudaError_t spoil(Capture& capture, std::string_view call) {
  capture.is_spoilt = true;
  return fault(cudaErrorStreamCaptureUnsupported, std::format("{} was called inside a capture", call));
}

cudaError_t check_operands(std::string_view work, std::span<const Operand> operands) {
  const auto is_sound = [](const Operand& operand) { return operand.bytes == 0 || is_on_device(operand); };
  if (std::ranges::all_of(operands, is_sound)) return cudaSuccess;
  return fault(cudaErrorIllegalAddress, std::format("an operand is not in device memory: {}", work));
}

cudaError_t wait_until(Stream& stream, int64_t position, std::string_view call) {
  if (stream.capture) return spoil(*stream.capture, call);
  if (const cudaError_t error = refuse_during_capture(call)) return error;
  log_line(std::format("wait {}", call));
  stream.finished = std::max(stream.finished, position);
  return context_status();
}

}  // namespace

cudaError_t enqueue(cudaStream_t handle, const std::string& line, std::span<const Operand> operands) {
  if (const cudaError_t error = context_status()) return error;
  if (const cudaError_t error = check_operands(line, operands)) return error;
  Stream& stream = stream_of(handle);
  if (stream.capture) {
    Graph& graph = stream.capture->graph;
    ++graph.nodes;
    graph.operands.insert(graph.operands.end(), operands.begin(), operands.end());
    return stream.capture->is_spoilt ? fail(cudaErrorStreamCaptureInvalidated) : cudaSuccess;
  }
  // A real card would run it now, and leave it out of the graph.
  if (capture_of_thread != nullptr) return spoil(*capture_of_thread, std::format("on another stream, {}", line));
  ++stream.queued;
  log_line(line);
  // As on a real card, a later call reports the crash.
  static const char* crashing = std::getenv("NULL_GPU_CRASH");
  if (crashing != nullptr && line.find(crashing) != std::string::npos) fail(cudaErrorIllegalAddress);
  return cudaSuccess;
}

cudaError_t wait_for(cudaStream_t handle, std::string_view call) {
  return wait_until(stream_of(handle), stream_of(handle).queued, call);
}

cudaError_t refuse_during_capture(std::string_view call) {
  if (capture_of_thread == nullptr || capture_mode == cudaStreamCaptureModeRelaxed) return cudaSuccess;
  return spoil(*capture_of_thread, call);
}

extern "C" {

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* handle, unsigned /*flags*/, int /*priority*/) {
  *handle = reinterpret_cast<cudaStream_t>(new int64_t);
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
  const auto lock = lock_card();
  return wait_for(handle, "cudaStreamSynchronize");
}

cudaError_t cudaDeviceSynchronize() {
  const auto lock = lock_card();
  for (auto& [handle, stream] : the<Streams>()) {
    if (stream.capture) return spoil(*stream.capture, "cudaDeviceSynchronize");
    stream.finished = stream.queued;
  }
  return wait_for(nullptr, "cudaDeviceSynchronize");
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* handle, unsigned /*flags*/) {
  *handle = reinterpret_cast<cudaEvent_t>(new Event);
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t handle) {
  delete &event_of(handle);
  return cudaSuccess;
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t handle, unsigned /*flags*/) {
  const auto lock = lock_card();
  Stream& stream = stream_of(handle);
  event_of(event) = {&stream, ++stream.queued};
  return context_status();
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t handle) {
  return cudaEventRecordWithFlags(event, handle, 0);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t event, unsigned /*flags*/) {
  const auto lock = lock_card();
  const Stream& stream = stream_of(handle);
  if (stream.capture && event_of(event).stream != &stream) return spoil(*stream.capture, "cudaStreamWaitEvent");
  return context_status();
}

// The second query finds an event passed, or a thread that polls would never end.
cudaError_t cudaEventQuery(cudaEvent_t handle) {
  const auto lock = lock_card();
  if (const cudaError_t error = refuse_during_capture("cudaEventQuery")) return error;
  Event& event = event_of(handle);
  const bool is_passed = event.stream == nullptr || event.stream->finished >= event.position;
  return is_passed || std::exchange(event.was_queried, true) ? context_status() : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t handle) {
  const auto lock = lock_card();
  const Event& event = event_of(handle);
  return event.stream == nullptr ? cudaSuccess : wait_until(*event.stream, event.position, "cudaEventSynchronize");
}

// Each piece of work takes a microsecond.
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  *milliseconds = 1e-3F * static_cast<float>(std::max<int64_t>(event_of(end).position - event_of(start).position, 0));
  return cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode /*mode*/) {
  const auto lock = lock_card();
  static unsigned long long captures = 0;
  Stream& stream = stream_of(handle);
  if (handle == nullptr || stream.capture) return fault(cudaErrorIllegalState, "this stream cannot begin a capture");
  stream.capture = std::make_unique<Capture>(++captures, std::this_thread::get_id());
  capture_of_thread = stream.capture.get();
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* graph) {
  const auto lock = lock_card();
  const std::unique_ptr<Capture> capture = std::move(stream_of(handle).capture);
  if (!capture || capture->thread != std::this_thread::get_id())
    return fault(cudaErrorIllegalState, "this thread has no capture to end on this stream");
  capture_of_thread = nullptr;
  *graph = nullptr;
  if (capture->is_spoilt) return fail(cudaErrorStreamCaptureInvalidated);
  log_line(std::format("capture {}", capture->graph.nodes));
  *graph = reinterpret_cast<cudaGraph_t>(new Graph(std::move(capture->graph)));
  return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t handle, cudaStreamCaptureStatus* status, unsigned long long* id,
                                     cudaGraph_t* /*graph*/, const cudaGraphNode_t** /*dependencies*/,
                                     const cudaGraphEdgeData** /*edges*/, size_t* /*count*/) {
  const auto lock = lock_card();
  const Capture* capture = stream_of(handle).capture.get();
  *status = cudaStreamCaptureStatusNone;
  if (capture == nullptr) return cudaSuccess;
  *status = capture->is_spoilt ? cudaStreamCaptureStatusInvalidated : cudaStreamCaptureStatusActive;
  if (id != nullptr) *id = capture->id;
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t handle, cudaStreamCaptureStatus* status) {
  return cudaStreamGetCaptureInfo(handle, status, nullptr, nullptr, nullptr, nullptr, nullptr);
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* /*nodes*/, size_t* count) {
  *count = reinterpret_cast<Graph*>(graph)->nodes;
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long /*flags*/) {
  *executable = reinterpret_cast<cudaGraphExec_t>(new Graph(*reinterpret_cast<Graph*>(graph)));
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  const auto lock = lock_card();
  const Graph& graph = *reinterpret_cast<Graph*>(executable);
  return enqueue(stream, std::format("replay {}", graph.nodes), graph.operands);
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete reinterpret_cast<Graph*>(graph);
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  delete reinterpret_cast<Graph*>(executable);
  return cudaSuccess;
}
}

}  // namespace null_gpu
