#pragma once

// An HTTP/1.1 server on a thread of its own. That thread never waits for a client, so a slow one costs only
// its connection.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace burnish::http {

struct Request {
  std::string method;
  std::string path;  // without the query
  std::string host;
  std::optional<std::string> origin;
  std::string authorization;
  std::string body;
};

struct Response {
  int status = 200;
  std::string content_type;
  std::string body;
  std::vector<std::pair<std::string, std::string>> headers;
};

// The way back to one request's client. Any thread may use it, and no call waits.
class Reply {
 public:
  virtual ~Reply() = default;

  // Either a whole response, or pieces of an event stream up to the last.
  virtual void send(Response response) = 0;
  virtual void stream(std::string events, bool is_last) = 0;
  // Whether the client has left, or has been dropped for not reading.
  virtual bool is_gone() const = 0;
};

struct Limits {
  static constexpr uint32_t kHeaderBytes = 16 << 10;
  static constexpr size_t kUnreadBytes = 8 << 20;  // of a stream

  int64_t connections = 512;
  uint64_t body_bytes = 2 << 20;
  double client_seconds = 30;  // to send a head, to send a body, and to read more of a response
};

// All are called on the server's thread.
struct Handlers {
  // Sees a request before its body is read, and may refuse it.
  std::function<std::optional<Response>(const Request&)> screen;
  std::function<void(Request, std::shared_ptr<Reply>)> handle;
  // For what the server refuses by itself.
  std::function<Response(int status, const std::string& message)> refusal;
};

// Whether a host is an IP address, and whether it stands only for this machine's own. Neither looks up a
// name.
bool is_ip_address(const std::string& host);
bool is_loopback(const std::string& host);

class Server {
 public:
  // Takes the address, or throws an InputError. `host` is an IP address or localhost, and port 0 is any.
  Server(const std::string& host, int port, const Limits& limits);
  // Waits for the replies that have been given to be written. None may be used after it.
  ~Server();
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  // "http://127.0.0.1:8000"
  std::string url() const;
  // Before it starts.
  void limit_bodies(uint64_t bytes);
  void start(Handlers handlers);
  // Once it returns, no request reaches the handlers. Those that have may still be answered.
  void stop_accepting();

 private:
  struct Listener;

  std::unique_ptr<Listener> listener_;
};

}  // namespace burnish::http
