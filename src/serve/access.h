#pragma once

#include "http/server.h"

namespace burnish::serve {

// Who may use the server. A page of another origin may not, nor one whose name has been pointed at this
// machine.
class Access {
 public:
  // Throws an InputError if others could reach `host`, and there is no key.
  Access(const std::string& host, const std::vector<std::string>& allowed_hosts,
         const std::optional<std::string>& key);

  // Each throws an ApiError.
  void check_origin(const http::Request& request) const;
  void check_key(const http::Request& request) const;

 private:
  bool is_listed(const std::string& name) const;

  bool is_local_;
  std::vector<std::string> allowed_;
  std::string own_name_;
  std::optional<std::string> key_digest_;
};

}  // namespace burnish::serve
