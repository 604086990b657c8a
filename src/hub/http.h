#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "hub/settings.h"

namespace burnish {

struct HttpResponse {
  enum class Failure : uint8_t { kNone, kPassing, kSilence, kLasting };

  // Whether the exchange itself failed, and why. A status of 404 is no failure.
  Failure failure = Failure::kNone;
  std::string cause;

  long status = 0;
  std::map<std::string, std::string> headers;  // names in lower case
  std::string redirect;                        // an absolute URL, or empty

  // Empty if absent.
  std::string header(const std::string& name) const;
  // The cause, or the status with the server's own words.
  std::string describe() const;
};

struct HttpRequest {
  std::string path;  // below the endpoint, and already encoded
  uint64_t offset = 0;
  double timeout_seconds = 0;  // of silence
  // Sees each redirect, and says whether to follow it. By default all are followed.
  std::function<bool(const HttpResponse&)> follow;
  // Takes each piece of a successful body, and says whether to go on. Without it the request is a HEAD.
  std::function<bool(const HttpResponse&, std::string_view)> receive;
};

// Requests to the endpoint, over connections that stay open. It follows redirects itself, because libcurl
// before 7.83 would take the token along to another port or scheme.
class HttpClient {
 public:
  // Both must outlive the client.
  HttpClient(const HubSettings& settings, const HubCallbacks& callbacks);

  // "https://huggingface.co": the endpoint without its path or password, for messages.
  const std::string& server() const { return server_; }
  const HubSettings& settings() const { return settings_; }
  const HubCallbacks& callbacks() const { return callbacks_; }
  bool is_on_server(const std::string& url) const;

  // Passes on what a callback throws.
  HttpResponse send(const HttpRequest& request);

 private:
  void configure(const std::string& url, const HttpRequest& request);
  HttpResponse exchange(const std::string& url, const HttpRequest& request, bool with_token);

  const HubSettings& settings_;
  const HubCallbacks& callbacks_;
  std::string server_;
  std::unique_ptr<void, void (*)(void*)> curl_;
};

}  // namespace burnish
