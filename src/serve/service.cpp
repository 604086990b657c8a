#include "serve/service.h"

#include "base/machine.h"
#include "base/strings.h"
#include "serve/page.h"

namespace burnish::serve {
namespace {

constexpr std::string_view kChatPath = "/v1/chat/completions";
constexpr std::string_view kTextPath = "/v1/completions";
constexpr std::string_view kModelsPath = "/v1/models";

http::Response chat_page() {
  return {200,
          "text/html; charset=utf-8",
          kChatPage,
          {{"Content-Security-Policy",
            "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; connect-src 'self'; "
            "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"}}};
}

std::string percent_decoded(std::string_view path) {
  std::string text;
  for (; !path.empty(); path.remove_prefix(1)) {
    const auto byte =
        path[0] == '%' && path.size() > 2 ? parse_number<uint8_t>(path.substr(1, 2), 16) : std::nullopt;
    text += byte ? static_cast<char>(*byte) : path[0];
    if (byte) path.remove_prefix(2);
  }
  return text;
}

}  // namespace

Service::Service(http::Server& server, const Access& access, const ServedModels& models, Generator& generator,
                 int64_t most_open, const Log& log)
    : server_(server),
      access_(access),
      models_(models),
      most_open_(most_open),
      log_(log),
      started_at_(std::time(nullptr)),
      farewell_(error_response(500, "the server has failed")),
      engine_(generator, metrics_, log),
      taker_(models) {
  server.start(
      {[this](const http::Request& request) { return screen(request); },
       [this](http::Request request, std::shared_ptr<http::Reply> reply) {
         handle(std::move(request), std::move(reply));
       },
       [this](int status, const std::string& message) { return counted(error_response(status, message)); }});
  taker_thread_ = std::thread([this] { take_orders(); });
}

Service::~Service() {
  server_.stop_accepting();
  {
    const std::lock_guard lock(mutex_);
    is_closed_ = true;
  }
  changed_.notify_all();
  taker_thread_.join();
  for (auto& [order, ticket] : ready_) engine_.add(std::move(order), std::move(ticket));
  engine_.fail_all(farewell_);
}

http::Response Service::counted(http::Response refusal) {
  metrics_.count_status(refusal.status);
  return refusal;
}

// The page has no secret, and asks for the key itself.
std::optional<http::Response> Service::screen(const http::Request& request) try {
  const std::string& path = request.path;
  access_.check_origin(request);
  if (path != "/" && path != "/health") access_.check_key(request);
  const bool is_completion = path == kChatPath || path == kTextPath;
  if (!is_completion && path != "/" && path != "/health" && path != "/metrics" &&
      !(path + "/").starts_with("/v1/models/"))
    throw ApiError(404, "", "unknown_url",
                   fmt::format("there is nothing at {}. The API has {}, {} and {}", excerpt(path), kChatPath,
                               kTextPath, kModelsPath));
  const std::string method = is_completion ? "POST" : "GET";
  if (request.method == method) return std::nullopt;
  http::Response refusal = error_response(405, fmt::format("{} takes only {}", excerpt(path), method));
  refusal.headers = {{"Allow", method}};
  return counted(refusal);
} catch (const ApiError& error) {
  return counted(error_response(error));
}

http::Response Service::look_up(const std::string& path) try {
  const auto describe = [&](const ServedModel& model) -> Json {
    return {{"id", model.name},
            {"object", "model"},
            {"created", started_at_},
            {"owned_by", "burnish"},
            {"context_length", model.rules->context}};
  };
  if (path == "/") return chat_page();
  if (path == "/health") return json_response({{"status", "ok"}});
  if (path == "/metrics") {
    const std::lock_guard lock(mutex_);
    return {200, "text/plain; version=0.0.4; charset=utf-8", metrics_.text(open_requests())};
  }
  if (path.size() > kModelsPath.size() + 1)
    return json_response(describe(models_.find(percent_decoded(path.substr(kModelsPath.size() + 1)))));
  Json all = Json::array();
  for (const ServedModel& model : models_.all()) all.push_back(describe(model));
  return json_response({{"object", "list"}, {"data", all}});
} catch (const ApiError& error) {
  return counted(error_response(error));
}

void Service::handle(http::Request request, std::shared_ptr<http::Reply> reply) {
  if (request.method == "GET") return reply->send(look_up(request.path));
  const std::lock_guard lock(mutex_);
  if (open_requests() >= most_open_) {
    return reply->send(counted(error_response(
        429,
        fmt::format("{} requests are running or waiting. Try again, or raise serve.max_queue", most_open_))));
  }
  arrivals_.push_back({std::move(request.body), request.path == kChatPath, {std::move(reply)}});
  ++preparing_;
  changed_.notify_all();
}

void Service::prepare(Arrival arrival) {
  std::optional<Order> order;
  try {
    if (arrival.ticket.reply->is_gone()) {
      metrics_.count_status(ServerMetrics::kClientLeft);
    } else {
      order = taker_.take(parse_request(arrival.body, arrival.is_chat));
    }
  } catch (const std::exception& error) {
    arrival.ticket.reply->send(counted(error_response(error)));
  }
  const std::lock_guard lock(mutex_);
  if (order) ready_.emplace_back(std::move(*order), std::move(arrival.ticket));
  --preparing_;
  changed_.notify_all();
}

void Service::take_orders() {
  for (;;) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return is_closed_ || !arrivals_.empty(); });
    if (arrivals_.empty()) return;
    Arrival arrival = std::move(arrivals_.front());
    arrivals_.pop_front();
    lock.unlock();
    prepare(std::move(arrival));
  }
}

void Service::run(const std::function<bool()>& should_stop) {
  constexpr std::chrono::milliseconds kPollInterval(50);
  for (bool is_stopping = false, has_worked = false;;) {
    if (!is_stopping && should_stop()) {
      is_stopping = true;
      server_.stop_accepting();
      log_.info("Stopping, once the open requests are answered");
    }
    std::unique_lock lock(mutex_);
    in_engine_ = engine_.size();
    if (is_stopping && open_requests() == 0) return;
    const bool is_idle =
        in_engine_ == 0 && !changed_.wait_for(lock, kPollInterval, [&] { return !ready_.empty(); });
    for (auto& [order, ticket] : std::exchange(ready_, {})) engine_.add(std::move(order), std::move(ticket));
    in_engine_ = engine_.size();
    lock.unlock();
    if (!is_idle) engine_.step();
    if (std::exchange(has_worked, !is_idle) && is_idle) return_freed_memory();
  }
}

}  // namespace burnish::serve
