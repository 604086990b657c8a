#pragma once

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>

#include <atomic>
#include <list>

#include "http/server.h"

namespace burnish::http {

class Connection;

// What a server's connections share.
struct Connections {
  Limits limits;
  Handlers handlers;
  std::list<std::shared_ptr<Connection>> open;  // by when they last began to wait for a request
  bool is_closing = false;
};

// One client's requests, one after another. But for Reply's functions, it is for the server's thread.
class Connection final : public Reply, public std::enable_shared_from_this<Connection> {
 public:
  Connection(boost::asio::ip::tcp::socket socket, Connections& all);

  void begin();
  // Whether a request of its is being answered.
  bool is_busy() const { return phase_ == Phase::kAnswering; }
  // Says that there are too many connections, as far as that takes no waiting, and closes.
  void give_way();
  void close();

  void send(Response response) override;
  void stream(std::string events, bool is_last) override;
  bool is_gone() const override { return is_gone_; }

 private:
  using ErrorCode = boost::system::error_code;
  enum class Phase { kReading, kAnswering, kRefusing };

  void expire_in(double seconds);
  void read_head();
  void read_body();
  void on_read(ErrorCode error, void (Connection::*next)());
  Request request() const;
  void hand_over();
  void watch_for_leaving();
  void refuse(const Response& response);
  std::string head_of(const Response& response, bool is_stream) const;
  void write(const std::string& bytes, bool is_last);
  void flush();
  void drain();

  boost::asio::ip::tcp::socket socket_;
  boost::asio::steady_timer timer_;
  Connections& all_;
  std::list<std::shared_ptr<Connection>>::iterator place_;
  boost::beast::flat_buffer input_;
  std::optional<boost::beast::http::request_parser<boost::beast::http::string_body>> parser_;
  Phase phase_ = Phase::kReading;
  bool keeps_alive_ = false;
  bool takes_chunks_ = true;
  bool is_streaming_ = false;
  bool is_watching_ = false;
  bool has_last_bytes_ = false;
  std::string queued_;
  std::string writing_;
  size_t written_ = 0;  // of those
  std::atomic<bool> is_gone_ = false;
};

}  // namespace burnish::http
