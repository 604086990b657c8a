#include "text/jinja/value.h"

#include "base/strings.h"
#include "text/jinja/unicode.h"

namespace burnish::jinja {
namespace {

std::partial_ordering order_numbers(const Value& left, const Value& right) {
  if (left.is_integral() && right.is_integral()) return left.integer() <=> right.integer();
  return left.real() <=> right.real();
}

bool equal_dicts(Sandbox& sandbox, std::span<const Entry> left, std::span<const Entry> right) {
  return left.size() == right.size() && std::all_of(left.begin(), left.end(), [&](const Entry& entry) {
           const Value* other = find_entry(sandbox, right, entry.key);
           return other != nullptr && equal(sandbox, entry.value, *other);
         });
}

}  // namespace

Value Value::unsigned_integer(uint64_t number) {
  Value value(number);
  if (value.integer_ < 0) value.kind_ = Kind::kHugeInteger;
  return value;
}

Value Value::tuple(Sandbox& sandbox, std::initializer_list<Value> values) {
  Builder<Value> items(sandbox, values.size());
  items.extend(values);
  return sequence(Kind::kTuple, items.items());
}

Value Value::dict(std::span<const Entry> entries) { return {Kind::kDict, entries.data(), entries.size()}; }

Value Value::generator(Sandbox& sandbox, std::span<const Value> items) {
  Value value;
  value.kind_ = Kind::kGenerator;
  value.unread_ = sandbox.make<std::span<const Value>>(items);
  return value;
}

Value Value::mark(bool marked) const {
  Value value = *this;
  value.marked_ = marked;
  return value;
}

double Value::real() const {
  if (is(Kind::kFloat)) return real_;
  if (is(Kind::kHugeInteger)) return static_cast<double>(static_cast<uint64_t>(integer_));
  return static_cast<double>(integer_);
}

bool Value::truthy() const {
  if (is_undefined() || is_none()) return false;
  if (is_number()) return real() != 0;
  return is(Kind::kGenerator) || is(Kind::kObject) || size_ != 0;
}

bool Value::same_as(const Value& other) const {
  if (kind_ != other.kind_ || is_undefined()) return false;
  if (is_none() || is_number()) return is_none() || std::is_eq(order_numbers(*this, other));
  if (is(Kind::kGenerator)) return unread_ == other.unread_;
  if (is(Kind::kObject)) return object_ == other.object_;
  return data_ == other.data_ && size_ == other.size_;
}

std::string_view Value::description() const {
  switch (kind_) {
    case Kind::kUndefined: return "an undefined value";
    case Kind::kNone: return "none";
    case Kind::kBoolean: return "a boolean";
    case Kind::kInteger: return "an integer";
    case Kind::kHugeInteger: return "an integer of more than 63 bits";
    case Kind::kFloat: return "a float";
    case Kind::kString: return "a string";
    case Kind::kList: return "a list";
    case Kind::kTuple: return "a tuple";
    case Kind::kRange: return "a range";
    case Kind::kKeys:
    case Kind::kValues:
    case Kind::kItems: return "a view of a dict";
    case Kind::kDict: return "a dict";
    case Kind::kGenerator: return "a generator";
    case Kind::kObject: break;
  }
  return object_->description();
}

Value Object::attribute(Sandbox& /*sandbox*/, std::string_view name) { return Value::undefined(name); }

void Object::assign(std::string_view /*name*/, Value /*value*/) { refuse_value(this, "a namespace"); }

Value Object::call(const Call& /*call*/) { refuse_value(this, "a macro or a function"); }

void Object::write_repr(Text& /*text*/) const { throw Fault("{} cannot be printed", description()); }

void refuse_value(const Value& value, std::string_view wanted) {
  require_defined(value);
  throw Fault("expected {}, found {}", wanted, value.description());
}

void require_defined(const Value& value) {
  if (value.is_undefined()) throw Fault("'{}' is undefined", excerpt(value.text()));
}

int64_t require_integer(const Value& value) {
  if (!value.is_integral()) refuse_value(value, "an integer");
  return value.integer();
}

std::string_view require_string(const Value& value) {
  if (!value.is_string()) refuse_value(value, "a string");
  return value.text();
}

std::span<const Entry> require_dict(const Value& value) {
  if (!value.is(Kind::kDict)) refuse_value(value, "a dict");
  return value.entries();
}

std::span<const Value> elements(Sandbox& sandbox, const Value& value) {
  if (value.is_undefined()) return {};
  if (value.is(Kind::kGenerator)) return std::exchange(value.unread(), {});
  if (value.has_items()) {
    sandbox.spend_on_bytes(value.items().size_bytes());
    return value.items();
  }
  if (!value.is_string() && !value.is(Kind::kDict)) refuse_value(value, "something to iterate over");
  Builder<Value> items(sandbox, length(sandbox, value));
  if (value.is_string()) {
    for (const std::string_view character : Characters(value.text())) items.push(character);
  } else {
    for (const Entry& entry : value.entries()) items.push(entry.key);
  }
  return items.items();
}

int64_t length(Sandbox& sandbox, const Value& value) {
  if (value.is_undefined()) return 0;
  if (value.has_items()) return std::ssize(value.items());
  if (value.is(Kind::kDict)) return std::ssize(value.entries());
  if (!value.is_string()) refuse_value(value, "something with a length");
  sandbox.spend_on_bytes(value.text().size());
  return count_characters(value.text());
}

std::span<Value> pairs(Sandbox& sandbox, std::span<const Entry> entries) {
  Builder<Value> items(sandbox, entries.size());
  for (const Entry& entry : entries) items.push(Value::tuple(sandbox, {entry.key, entry.value}));
  return items.items();
}

bool equal(Sandbox& sandbox, const Value& left, const Value& right) {
  const Sandbox::Level level(sandbox);
  if (left.is_number() && right.is_number()) return std::is_eq(order_numbers(left, right));
  if (left.kind() != right.kind()) return false;
  if (left.is_undefined() || left.same_as(right)) return true;
  if (left.is_string()) {
    if (left.text().size() == right.text().size()) sandbox.spend_on_bytes(left.text().size());
    return left.text() == right.text();
  }
  if (left.is(Kind::kDict)) return equal_dicts(sandbox, left.entries(), right.entries());
  if (!left.has_items()) return false;
  const auto a = left.items();
  const auto b = right.items();
  const auto same = [&](const Value& x, const Value& y) { return equal(sandbox, x, y); };
  if (left.is_indexed()) return std::equal(a.begin(), a.end(), b.begin(), b.end(), same);
  return std::is_permutation(a.begin(), a.end(), b.begin(), b.end(), same);
}

std::partial_ordering order(Sandbox& sandbox, const Value& left, const Value& right) {
  const Sandbox::Level level(sandbox);
  if (left.is_number() && right.is_number()) return order_numbers(left, right);
  if (left.is_string() && right.is_string()) {
    sandbox.spend_on_bytes(std::min(left.text().size(), right.text().size()));
    return left.text() <=> right.text();  // UTF-8 sorts as its code points do
  }
  if (left.kind() != right.kind() || !left.is_indexed()) {
    require_defined(left);
    require_defined(right);
    throw Fault("cannot compare {} with {}", left.description(), right.description());
  }
  const auto a = left.items();
  const auto b = right.items();
  for (size_t i = 0; i < std::min(a.size(), b.size()); ++i) {
    if (!equal(sandbox, a[i], b[i])) return order(sandbox, a[i], b[i]);
  }
  return a.size() <=> b.size();
}

const Value* find_entry(Sandbox& sandbox, std::span<const Entry> entries, const Value& key) {
  for (const Entry& entry : entries) {
    if (equal(sandbox, entry.key, key)) return &entry.value;
  }
  return nullptr;
}

void set_entry(Builder<Entry>& entries, const Value& key, const Value& value) {
  for (Entry& entry : entries.items()) {
    if (equal(entries.sandbox(), entry.key, key)) {
      entry.value = value;
      return;
    }
  }
  entries.push({key, value});
}

}  // namespace burnish::jinja
