#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "base/log.h"

namespace burnish {

struct HubSettings {
  // Reads the variables that huggingface_hub reads; docs/hub.md lists them.
  static HubSettings from_environment();

  std::filesystem::path cache;
  std::string endpoint = "https://huggingface.co";
  std::string token;
  bool offline = false;

  // Unset, libcurl reads the usual variables itself. Empty means no proxy.
  std::optional<std::string> proxy;
  // Empty means libcurl's own.
  std::filesystem::path ca_file;
  std::filesystem::path ca_folder;

  // How long a server may be silent: asked about a file, and sending one.
  double lookup_timeout_seconds = 10;
  double download_timeout_seconds = 30;
  // Failures in a row after which to give up. The wait between them doubles.
  int attempts = 5;
  double first_wait_seconds = 0.5;
};

struct DownloadProgress {
  std::string file;
  uint64_t done = 0;
  uint64_t total = 0;  // 0 while the server has not said
};

// Each may be empty. They are called on the caller's thread.
struct HubCallbacks {
  Log log;
  // Called for every piece that arrives. A download ends with one call in which done equals total.
  std::function<void(const DownloadProgress&)> progress;
  // True ends the call in progress with Cancelled. What has arrived is kept for next time.
  std::function<bool()> cancelled;
};

}  // namespace burnish
