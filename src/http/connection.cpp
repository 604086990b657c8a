#include "http/connection.h"

#include <boost/asio/post.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/status.hpp>
#include <fmt/core.h>

#include "base/strings.h"

namespace burnish::http {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast::http;

constexpr size_t kReadBytes = 16 << 10;

}  // namespace

Connection::Connection(asio::ip::tcp::socket socket, Connections& all)
    : socket_(std::move(socket)),
      timer_(socket_.get_executor()),
      all_(all),
      input_(Limits::kHeaderBytes + kReadBytes) {
  ErrorCode ignored;
  socket_.set_option(asio::ip::tcp::no_delay(true), ignored);
  socket_.non_blocking(true, ignored);
}

void Connection::begin() {
  place_ = all_.open.insert(all_.open.end(), shared_from_this());
  input_.reserve(kReadBytes);
  read_head();
}

void Connection::close() {
  if (is_gone_.exchange(true)) return;
  const auto self = shared_from_this();
  ErrorCode ignored;
  socket_.close(ignored);
  timer_.cancel();
  all_.open.erase(place_);
}

void Connection::give_way() {
  if (phase_ == Phase::kReading) {
    keeps_alive_ = false;
    const Response refusal = all_.handlers.refusal(
        429,
        fmt::format("the server has its limit of {} connections. Try again, or raise serve.max_connections",
                    all_.limits.connections));
    ErrorCode ignored;
    socket_.read_some(input_.prepare(input_.max_size() - input_.size()),
                      ignored);  // or closing would reset it
    socket_.write_some(asio::buffer(head_of(refusal, false) + refusal.body), ignored);
  }
  close();
}

// A wait that has ended cannot be cancelled any more, so its handler looks at the deadline again.
void Connection::expire_in(double seconds) {
  timer_.expires_after(std::chrono::milliseconds(std::llround(1000 * seconds)));
  timer_.async_wait([self = shared_from_this()](ErrorCode /*error*/) {
    if (self->timer_.expiry() <= std::chrono::steady_clock::now()) self->close();
  });
}

void Connection::read_head() {
  phase_ = Phase::kReading;
  is_streaming_ = has_last_bytes_ = false;
  all_.open.splice(all_.open.end(), all_.open, place_);
  parser_.emplace();
  parser_->header_limit(Limits::kHeaderBytes);
  parser_->body_limit(all_.limits.body_bytes);
  expire_in(all_.limits.client_seconds);
  beast::async_read_header(socket_, input_, *parser_, [self = shared_from_this()](ErrorCode error, size_t) {
    self->on_read(error, &Connection::read_body);
  });
}

void Connection::on_read(ErrorCode error, void (Connection::*next)()) {
  if (is_gone_) return;
  if (!error) return (this->*next)();
  if (error == beast::error::body_limit) {
    refuse(all_.handlers.refusal(
        413, fmt::format("the body is over the limit of {}. Shorten it, or raise serve.max_body_bytes",
                         format_bytes(all_.limits.body_bytes))));
  } else if (error == beast::error::header_limit || error == beast::error::buffer_overflow) {
    refuse(all_.handlers.refusal(
        400, fmt::format("the headers are over the limit of {} bytes", Limits::kHeaderBytes)));
  } else if (error.category() == make_error_code(beast::error::bad_method).category() &&
             error != beast::error::end_of_stream) {
    refuse(all_.handlers.refusal(400, "the request is not valid HTTP: " + error.message()));
  } else {
    close();
  }
}

Request Connection::request() const {
  const auto& head = parser_->get();
  const std::string target(head.target());
  return {std::string(head.method_string()), target.substr(0, target.find('?')),
          std::string(head[beast::field::host]),
          head.count(beast::field::origin) > 0 ? std::optional(std::string(head[beast::field::origin]))
                                               : std::nullopt,
          std::string(head[beast::field::authorization])};
}

void Connection::read_body() {
  const auto& head = parser_->get();
  takes_chunks_ = head.version() >= 11;
  keeps_alive_ = takes_chunks_ && head.keep_alive() && head.method() != beast::verb::head;
  if (const std::optional<Response> refusal = all_.handlers.screen(request())) return refuse(*refusal);
  if (parser_->is_done()) return hand_over();
  if (ascii_lower(std::string(head[beast::field::expect])) == "100-continue")
    write("HTTP/1.1 100 Continue\r\n\r\n", false);
  expire_in(all_.limits.client_seconds);
  beast::async_read(socket_, input_, *parser_, [self = shared_from_this()](ErrorCode error, size_t) {
    self->on_read(error, &Connection::hand_over);
  });
}

void Connection::hand_over() {
  phase_ = Phase::kAnswering;
  timer_.expires_at(std::chrono::steady_clock::time_point::max());
  Request whole = request();
  whole.body = std::move(parser_->get().body());
  watch_for_leaving();
  all_.handlers.handle(std::move(whole), shared_from_this());
}

// A socket that is readable with nothing to read has been closed.
void Connection::watch_for_leaving() {
  if (std::exchange(is_watching_, true)) return;
  socket_.async_wait(asio::socket_base::wait_read, [self = shared_from_this()](ErrorCode error) {
    self->is_watching_ = false;
    if (self->is_gone_ || !self->is_busy()) return;
    char byte = 0;
    if (!error) self->socket_.receive(asio::buffer(&byte, 1), asio::socket_base::message_peek, error);
    if (error) error == asio::error::would_block ? self->watch_for_leaving() : self->close();
  });
}

void Connection::refuse(const Response& response) {
  phase_ = Phase::kRefusing;
  keeps_alive_ = false;
  write(head_of(response, false) + response.body, true);
}

std::string Connection::head_of(const Response& response, bool is_stream) const {
  std::string head = fmt::format(
      "HTTP/1.1 {} {}\r\nContent-Type: {}\r\nCache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\n",
      response.status, std::string(beast::obsolete_reason(static_cast<beast::status>(response.status))),
      response.content_type);
  for (const auto& [name, value] : response.headers) head += fmt::format("{}: {}\r\n", name, value);
  if (!is_stream) head += fmt::format("Content-Length: {}\r\n", response.body.size());
  if (is_stream && takes_chunks_) head += "Transfer-Encoding: chunked\r\n";
  return head + (keeps_alive_ && !all_.is_closing ? "\r\n" : "Connection: close\r\n\r\n");
}

void Connection::send(Response response) {
  asio::post(socket_.get_executor(), [self = shared_from_this(), whole = std::move(response)] {
    self->write(self->head_of(whole, false) + whole.body, true);
  });
}

void Connection::stream(std::string events, bool is_last) {
  asio::post(socket_.get_executor(), [this, self = shared_from_this(), piece = std::move(events), is_last] {
    if (queued_.size() > Limits::kUnreadBytes) return close();
    // The header keeps nginx from holding the stream back.
    std::string bytes = std::exchange(is_streaming_, true)
                            ? ""
                            : head_of({200, "text/event-stream", "", {{"X-Accel-Buffering", "no"}}}, true);
    if (!piece.empty()) bytes += takes_chunks_ ? fmt::format("{:x}\r\n{}\r\n", piece.size(), piece) : piece;
    write(is_last && takes_chunks_ ? bytes + "0\r\n\r\n" : bytes, is_last);
  });
}

void Connection::write(const std::string& bytes, bool is_last) {
  if (is_gone_) return;
  queued_ += bytes;
  has_last_bytes_ = is_last;
  if (writing_.empty()) flush();
}

void Connection::flush() {
  if (written_ == writing_.size()) {
    std::string(std::exchange(queued_, {})).swap(writing_);
    written_ = 0;
  }
  if (writing_.empty()) {
    if (is_busy()) timer_.expires_at(std::chrono::steady_clock::time_point::max());
    if (!has_last_bytes_) return;
    if (keeps_alive_ && !all_.is_closing) return read_head();
    if (phase_ != Phase::kRefusing) return close();
    constexpr double kSecondsToDrain = 5;
    ErrorCode ignored;
    socket_.shutdown(asio::socket_base::shutdown_send, ignored);
    expire_in(kSecondsToDrain);
    return drain();
  }
  expire_in(all_.limits.client_seconds);
  socket_.async_write_some(asio::buffer(writing_) + written_,
                           [self = shared_from_this()](ErrorCode error, size_t bytes) {
                             self->written_ += bytes;
                             error || self->is_gone_ ? self->close() : self->flush();
                           });
}

// Closing on a client that is still sending would reset the connection, and lose the refusal.
void Connection::drain() {
  input_.clear();
  socket_.async_read_some(input_.prepare(kReadBytes), [self = shared_from_this()](ErrorCode error, size_t) {
    error || self->is_gone_ ? self->close() : self->drain();
  });
}

}  // namespace burnish::http
