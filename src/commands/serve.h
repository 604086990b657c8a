#pragma once

#include "commands/command.h"
#include "http/server.h"
#include "serve/served_models.h"

namespace burnish {

struct ServeOptions {
  std::string host = "127.0.0.1";
  int port = 8000;
  std::optional<std::string> api_key;
  std::vector<std::string> allowed_hosts;
  std::optional<std::string> name;
  Json adapters;
  std::optional<int64_t> context;
  std::optional<int64_t> batch_size;
  int64_t queue = 256;
  http::Limits limits;
  std::optional<uint64_t> body_bytes;

  ModelOptions model;                       // with the first adapter
  std::vector<serve::ModelToServe> served;  // the base last
};

ServeOptions read_serve_options(const Settings& settings, const Log& log);

GenerationPlan dry_run_serve(const ServeOptions& options, const JobCallbacks& callbacks);

// Calls `on_ready` with the `url` and the `models`. Once it is cancelled, it answers what it has, and
// returns.
void run_serve(const ServeOptions& options, const JobCallbacks& callbacks,
               const std::function<void(const Json&)>& on_ready);

extern const Command kServeCommand;

}  // namespace burnish
