#pragma once

#include <unistd.h>

#include "base/machine.h"
#include "native/bindings.h"
#include "native/membership.h"
#include "native/turns.h"

namespace burnish::python {

// A LoadedModel that Python's threads and callbacks cannot misuse.
class SharedModel {
 public:
  using Use = Turns::Use;
  enum class Company : uint8_t { kAlone, kAllRanks };
  using Work = std::function<void(LoadedModel&, Call&)>;

  // With `on_all_ranks`, each of them makes it, and they train it together.
  SharedModel(const std::string& keys, bool on_all_ranks, nb::handle listener) {
    const JobCallbacks relay{
        .log = Log([this](LogLevel level, std::string_view text) { now().log.pass_on(level, text); }),
        .on_download = [this](const DownloadProgress& progress) { now().on_download(progress); },
        .on_phase = [this](std::string_view phase, double share) { now().on_phase(phase, share); },
        .cancelled = [this] { return now().cancelled(); }};
    Call call(listener);
    run(Use::kChanges, call, [&] {
      ModelOptions options = model_options_from(settings_from("sft", keys), relay.log);
      if (on_all_ranks) options.cluster = {.world = joined_world(), .config = Json::object()};
      model_ = std::make_unique<LoadedModel>(std::move(options), relay);
    });
  }

  ~SharedModel() {
    // In a fork, the backend would wait for threads that are not there.
    if (getpid() != process_) [[maybe_unused]]
      const LoadedModel* const left = model_.release();
    model_.reset();
    return_freed_memory();
  }
  SharedModel(const SharedModel&) = delete;
  SharedModel& operator=(const SharedModel&) = delete;

  void use(Use kind, nb::handle listener, const Work& work, Company company = Company::kAlone) {
    Call call(listener);
    run(kind, call, [&] {
      const Keeping keeping{*model_, model_->work_alone(company == Company::kAlone)};
      work(*model_, call);
    });
  }

  // Within a call on another model.
  void borrow(const Call& call, const std::function<void(LoadedModel&)>& work) {
    turns_.take(Use::kReads, call, [&] { work(*model_); });
  }

  nb::object holding(nb::handle body, nb::handle listener) {
    nb::object result;
    use(Use::kHolds, listener,
        [&](LoadedModel& /*model*/, Call& call) { call.in_python([&] { result = body(); }); });
    return result;
  }

  nb::object lending(nb::handle body) {
    nb::object result;
    turns_.lend([&] { result = body(); });
    return result;
  }

  // For work whose result is JSON.
  using Question = std::function<Json(LoadedModel&, Call&)>;
  std::string ask(Use kind, nb::handle listener, const Question& work, Company company = Company::kAlone) {
    Json result;
    use(
        kind, listener, [&](LoadedModel& model, Call& call) { result = work(model, call); }, company);
    return dump_json(result);
  }
  std::string ask_all_ranks(Use kind, nb::handle listener, const Question& work) {
    return ask(kind, listener, work, Company::kAllRanks);
  }

 private:
  // A callback's own call must leave the model as the job had it.
  struct Keeping {
    ~Keeping() { model.work_alone(was_alone); }

    LoadedModel& model;
    bool was_alone;
  };

  const JobCallbacks& now() { return turns_.callbacks(); }

  void run(Use kind, Call& call, const std::function<void()>& work) {
    if (getpid() != process_)
      throw InputError("the model was loaded by another process. Leave num_proc out, or load it in each one");
    call.run([&] { turns_.take(kind, call, work); });
  }

  Turns turns_;
  std::unique_ptr<LoadedModel> model_;
  pid_t process_ = getpid();
};

// Adds the methods that train, score and generate.
void bind_jobs(nb::class_<SharedModel>& model);

}  // namespace burnish::python
