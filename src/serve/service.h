#pragma once

#include <condition_variable>
#include <deque>
#include <thread>

#include "serve/access.h"
#include "serve/engine.h"

namespace burnish::serve {

// The API. A request is admitted on the network's thread, made an order on a second, and answered on the one
// that calls `run`. So neither a long prompt nor a slow client delays a token, and a pass delays no refusal.
class Service {
 public:
  // All must outlive it. `most_open` requests may be running or waiting.
  Service(http::Server& server, const Access& access, const ServedModels& models, Generator& generator,
          int64_t most_open, const Log& log);
  ~Service();
  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;

  // Once `should_stop` says so, it takes no more requests, and returns when those that it has are answered.
  void run(const std::function<bool()>& should_stop);

 private:
  struct Arrival {
    std::string body;
    bool is_chat = false;
    Ticket ticket;
  };

  http::Response counted(http::Response refusal);
  std::optional<http::Response> screen(const http::Request& request);
  void handle(http::Request request, std::shared_ptr<http::Reply> reply);
  http::Response look_up(const std::string& path);
  void take_orders();
  void prepare(Arrival arrival);
  int64_t open_requests() const { return preparing_ + std::ssize(ready_) + in_engine_; }

  http::Server& server_;
  const Access& access_;
  const ServedModels& models_;
  int64_t most_open_;
  Log log_;
  int64_t started_at_;
  ServerMetrics metrics_;
  http::Response farewell_;  // for what is still open at the end; made early, since that must not throw
  Engine engine_;
  OrderTaker taker_;

  std::mutex mutex_;  // of all that follows
  std::condition_variable changed_;
  std::deque<Arrival> arrivals_;
  int64_t preparing_ = 0;  // those, and the one that is being made an order
  std::vector<std::pair<Order, Ticket>> ready_;
  int64_t in_engine_ = 0;
  bool is_closed_ = false;
  std::thread taker_thread_;
};

}  // namespace burnish::serve
