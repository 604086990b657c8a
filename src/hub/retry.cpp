#include "hub/retry.h"

#include <curl/curl.h>

#include <algorithm>
#include <cmath>
#include <ctime>
#include <thread>

#include "base/error.h"
#include "base/stopwatch.h"
#include "base/strings.h"

namespace burnish {
namespace {

bool may_pass(const HttpResponse& response) {
  if (response.failure != HttpResponse::Failure::kNone)
    return response.failure != HttpResponse::Failure::kLasting;
  return response.status == 408 || response.status == 429 || response.status >= 500;
}

}  // namespace

void check_cancelled(const HubCallbacks& callbacks) {
  if (callbacks.cancelled && callbacks.cancelled()) throw Cancelled();
}

void wait_unless_cancelled(double seconds, const HubCallbacks& callbacks) {
  constexpr double kSlice = 0.05;
  const Stopwatch waited;
  do {
    check_cancelled(callbacks);
    std::this_thread::sleep_for(std::chrono::duration<double>(std::min(kSlice, seconds - waited.seconds())));
  } while (waited.seconds() < seconds);
}

double requested_wait(const HttpResponse& response) {
  const std::string retry_after = response.header("retry-after");
  if (const auto seconds = parse_number<uint64_t>(retry_after)) return static_cast<double>(*seconds);
  if (const std::time_t date = curl_getdate(retry_after.c_str(), nullptr); date > 0) {
    return std::max(0.0, std::difftime(date, std::time(nullptr)));
  }
  // As in `"resolvers";r=0;t=172`. Every answer has one, but only a 429 means that the quota is spent.
  const std::string limit = response.header("ratelimit");
  const size_t reset = limit.find("t=");
  if (response.status != 429 || reset == std::string::npos) return 0;
  const std::string rest = limit.substr(reset + 2);
  return static_cast<double>(parse_number<uint64_t>(rest.substr(0, rest.find_first_of(";, "))).value_or(0));
}

bool Retries::wait_after(const HttpResponse& response, std::string_view subject) {
  if (!may_pass(response)) return false;
  const HubSettings& settings = client_.settings();
  const double seconds =
      std::max(std::ldexp(settings.first_wait_seconds, failures_), requested_wait(response));
  failures_ +=
      response.failure == HttpResponse::Failure::kSilence ? 2 : 1;  // silence has cost a wait already
  if (failures_ >= std::min(settings.attempts, most_attempts_) || seconds > longest_wait_) return false;
  client_.callbacks().log.info("{}: {}. Trying again in {}", subject, response.describe(),
                               format_duration(std::ceil(seconds)));
  wait_unless_cancelled(seconds, client_.callbacks());
  return true;
}

}  // namespace burnish
