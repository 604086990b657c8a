#pragma once

#include <compare>
#include <concepts>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "text/jinja/sandbox.h"

namespace burnish::jinja {

class Object;
struct Call;
struct Entry;

// The Python types that a template can tell apart.
enum class Kind : uint8_t {
  kUndefined,
  kNone,
  kBoolean,
  kInteger,
  kHugeInteger,  // from 2^63 up. JSON schemas use these as bounds, so they print and compare
  kFloat,
  kString,
  kList,
  kTuple,
  kRange,
  kKeys,
  kValues,
  kItems,
  kDict,
  kGenerator,  // what map and select return: always true, of no length, and empty once it has been read
  kObject,
};

// A Python value in 16 bytes. It owns nothing: it points into the template, the input or the sandbox.
class Value {
 public:
  Value() = default;
  template <std::integral T>
  Value(T number) : kind_(std::same_as<T, bool> ? Kind::kBoolean : Kind::kInteger), integer_(number) {}
  Value(double number) : kind_(Kind::kFloat), real_(number) {}
  Value(std::string_view text) : Value(Kind::kString, text.data(), text.size()) {}
  Value(const char* text) : Value(std::string_view(text)) {}
  Value(const std::string&) = delete;  // it would dangle
  Value(Object* object) : kind_(Kind::kObject), object_(object) {}

  // `name` is what was looked for; an error quotes it if the value is used.
  static Value undefined(std::string_view name) { return {Kind::kUndefined, name.data(), name.size()}; }
  static Value unsigned_integer(uint64_t number);
  static Value sequence(Kind kind, std::span<const Value> items) {
    return {kind, items.data(), items.size()};
  }
  static Value list(std::span<const Value> items) { return sequence(Kind::kList, items); }
  static Value tuple(Sandbox& sandbox, std::initializer_list<Value> values);
  static Value dict(std::span<const Entry> entries);
  static Value generator(Sandbox& sandbox, std::span<const Value> items);

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_undefined() const { return is(Kind::kUndefined); }
  bool is_none() const { return is(Kind::kNone); }
  bool is_string() const { return is(Kind::kString); }
  bool is_integral() const { return is(Kind::kBoolean) || is(Kind::kInteger); }
  bool is_number() const { return kind_ >= Kind::kBoolean && kind_ <= Kind::kFloat; }
  bool is_indexed() const { return kind_ >= Kind::kList && kind_ <= Kind::kRange; }
  bool has_items() const { return kind_ >= Kind::kList && kind_ <= Kind::kItems; }

  // A marked string is Markup, which escapes what is added to it. A marked tuple is one of groupby's.
  bool marked() const { return marked_; }
  Value mark(bool marked = true) const;

  // Each of these requires the kind that it is for.
  int64_t integer() const { return integer_; }
  double real() const;  // of any number
  std::string_view text() const { return {static_cast<const char*>(data_), size_}; }
  std::span<const Value> items() const { return {static_cast<const Value*>(data_), size_}; }
  std::span<const Entry> entries() const;
  std::span<const Value>& unread() const { return *unread_; }
  Object& object() const { return *object_; }

  bool truthy() const;
  // Python's `is`.
  bool same_as(const Value& other) const;
  // With its article, for messages: "a list".
  std::string_view description() const;

 private:
  Value(Kind kind, const void* data, size_t size) : kind_(kind), size_(size), data_(data) {}

  Kind kind_ = Kind::kNone;
  bool marked_ = false;
  uint32_t size_ = 0;
  union {
    int64_t integer_ = 0;
    double real_;
    const void* data_;
    std::span<const Value>* unread_;
    Object* object_;
  };
};

struct Entry {
  Value key;
  Value value;
};

inline std::span<const Entry> Value::entries() const { return {static_cast<const Entry*>(data_), size_}; }

// A value with behaviour of its own: a macro, a function, a namespace, `loop`. It lives in the sandbox.
class Object {
 public:
  virtual std::string_view description() const = 0;
  virtual Value attribute(Sandbox& sandbox, std::string_view name);
  virtual void assign(std::string_view name, Value value);
  virtual bool callable() const { return false; }
  virtual Value call(const Call& call);
  virtual void write_repr(Text& text) const;

 protected:
  ~Object() = default;
};

// Throws "`wanted` is needed", or says what is undefined if `value` is.
[[noreturn]] void refuse_value(const Value& value, std::string_view wanted);
void require_defined(const Value& value);
int64_t require_integer(const Value& value);
std::string_view require_string(const Value& value);
std::span<const Entry> require_dict(const Value& value);

// What a `for` loop over `value` visits.
std::span<const Value> elements(Sandbox& sandbox, const Value& value);
int64_t length(Sandbox& sandbox, const Value& value);
// The (key, value) tuples of a dict.
std::span<Value> pairs(Sandbox& sandbox, std::span<const Entry> entries);

bool equal(Sandbox& sandbox, const Value& left, const Value& right);
// Throws where Python's `<` does.
std::partial_ordering order(Sandbox& sandbox, const Value& left, const Value& right);

// The value of `key`, or null.
const Value* find_entry(Sandbox& sandbox, std::span<const Entry> entries, const Value& key);
// Replaces the value of `key`, or adds it at the end.
void set_entry(Builder<Entry>& entries, const Value& key, const Value& value);

}  // namespace burnish::jinja
