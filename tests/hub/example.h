#pragma once

#include <cstdlib>
#include <optional>
#include <string>

#include "base/error.h"
#include "base/files.h"
#include "hub/fake_hub.h"
#include "hub/repository.h"
#include "support/support.h"

namespace burnish::test {

// An empty cache, and a hub with one small model.
class ExampleHub : public testing::Test {
 protected:
  static constexpr const char* kWeights = "model.safetensors";

  ExampleHub() {
    for (int i = 0; weights.size() < 600'000; ++i) weights += std::to_string(i);
    hub.commits[commit] = {
        {"config.json", "{}\n"}, {kWeights, weights}, {"extra/notes.txt", "notes"}, {"empty", ""}};
    hub.refs["main"] = commit;
  }

  Repository open(const std::string& name = "org/model", const std::string& revision = "main") {
    return {name, revision, settings, callbacks};
  }

  // Applies `change` to the next `times` replies that carry a file's content.
  void spoil_content(int times, const std::function<void(Reply&)>& change) {
    hub.tamper = [=](const SeenRequest& request, Reply& reply) mutable {
      if (request.method == "GET" && request.path.starts_with("/content/") && times-- > 0) change(reply);
    };
  }

  void always_answer(const Reply& fixed) {
    hub.tamper = [fixed](const SeenRequest&, Reply& reply) { reply = fixed; };
  }

  const std::string commit = std::string(40, 'a');
  std::string weights;
  TemporaryFolder cache;
  const fs::path stored = cache.path() / "models--org--model";
  FakeHub hub;
  RecordingLog log;
  HubSettings settings{
      .cache = cache.path(), .endpoint = hub.front.url(), .proxy = "", .first_wait_seconds = 0};
  HubCallbacks callbacks{log.log};
};

}  // namespace burnish::test
