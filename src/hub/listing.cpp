#include "hub/listing.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/json.h"
#include "base/strings.h"
#include "hub/names.h"

namespace burnish {
namespace {

// The hub sends a thousand entries a page, of about 300 bytes each.
constexpr size_t kMaxListingPageBytes = size_t{16} << 20;
constexpr size_t kMaxListingPages = 1000;

struct ListingPage {
  std::string body;
  std::string next_query;  // empty on the last page
};

// From `<URL>; rel="next"`. Only the query is taken, so a request and its token stay at the endpoint, also
// where a mirror passes on the hub's own links.
std::string next_page_query(std::string_view links) {
  for (size_t open = links.find('<'); open != std::string_view::npos;) {
    const size_t close = std::min(links.find('>', open), links.size());
    const std::string_view url = links.substr(open + 1, close - open - 1);
    open = links.find('<', close);
    if (links.substr(close, open - close).find("next") != std::string_view::npos)
      return std::string(url.substr(url.find('?') + 1));
  }
  return "";
}

ListingPage fetch_listing_page(HttpClient& client, const FileAddress& address, const std::string& query) {
  ListingPage page;
  const HttpRequest request{
      .path = fmt::format("/api/{}/tree/{}?{}", address.repository, url_encode(address.revision), query),
      .timeout_seconds = client.settings().download_timeout_seconds,
      .receive = [&](const HttpResponse& /*response*/, std::string_view piece) {
        return (page.body += piece).size() <= kMaxListingPageBytes;
      }};
  Retries retries(client);
  HttpResponse response;
  do {
    page.body.clear();
    response = client.send(request);
  } while (retries.wait_after(response, address.repository));
  if (response.failure != HttpResponse::Failure::kNone || response.status != 200) {
    throw InputError("{}: its files cannot be listed: {}", address.repository,
                     explain_response(response, address, client));
  }
  page.next_query = next_page_query(response.header("link"));
  return page;
}

}  // namespace

std::vector<std::string> fetch_listing(HttpClient& client, const FileAddress& address) {
  const auto refusal = [&](std::string_view cause) {
    return InputError(
        "{}: the list of files from {} {}. Check HF_ENDPOINT, or download the files and give their folder",
        address.repository, client.server(), cause);
  };
  std::vector<std::string> files;
  std::set<std::string> queries;
  for (std::string query = "recursive=true"; !query.empty();) {
    if (!queries.insert(query).second || queries.size() > kMaxListingPages) throw refusal("has no end");
    const ListingPage page = fetch_listing_page(client, address, query);
    if (!trim(page.body).starts_with('[')) throw refusal("is not a list");
    for (const Json& entry : parse_json(page.body, address.repository + ", its list of files")) {
      if (!entry.contains("type") || !entry.contains("path") || !entry["path"].is_string())
        throw refusal("has an entry without a type or a path");
      if (entry["type"] != "file") continue;
      if (!is_contained_path(files.emplace_back(entry["path"].get<std::string>())))
        throw refusal(fmt::format("has '{}', which is not a plain path", excerpt(files.back())));
    }
    query = page.next_query;
  }
  return files;
}

}  // namespace burnish
