#include "hub/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <exception>

#include "base/error.h"
#include "base/stopwatch.h"
#include "base/strings.h"

namespace burnish {
namespace {

// "scheme://host[:port]" in one spelling, or empty unless this is an HTTP or HTTPS URL. libcurl does the
// parsing, so that the host that is checked is the host that is called.
std::string url_origin(const std::string& url) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl_url(), curl_url_cleanup);
  if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) return "";
  const auto part = [&](CURLUPart which) {
    char* text = nullptr;
    curl_url_get(parsed.get(), which, &text, CURLU_NO_DEFAULT_PORT);
    const std::unique_ptr<char, void (*)(void*)> owner(text, curl_free);
    return text != nullptr ? ascii_lower(text) : "";
  };
  const std::string scheme = part(CURLUPART_SCHEME);
  const std::string port = part(CURLUPART_PORT);
  if (scheme != "http" && scheme != "https") return "";
  return fmt::format("{}://{}{}{}", scheme, part(CURLUPART_HOST), port.empty() ? "" : ":", port);
}

CURL* new_curl_handle() {
  // Before 7.84, the start-up that curl_easy_init would otherwise do is not safe on two threads at once.
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  CURL* handle = started == CURLE_OK ? curl_easy_init() : nullptr;
  if (handle == nullptr) throw RunError("libcurl did not start. Check its installation");
  return handle;
}

// The state of one exchange, and libcurl's callbacks into it.
struct HttpTransfer {
  const HttpRequest& request;
  const HubCallbacks& callbacks;
  HttpResponse response;
  Stopwatch silence;
  uint64_t discarded = 0;
  bool stopped = false;  // by us, with nothing wrong on the wire
  std::exception_ptr exception;

  // An exception must not pass through C.
  template <auto Step>
  static bool guarded(void* self, auto... arguments) {
    auto& transfer = *static_cast<HttpTransfer*>(self);
    try {
      return (transfer.*Step)(arguments...);
    } catch (...) {
      transfer.exception = std::current_exception();
      return false;
    }
  }

  bool take_header(std::string_view line) {
    silence = {};
    if (line.starts_with("HTTP/")) {  // a proxy's answer may have come first
      response.headers.clear();
      response.status =
          static_cast<long>(parse_number<uint64_t>(line.substr(line.find(' ') + 1, 3)).value_or(0));
    } else if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
      response.headers[ascii_lower(line.substr(0, colon))] = trim(line.substr(colon + 1));
    }
    return true;
  }

  bool take_body(std::string_view piece) {
    constexpr uint64_t kLongestErrorPage = 1 << 20;
    const bool wanted = response.status == 200 || response.status == 206;
    if (!wanted) discarded += piece.size();
    stopped = wanted ? !request.receive(response, piece) : discarded > kLongestErrorPage;
    silence = {};
    return !stopped;
  }

  bool may_go_on() {
    if (callbacks.cancelled && callbacks.cancelled()) throw Cancelled();
    return silence.seconds() < request.timeout_seconds;
  }

  template <auto Take>
  static size_t on_data(char* data, size_t /*one*/, size_t size, void* self) {
    return guarded<Take>(self, std::string_view(data, size)) ? size : 0;
  }

  // Comes at least about once a second, whatever the connection does.
  static int on_tick(void* self, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    return guarded<&HttpTransfer::may_go_on>(self) ? 0 : 1;
  }
};

void note_failure(HttpResponse& response, CURLcode code, std::string_view detail, double timeout_seconds) {
  response.failure = HttpResponse::Failure::kPassing;
  response.cause = excerpt(trim(detail.empty() ? curl_easy_strerror(code) : detail), 200);
  if (code == CURLE_ABORTED_BY_CALLBACK || code == CURLE_OPERATION_TIMEDOUT) {
    response.failure = HttpResponse::Failure::kSilence;
    if (code == CURLE_ABORTED_BY_CALLBACK)
      response.cause = fmt::format("no answer for {} s", timeout_seconds);
  } else if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE) {
    response.failure = HttpResponse::Failure::kLasting;
    response.cause +=
        "; the certificates to trust are those in REQUESTS_CA_BUNDLE, CURL_CA_BUNDLE or SSL_CERT_FILE";
  } else if (code == CURLE_URL_MALFORMAT || code == CURLE_UNSUPPORTED_PROTOCOL) {
    response.failure = HttpResponse::Failure::kLasting;
  }
}

}  // namespace

std::string HttpResponse::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

std::string HttpResponse::describe() const {
  if (failure != Failure::kNone) return cause;
  const std::string message = header("x-error-message");
  return fmt::format("status {}{}{}", status, message.empty() ? "" : ", ", excerpt(message, 200));
}

HttpClient::HttpClient(const HubSettings& settings, const HubCallbacks& callbacks)
    : settings_(settings),
      callbacks_(callbacks),
      server_(url_origin(settings.endpoint)),
      curl_(new_curl_handle(), curl_easy_cleanup) {
  if (server_.empty())
    throw InputError("HF_ENDPOINT is not a URL that starts with https:// or http://. Correct or unset it");
  if (std::ranges::any_of(settings.token, [](unsigned char c) { return c <= ' ' || c > '~'; })) {
    throw InputError(
        "the token in HF_TOKEN or in the token file has a space or an unusual character. Copy it again");
  }
}

bool HttpClient::is_on_server(const std::string& url) const { return url_origin(url) == server_; }

HttpResponse HttpClient::send(const HttpRequest& request) {
  constexpr int kMostRedirects = 10;
  std::string url = settings_.endpoint.substr(0, settings_.endpoint.find_last_not_of('/') + 1) + request.path;
  bool with_token = true;
  for (int redirects = 0; redirects <= kMostRedirects; ++redirects) {
    HttpResponse response = exchange(url, request, with_token);
    if (response.redirect.empty() || (request.follow && !request.follow(response))) return response;
    const std::string origin = url_origin(response.redirect);
    if (origin.empty() || (url_origin(url).starts_with("https:") && !origin.starts_with("https:"))) {
      return {HttpResponse::Failure::kLasting, "it redirects to an address that is not HTTPS"};
    }
    with_token = with_token && origin == server_;  // nor does it return once it has left
    url = response.redirect;
  }
  return {HttpResponse::Failure::kLasting, "it redirects without end"};
}

void HttpClient::configure(const std::string& url, const HttpRequest& request) {
  constexpr double kLongestConnect = 15;  // however slow a server is to answer, it is quick to accept
  constexpr long kBufferBytes = 256 << 10;
  CURL* curl = curl_.get();
  curl_easy_reset(curl);
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_NOBODY, request.receive ? 0L : 1L);
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "burnish");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, kBufferBytes);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS,
                   std::lround(1000 * std::min(request.timeout_seconds, kLongestConnect)));
  if (request.offset > 0) curl_easy_setopt(curl, CURLOPT_RANGE, fmt::format("{}-", request.offset).c_str());
  if (settings_.proxy) curl_easy_setopt(curl, CURLOPT_PROXY, settings_.proxy->c_str());
  if (!settings_.ca_file.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAINFO, settings_.ca_file.c_str());
    curl_easy_setopt(curl, CURLOPT_PROXY_CAINFO, settings_.ca_file.c_str());
  }
  if (!settings_.ca_folder.empty()) curl_easy_setopt(curl, CURLOPT_CAPATH, settings_.ca_folder.c_str());
}

HttpResponse HttpClient::exchange(const std::string& url, const HttpRequest& request, bool with_token) {
  const std::string& token = settings_.token;
  // Sizes, ranges and digests all refer to the bytes as they are stored.
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(
      curl_slist_append(nullptr, "Accept-Encoding: identity"), curl_slist_free_all);
  if (with_token && !token.empty())
    curl_slist_append(headers.get(), ("Authorization: Bearer " + token).c_str());

  HttpTransfer transfer{request, callbacks_};
  std::array<char, CURL_ERROR_SIZE> detail{};
  CURL* curl = curl_.get();
  configure(url, request);
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail.data());
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, &HttpTransfer::on_data<&HttpTransfer::take_header>);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, &HttpTransfer::on_data<&HttpTransfer::take_body>);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, HttpTransfer::on_tick);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  const CURLcode code = curl_easy_perform(curl);

  HttpResponse& response = transfer.response;
  const char* redirect = nullptr;
  curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &redirect);
  if (code == CURLE_OK && redirect != nullptr) response.redirect = redirect;
  curl_easy_reset(curl);  // it must not keep pointers into this frame
  if (transfer.exception) std::rethrow_exception(transfer.exception);
  if (code != CURLE_OK && !transfer.stopped)
    note_failure(response, code, detail.data(), request.timeout_seconds);

  // Headers end up in messages, and a server may quote what it was sent.
  if (!token.empty() && response.header("x-error-message").find(token) != std::string::npos) {
    response.headers.erase("x-error-message");
  }
  return std::move(response);
}

}  // namespace burnish
