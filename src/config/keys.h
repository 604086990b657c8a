#pragma once

// A key is declared once, in a function beside the options that it fills:
//
//   void declare_lora_keys(Keys& key, LoraOptions& lora) {
//     key("model.lora_rank", whole(lora.rank, 1, 65536), "the width of A and B", kFixedInRun);
//
// Given settings, that line checks the user's value and stores it in the field. Given none, it lists the key
// with the field's value, and from such lists come the defaults, --help, and all that goes by a key's traits.

#include <functional>
#include <optional>
#include <type_traits>

#include "base/files.h"
#include "base/json.h"
#include "config/settings.h"

namespace burnish {

enum KeyTrait : unsigned {
  kShapesTokens = 1 << 0,    // so tokens that were cached under another value are not reused
  kChoosesRows = 1 << 1,     // so a run's value says nothing of other data
  kInPromptRecord = 1 << 2,  // stored with an adapter, which is then prompted so
  kFixedInRun = 1 << 3,      // a run cannot be resumed with another value
  kOwnToRank = 1 << 4,       // ranks may differ in it
  kDestination = 1 << 5,     // where the job writes, so each job of a sweep needs its own
  kWholeText = 1 << 6,       // taken from the command line as it was typed, braces and all
  kOpenMap = 1 << 7,         // a map with names of the user's choosing
  kMayHoldSecrets = 1 << 8,  // a saved config keeps its ${oc.env:NAME} unresolved
};

// How one field is read from a key, and its present value as a config would spell it.
struct Field {
  using Reader = std::function<void(const Settings&, std::string_view key)>;

  Field(Reader reader, Json now) : read(std::move(reader)), value(std::move(now)) {}
  // These types need no more to be said.
  Field(bool& field);
  Field(std::optional<bool>& field);  // true, false or auto
  Field(std::string& field);
  Field(std::optional<std::string>& field);  // text that is not empty, or null
  Field(std::vector<std::string>& field);
  Field(Json& field);

  Reader read;
  Json value;
};

inline constexpr int64_t kMaxCount = 1 << 30;

// For an optional field, null is a value too.
template <typename T>
Field parsed(T& field, Json now,
             const std::function<std::type_identity_t<T>(const Settings&, std::string_view)>& parse) {
  return {[&field, parse](const Settings& settings, std::string_view key) {
            constexpr bool kIsOptional = requires { field.has_value(); };
            field = kIsOptional && settings.is_null(key) ? T() : parse(settings, key);
          },
          std::move(now)};
}

// Bounds are inclusive.
template <typename T>
Field whole(T& field, int64_t min, int64_t max = kMaxCount) {
  return parsed(field, value_or_null(field), [=](const Settings& settings, std::string_view key) {
    return T(settings.integer(key, min, max));
  });
}

template <typename T>
Field number(T& field, double min, double max = Settings::kInfinity) {
  return parsed(field, value_or_null(field), [=](const Settings& settings, std::string_view key) {
    return settings.number(key, min, max);
  });
}

template <typename T>
Field above_zero(T& field, double max = Settings::kInfinity) {
  return parsed(field, value_or_null(field), [=](const Settings& settings, std::string_view key) {
    if (settings.number(key) <= 0) settings.refuse(key, "a number above 0");
    return settings.number(key, 0, max);
  });
}

// From 0 up to, but not, 1.
Field fraction(double& field);

// A value's first name is the one that a config shows.
template <typename T>
Field one_of(T& field, const std::vector<std::pair<std::string, std::type_identity_t<T>>>& choices) {
  std::vector<std::string> names;
  Json now;
  for (const auto& [name, value] : choices) {
    names.push_back(name);
    if (now.is_null() && value == field) now = name;
  }
  return parsed(field, now, [=](const Settings& settings, std::string_view key) {
    return choices[std::ranges::find(names, settings.choice(key, names)) - names.begin()].second;
  });
}

template <typename Text>
Field choice(Text& field, const std::vector<std::string>& names) {
  return parsed(field, value_or_null(field),
                [=](const Settings& settings, std::string_view key) { return settings.choice(key, names); });
}

// With ~ expanded. `expected` says what it should name.
std::string required_path(const Settings& settings, std::string_view key, std::string_view expected);
std::optional<std::string> optional_path(const Settings& settings, std::string_view key);
std::optional<std::string> optional_text(const Settings& settings, std::string_view key);

template <typename Path>
Field path(Path& field, std::string_view expected = "a name, or null") {
  return parsed(
      field, field == Path() ? Json() : value_or_null(field),
      [=](const Settings& settings, std::string_view key) { return required_path(settings, key, expected); });
}

// For a number whose default is written without a point, as an interpolation then spells it.
Field shown_whole(Field field);
// Null leaves the field as it is.
Field or_null(Field field);
// So does auto. With a word for its default, a key takes a value such as train[:1000] whole.
Field or_auto(Field field);
// For a key that takes several forms, or that is needed before the options are: its reader asks the settings.
Field read_apart(Json usual = nullptr);

class Keys {
 public:
  struct Key {
    std::string name;
    Json value;
    std::string_view help;
    unsigned traits = 0;
    bool is_shown = true;  // by --help
  };

  // Lists keys.
  Keys() = default;
  // Reads keys. The settings must outlive it.
  explicit Keys(const Settings& settings) : settings_(&settings) {}

  // Of two declarations of one name, a list keeps the first.
  void operator()(std::string_view name, const Field& field, std::string_view help = "", unsigned traits = 0);

  // Lists more keys, with the values that they have in `options`.
  template <typename Options>
  // NOLINTNEXTLINE(performance-unnecessary-value-param): `declare` needs a copy that it may change
  Keys& add(void (*declare)(Keys&, Options&), std::type_identity_t<Options> options = {}) {
    declare(*this, options);
    return *this;
  }
  // Takes the keys of a section that only `others` has. They are accepted and do nothing, so that one config
  // serves several commands.
  Keys& accept(const Keys& others, std::string_view section);
  // Each name is a key or a section.
  Keys& set_shown(bool is_shown, std::initializer_list<std::string_view> names);

  const Key* find(std::string_view name) const;
  // Of the keys that have any of the traits.
  std::set<std::string> names(unsigned traits) const;
  Json values(unsigned traits) const;
  // All the values, as a config file.
  std::string yaml() const;

 private:
  const Settings* settings_ = nullptr;
  std::vector<Key> keys_;
};

template <typename Options>
Options read_keys(const Settings& settings, void (*declare)(Keys&, Options&), Options options = {}) {
  Keys keys(settings);
  declare(keys, options);
  return options;
}

}  // namespace burnish
