#include "inference/serve/routes.h"

#include "base/log.h"
#include "base/memory.h"
#include "inference/serve/api_error.h"
#include "inference/serve/reply.h"

namespace braid::inference {
namespace {

using Handled = httplib::Server::HandlerResponse;

constexpr int kClientGone = 499;

void send_json(httplib::Response& response, const Json& value) {
  response.set_content(to_line(value), "application/json");
}

void send_error(httplib::Response& response, const ApiError& error) {
  response.status = error.status;
  if (error.status == 401) response.set_header("WWW-Authenticate", "Bearer");
  if (error.status == 429) response.set_header("Retry-After", "1");
  send_json(response, error.to_json());
}

ApiError as_api_error(const std::exception_ptr& thrown) {
  try {
    std::rethrow_exception(thrown);
  } catch (const ApiError& error) {
    return error;
  } catch (const FieldError& error) {
    return {400, "invalid_value", error.what(), error.field};
  } catch (const InputError& error) {
    return {400, "invalid_request", error.what()};
  } catch (const std::exception& error) {
    log::warn("a request has failed: {}", error.what());
    return {500, "internal_error", first_line(error.what())};
  }
}

// The library would send only the bytes that a Range header names, but no reply here is a file that can be read in
// parts.
void ignore_ranges(const httplib::Request& request) {
  const_cast<httplib::Request&>(request).ranges.clear();
}

// Trims the heap after a large request. Parsing one takes several times its size, which malloc would keep.
class HeapTrimmer {
 public:
  HeapTrimmer() = default;
  HeapTrimmer(const HeapTrimmer&) = delete;
  ~HeapTrimmer() {
    if (needed_) trim_heap();
  }

  std::string watch(std::string body) {
    constexpr size_t kLargeBodyBytes = 1 << 20;
    needed_ = body.size() >= kLargeBodyBytes;
    return body;
  }

 private:
  bool needed_ = false;
};

// A call in progress. When streaming, it outlives its handler.
struct ActiveCall {
  // The ticket is taken first, so that a full queue refuses a request without tokenizing it.
  ActiveCall(Dispatcher& dispatcher, Route route, std::string_view body, const CallEnvironment& environment)
      : ticket(dispatcher), call(read_call(route, body, environment)), reply(call, call.requests.size()) {
    ticket.submit(std::move(call.requests), call.streams);
  }

  // Collects the new pieces, and returns the server-sent events for them.
  std::string advance() {
    std::string events;
    for (const auto& [index, piece] : ticket.collect()) {
      if (const std::optional<Json> chunk = reply.add(index, piece)) events += event(to_line(*chunk));
    }
    if (!reply.done() || !call.streams) return events;
    return events + (call.streams_usage ? event(to_line(reply.usage_chunk())) : "") + event("[DONE]");
  }

  // Streams the whole reply. Returns false if the client has disconnected.
  bool stream_to(httplib::DataSink& sink, const std::function<bool()>& is_gone) {
    const auto send = [&](const std::string& events) {
      return events.empty() || sink.write(events.data(), events.size());
    };
    try {
      while (!reply.done()) {
        if (is_gone() || !send(advance())) return false;
      }
    } catch (const std::exception&) {
      send(event(to_line(as_api_error(std::current_exception()).to_json())));
    }
    sink.done();
    return true;
  }

  static std::string event(std::string_view data) { return fmt::format("data: {}\n\n", data); }

  Dispatcher::Ticket ticket;
  Call call;
  Reply reply;
};

}  // namespace

void Routes::add_to(httplib::Server& http) {
  using httplib::Request, httplib::Response;
  http.set_pre_routing_handler([this](const Request& request, Response& response) {
    ignore_ranges(request);
    try {
      access_.check(request, response);
    } catch (const ApiError& error) {
      send_error(response, error);
      return Handled::Handled;
    }
    if (request.method != "OPTIONS") return Handled::Unhandled;
    response.status = 204;
    response.set_header("Allow", "GET, POST, OPTIONS");
    return Handled::Handled;
  });
  http.set_exception_handler([](const Request& /*request*/, Response& response, const std::exception_ptr& thrown) {
    send_error(response, as_api_error(thrown));
  });
  // This handles the requests that httplib itself refuses.
  http.set_error_handler([](const Request& request, Response& response) {
    if (!response.body.empty()) return Handled::Unhandled;
    ignore_ranges(request);
    send_error(response,
               {response.status, response.status == 404 ? "unknown_url" : "invalid_request",
                fmt::format("{}: {} {}", httplib::status_message(response.status), request.method, request.path)});
    return Handled::Handled;
  });
  http.set_post_routing_handler([this](const Request& request, const Response& response) {
    if (request.method == "POST") metrics_.count_response(response.status);
  });

  for (const auto& [path, route] :
       {std::pair("/v1/chat/completions", Route::chat), std::pair("/v1/completions", Route::completions)}) {
    http.Post(path, [this, route](const Request& request, Response& response, const httplib::ContentReader& reader) {
      handle_completion(route, request, response, reader);
    });
  }
  for (const auto& [path, answer] : {std::pair("/tokenize", &tokenize), std::pair("/detokenize", &detokenize)}) {
    http.Post(path, [this, answer](const Request& request, Response& response, const httplib::ContentReader& reader) {
      HeapTrimmer trimmer;
      send_json(response,
                answer(trimmer.watch(read_body(request, response, reader)), {catalog_, context_, RandomKey(0)}));
    });
  }
  http.Get("/v1/models", [this](const Request& /*request*/, Response& response) {
    Json list{{"object", "list"}};
    for (const std::string& name : catalog_.names()) list["data"].push_back(model_object(name));
    send_json(response, list);
  });
  http.Get("/v1/models/(.+)", [this](const Request& request, Response& response) {
    send_json(response, model_object(catalog_.find(request.matches[1].str()).name));
  });
  http.Get("/health", [this](const Request& /*request*/, Response& response) {
    dispatcher_.check_open();
    send_json(response, {{"status", "ok"}});
  });
  http.Get("/metrics", [this](const Request& /*request*/, Response& response) {
    response.set_content(metrics_.text(), "text/plain; version=0.0.4");
  });
}

std::string Routes::read_body(const httplib::Request& request, const httplib::Response& response,
                              const httplib::ContentReader& reader) const {
  if (request.is_multipart_form_data()) throw InputError("the request must be a JSON object, and is a form");
  std::string body;
  const bool complete = reader([&](const char* bytes, size_t size) {
    body.append(bytes, size);
    return true;
  });
  if (complete) return body;
  if (response.status != 413) throw InputError("the request's body could not be read");
  throw ApiError(413, "request_too_large",
                 fmt::format("the request is larger than {} (max_body)", log::bytes(config_.max_body_bytes)));
}

void Routes::handle_completion(Route route, const httplib::Request& request, httplib::Response& response,
                               const httplib::ContentReader& reader) {
  const uint64_t call_number = calls_++;
  const CallEnvironment environment{
      .catalog = catalog_, .context = context_, .seed = sampling_key(config_.seed).with("unseeded").with(call_number)};
  HeapTrimmer trimmer;
  const auto active_call = std::make_shared<ActiveCall>(
      dispatcher_, route, trimmer.watch(read_body(request, response, reader)), environment);
  if (active_call->call.streams) {
    response.set_header("Cache-Control", "no-cache");
    response.set_chunked_content_provider("text/event-stream", [active_call, is_gone = request.is_connection_closed](
                                                                   size_t /*offset*/, httplib::DataSink& sink) {
      return active_call->stream_to(sink, is_gone);
    });
    return;
  }
  while (!active_call->reply.done()) {
    if (request.is_connection_closed())
      throw ApiError(kClientGone, "client_gone", "the client has closed its connection");
    active_call->advance();
  }
  send_json(response, active_call->reply.whole());
}

Json Routes::model_object(const std::string& name) const {
  return {{"id", name}, {"object", "model"}, {"created", started_}, {"owned_by", "braid"}, {"max_model_len", context_}};
}

}  // namespace braid::inference
