#include "serve/access.h"

#include <algorithm>

#include "base/machine.h"
#include "base/strings.h"
#include "hub/digest.h"
#include "serve/request.h"

namespace burnish::serve {
namespace {

std::string without_scheme(const std::string& url) {
  const size_t end = url.find("://");
  return ascii_lower(end == std::string::npos ? url : url.substr(end + 3));
}

// Of "name", "name:8000" or "[::1]:8000".
std::string name_in(const std::string& authority) {
  if (authority.starts_with('[')) return authority.substr(1, authority.find(']') - 1);
  return authority.substr(0, authority.find_first_of(":/"));
}

}  // namespace

Access::Access(const std::string& host, const std::vector<std::string>& allowed_hosts,
               const std::optional<std::string>& key)
    : is_local_(http::is_loopback(host)), own_name_(ascii_lower(host_name())) {
  if (key) key_digest_ = sha256_hex(*key);
  if (!is_local_ && !key && http::is_ip_address(host))
    throw InputError(
        "@serve.host={} lets other machines in, so it needs a key. Set BURNISH_API_KEY, or @serve.api_key",
        host);
  for (const std::string& allowed : allowed_hosts) {
    if (allowed_.emplace_back(name_in(without_scheme(allowed))).empty() ||
        allowed.find('*') != std::string::npos)
      throw InputError("@serve.allowed_hosts has \"{}\": expected whole names, such as llm.example.org",
                       excerpt(allowed));
  }
}

bool Access::is_listed(const std::string& name) const { return std::ranges::count(allowed_, name) > 0; }

// An attacker can point a name of theirs at this machine, but not an address.
void Access::check_origin(const http::Request& request) const {
  const std::string host = ascii_lower(request.host);
  const std::string name = name_in(host);
  if (!http::is_loopback(name) && !is_listed(name) &&
      (is_local_ || (!http::is_ip_address(name) && name != own_name_))) {
    throw ApiError(
        403, "", "host_not_allowed",
        fmt::format("the host \"{}\" is not this server's. Behind a proxy, add it to serve.allowed_hosts",
                    excerpt(name)));
  }
  if (!request.origin) return;
  const std::string origin = without_scheme(*request.origin);
  if (origin == host || is_listed(name_in(origin))) return;
  throw ApiError(403, "", "origin_not_allowed", "a page of another origin may not use this server");
}

// Comparing digests tells nothing of the key by the time that it takes.
void Access::check_key(const http::Request& request) const {
  constexpr std::string_view kScheme = "bearer ";
  const std::string_view given = request.authorization;
  if (!key_digest_ || (ascii_lower(given).starts_with(kScheme) &&
                       sha256_hex(trim(given.substr(kScheme.size()))) == *key_digest_))
    return;
  throw ApiError(401, "", "invalid_api_key",
                 "the API key is missing or wrong. Send it as: Authorization: Bearer KEY");
}

}  // namespace burnish::serve
