#pragma once

#include <string_view>

#include "hub/http.h"
#include "hub/settings.h"

namespace burnish {

// Both throw Cancelled when the callback asks.
void check_cancelled(const HubCallbacks& callbacks);
void wait_unless_cancelled(double seconds, const HubCallbacks& callbacks);

// How long the server asks its clients to stay away: Retry-After, or the hub's RateLimit. Else 0.
double requested_wait(const HttpResponse& response);

// The hub counts requests in windows of five minutes.
inline constexpr double kLongestHubWait = 310;

// Decides whether a request is worth repeating, and waits until it is time.
class Retries {
 public:
  // The client's settings may allow fewer attempts than `most_attempts`.
  explicit Retries(const HttpClient& client, int most_attempts = INT32_MAX,
                   double longest_wait_seconds = kLongestHubWait)
      : client_(client), most_attempts_(most_attempts), longest_wait_(longest_wait_seconds) {}

  // False for a success, for a refusal that will not change, and when the attempts are spent.
  bool wait_after(const HttpResponse& response, std::string_view subject);
  // After progress, earlier failures no longer count.
  void forgive() { failures_ = 0; }

 private:
  const HttpClient& client_;
  int most_attempts_;
  double longest_wait_;
  int failures_ = 0;
};

}  // namespace burnish
