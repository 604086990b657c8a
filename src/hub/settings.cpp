#include "hub/settings.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "base/files.h"
#include "base/strings.h"

namespace burnish {
namespace {

// The first of these variables that is set and not empty.
std::string first_variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && !trim(value).empty()) return std::string(trim(value));
  }
  return "";
}

// $NAME and ${NAME}, as in Python's os.path.expandvars: one that is not set stays as it is.
std::string with_variables_expanded(std::string text) {
  for (size_t at = 0; (at = text.find('$', at)) != std::string::npos; ++at) {
    const bool has_braces = text[at + 1] == '{';
    const size_t begin = at + (has_braces ? 2 : 1);
    size_t end = begin;
    while (std::isalnum(static_cast<unsigned char>(text[end])) != 0 || text[end] == '_') ++end;
    const char* value =
        has_braces && text[end] != '}' ? nullptr : std::getenv(text.substr(begin, end - begin).c_str());
    if (value == nullptr) continue;
    text.replace(at, end - at + (has_braces ? 1 : 0), value);
    at += std::string_view(value).size() - 1;
  }
  return text;
}

fs::path path_variable(std::initializer_list<const char*> names, const fs::path& otherwise = {}) {
  const std::string value = first_variable(names);
  return value.empty() ? otherwise : expand_home(with_variables_expanded(value));
}

bool flag_variable(std::initializer_list<const char*> names) {
  const std::string value = ascii_lower(first_variable(names));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

double seconds_variable(const char* name, double otherwise) {
  constexpr double kLongest = 24 * 3600;  // people write huge numbers to mean "never"
  const std::string text = first_variable({name});
  if (text.empty()) return otherwise;
  if (const double seconds = parse_number<double>(text).value_or(-1); seconds >= 0) {
    return seconds == 0 ? otherwise : std::min(seconds, kLongest);
  }
  throw InputError("{} is '{}': expected a number of seconds. Correct or unset it", name, excerpt(text));
}

std::string find_token(const fs::path& home) {
  if (flag_variable({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return "";
  std::string token = first_variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  if (!token.empty()) return token;
  // In a cache that several people share, the file may be someone else's.
  const fs::path file = path_variable({"HF_TOKEN_PATH"}, home / "token");
  return access(file.c_str(), R_OK) == 0 ? std::string(trim(read_file(file))) : "";
}

// libcurl knows only where the system that built it keeps them, and a package's copy runs on others.
fs::path system_certificates() {
  for (const char* file : {"/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  // RHEL, Fedora
                           "/etc/ssl/certs/ca-certificates.crt",                 // Debian, Ubuntu, Arch
                           "/etc/ssl/ca-bundle.pem"}) {                          // SUSE
    if (access(file, R_OK) == 0) return file;
  }
  return {};
}

}  // namespace

HubSettings HubSettings::from_environment() {
  HubSettings settings;
  const fs::path caches = path_variable({"XDG_CACHE_HOME"}, expand_home("~/.cache"));
  const fs::path home = path_variable({"HF_HOME"}, caches / "huggingface");
  settings.cache = path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub");
  settings.token = find_token(home);
  settings.offline = flag_variable({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"});
  if (const std::string endpoint = first_variable({"HF_ENDPOINT"}); !endpoint.empty())
    settings.endpoint = endpoint;

  // libcurl reads every other proxy variable itself, and Python's clients read this one too.
  const std::string proxy = first_variable({"http_proxy", "HTTP_PROXY"});
  if (settings.endpoint.starts_with("http://") && !proxy.empty()) settings.proxy = proxy;

  const fs::path bundle = path_variable({"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"});
  settings.ca_folder = path_variable({"SSL_CERT_DIR"});
  (is_folder(bundle) ? settings.ca_folder : settings.ca_file) = bundle;
  if (settings.ca_file.empty()) settings.ca_file = system_certificates();

  settings.lookup_timeout_seconds = seconds_variable("HF_HUB_ETAG_TIMEOUT", settings.lookup_timeout_seconds);
  settings.download_timeout_seconds =
      seconds_variable("HF_HUB_DOWNLOAD_TIMEOUT", settings.download_timeout_seconds);
  return settings;
}

}  // namespace burnish
