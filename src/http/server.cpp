#include "http/server.h"

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>

#include <future>
#include <thread>

#include "base/error.h"
#include "base/strings.h"
#include "http/connection.h"

namespace burnish::http {
namespace {

using boost::asio::ip::tcp;

std::optional<boost::asio::ip::address> address_of(const std::string& host) {
  boost::system::error_code error;
  const auto address = boost::asio::ip::make_address(host == "localhost" ? "127.0.0.1" : host, error);
  return error ? std::nullopt : std::optional(address);
}

}  // namespace

bool is_ip_address(const std::string& host) { return address_of(host).has_value(); }

bool is_loopback(const std::string& host) {
  const auto address = address_of(host);
  return address && address->is_loopback();
}

struct Server::Listener {
  void accept() {
    acceptor.async_accept([this](boost::system::error_code error, tcp::socket socket) {
      if (all.is_closing) return;
      if (!error) {
        admit(std::move(socket));
        return accept();
      }
      // The process may be out of descriptors.
      make_room();
      pause.expires_after(std::chrono::milliseconds(20));
      pause.async_wait([this](boost::system::error_code /*error*/) { accept(); });
    });
  }

  void admit(tcp::socket socket) {
    std::make_shared<Connection>(std::move(socket), all)->begin();
    if (std::ssize(all.open) > all.limits.connections) make_room();
  }

  // The one that has waited longest for a request gives way, so clients that send slowly keep nobody out.
  void make_room() {
    const auto idle = std::ranges::find_if(all.open, [](const auto& one) { return !one->is_busy(); });
    if (idle != all.open.end()) (*idle)->give_way();
  }

  void stop_accepting() {
    all.is_closing = true;
    boost::system::error_code ignored;
    acceptor.close(ignored);
    for (const auto& one : std::vector(all.open.begin(), all.open.end())) {
      if (!one->is_busy()) one->close();
    }
  }

  boost::asio::io_context io;
  boost::asio::executor_work_guard<boost::asio::io_context::executor_type> work{io.get_executor()};
  tcp::acceptor acceptor{io};
  boost::asio::steady_timer pause{io};
  Connections all;
  std::string url;
  std::future<void> running;
};

Server::Server(const std::string& host, int port, const Limits& limits)
    : listener_(std::make_unique<Listener>()) {
  const auto address = address_of(host);
  if (!address)
    throw InputError("@serve.host={}: expected an IP address, such as 127.0.0.1 or 0.0.0.0", excerpt(host));
  listener_->all.limits = limits;
  tcp::acceptor& acceptor = listener_->acceptor;
  try {
    const tcp::endpoint wanted(*address, port);
    acceptor.open(wanted.protocol());
    acceptor.set_option(tcp::acceptor::reuse_address(true));
    acceptor.bind(wanted);
    listener_->url = fmt::format("http://{}:{}", address->is_v6() ? "[" + host + "]" : host,
                                 acceptor.local_endpoint().port());
  } catch (const boost::system::system_error& error) {
    throw InputError("cannot listen on port {} of {}: {}. Choose another @serve.port or @serve.host", port,
                     host, error.code().message());
  }
}

// Clients that are slow to read their last bytes get one more turn, all together.
Server::~Server() {
  if (!listener_->running.valid()) return;
  stop_accepting();
  listener_->work.reset();
  listener_->running.wait_for(std::chrono::duration<double>(listener_->all.limits.client_seconds));
  listener_->io.stop();
  listener_->running.wait();
}

std::string Server::url() const { return listener_->url; }

void Server::limit_bodies(uint64_t bytes) { listener_->all.limits.body_bytes = bytes; }

void Server::start(Handlers handlers) {
  listener_->all.handlers = std::move(handlers);
  boost::system::error_code error;
  listener_->acceptor.listen(tcp::acceptor::max_listen_connections, error);
  if (error) throw InputError("cannot listen on {}: {}. Choose another @serve.port", url(), error.message());
  listener_->accept();
  listener_->running = std::async(std::launch::async, [this] { listener_->io.run(); });
}

void Server::stop_accepting() {
  std::promise<void> stopped;
  boost::asio::post(listener_->io, [&] {
    listener_->stop_accepting();
    stopped.set_value();
  });
  stopped.get_future().wait();
}

}  // namespace burnish::http
