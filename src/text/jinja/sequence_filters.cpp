// The filters that go through the elements of their input.

#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/numbers.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/string_operations.h"

namespace burnish::jinja {
namespace {

std::span<const Value> input_elements(const Call& call) { return elements(call.sandbox, call.self); }

// Removes what comes before the next `separator`, and that too, from `text`.
std::string_view take_field(std::string_view& text, char separator) {
  const std::string_view field = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(field.size() + 1, text.size()));
  return field;
}

// Follows an `attribute` argument, such as "function.name" or "calls.0", into `item`.
Value follow_path(Sandbox& sandbox, Value item, const Value& path, const Value& fallback = {}) {
  const auto step = [&](const Value& key) {
    item = get_item(sandbox, item, key);
    if (item.is_undefined() && !fallback.is_none()) item = fallback;
    return item;
  };
  if (!path.is_string()) return path.is_none() ? item : step(path);
  sandbox.spend_on_bytes(path.text().size());
  for (std::string_view rest = path.text(); !rest.empty();) {
    const std::string_view name = take_field(rest, '.');
    const bool numbered = name.find_first_not_of("0123456789") == std::string_view::npos;
    const std::optional<int64_t> index = numbered ? read_integer(name, 10) : std::nullopt;
    step(index ? Value(*index) : Value(name));
  }
  return item;
}

// What the filters that sort and group compare items by.
struct SortKey {
  Sandbox& sandbox;
  Value path;
  Value case_sensitive;
  Value fallback;

  Value of(const Value& item) const {
    const Value key = follow_path(sandbox, item, path, fallback);
    return key.is_string() && !case_sensitive.truthy() ? change_case(sandbox, key.text(), Case::kLower) : key;
  }
};

// Pairs each item with its key, so that no key is worked out twice.
template <typename KeyOf>
std::span<Entry> with_keys(Sandbox& sandbox, std::span<const Value> items, KeyOf key_of) {
  Builder<Entry> keyed(sandbox, items.size());
  for (const Value& item : items) keyed.push({key_of(item), item});
  return keyed.items();
}

std::span<Entry> with_keys(std::span<const Value> items, const SortKey& key) {
  return with_keys(key.sandbox, items, [&](const Value& item) { return key.of(item); });
}

// Sorts `keyed`, and returns its items in their new order.
std::span<const Value> sort_by_keys(Sandbox& sandbox, std::span<Entry> keyed, bool reverse) {
  std::stable_sort(keyed.begin(), keyed.end(), [&](const Entry& a, const Entry& b) {
    return reverse ? std::is_lt(order(sandbox, b.key, a.key)) : std::is_lt(order(sandbox, a.key, b.key));
  });
  Builder<Value> items(sandbox, keyed.size());
  for (const Entry& entry : keyed) items.push(entry.value);
  return items.items();
}

Value filter_sort(const Call& call) {
  const auto [reverse, case_sensitive, paths] =
      call.match({{"reverse", false}, {"case_sensitive", false}, {"attribute", Value()}});
  Builder<SortKey> keys(call.sandbox);
  if (!paths.is_string()) keys.push({call.sandbox, paths, case_sensitive});
  for (std::string_view rest = paths.is_string() ? paths.text() : ""; !rest.empty();) {
    keys.push({call.sandbox, take_field(rest, ','), case_sensitive});
  }
  const std::span<Entry> keyed = with_keys(call.sandbox, input_elements(call), [&](const Value& item) {
    Builder<Value> parts(call.sandbox, keys.size());
    for (const SortKey& key : keys.items()) parts.push(key.of(item));
    return Value::list(parts.items());
  });
  return Value::list(sort_by_keys(call.sandbox, keyed, reverse.truthy()));
}

Value filter_dictsort(const Call& call) {
  const auto [case_sensitive, by, reverse] =
      call.match({{"case_sensitive", false}, {"by", "key"}, {"reverse", false}});
  if (require_string(by) != "key" && by.text() != "value") throw Fault("'dictsort' sorts by key or by value");
  const SortKey key{call.sandbox, by.text() == "key" ? 0 : 1, case_sensitive};
  const std::span<Entry> keyed = with_keys(pairs(call.sandbox, require_dict(call.self)), key);
  return Value::list(sort_by_keys(call.sandbox, keyed, reverse.truthy()));
}

Value filter_groupby(const Call& call) {
  const auto [path, fallback, case_sensitive] =
      call.match({{"attribute"}, {"default", Value()}, {"case_sensitive", false}});
  const std::span<Entry> keyed =
      with_keys(input_elements(call), {call.sandbox, path, case_sensitive, fallback});
  const std::span<const Value> items = sort_by_keys(call.sandbox, keyed, false);
  Builder<Value> groups(call.sandbox);
  for (size_t first = 0, end = 1; first < items.size(); first = end++) {
    while (end < items.size() && equal(call.sandbox, keyed[first].key, keyed[end].key)) ++end;
    const Value name = follow_path(call.sandbox, items[first], path, fallback);
    groups.push(Value::tuple(call.sandbox, {name, Value::list(items.subspan(first, end - first))}).mark());
  }
  return Value::list(groups.items());
}

std::span<Entry> keyed_input(const Call& call) {
  const auto [case_sensitive, path] = call.match({{"case_sensitive", false}, {"attribute", Value()}});
  return with_keys(input_elements(call), {call.sandbox, path, case_sensitive});
}

Value filter_unique(const Call& call) {
  Builder<Entry> seen(call.sandbox);
  Builder<Value> items(call.sandbox);
  for (const Entry& entry : keyed_input(call)) {
    if (find_entry(call.sandbox, seen.items(), entry.key) != nullptr) continue;
    seen.push(entry);
    items.push(entry.value);
  }
  return Value::generator(call.sandbox, items.items());
}

template <Operator Beats>
Value filter_extreme(const Call& call) {
  const Entry* best = nullptr;
  for (const Entry& entry : keyed_input(call)) {
    if (best == nullptr || apply_operator(call.sandbox, Beats, entry.key, best->key).truthy()) best = &entry;
  }
  return best != nullptr ? best->value : Value::undefined(call.name);
}

Value filter_sum(const Call& call) {
  auto [path, sum] = call.match({{"attribute", Value()}, {"start", 0}});
  for (const Value& item : input_elements(call)) {
    sum = apply_operator(call.sandbox, Operator::kAdd, sum, follow_path(call.sandbox, item, path));
  }
  return sum;
}

Value filter_join(const Call& call) {
  const auto [separator, path] = call.match({{"d", ""}, {"attribute", Value()}});
  const std::string_view between = to_text(call.sandbox, separator);
  Text text(call.sandbox);
  std::string_view before;
  for (const Value& item : input_elements(call)) {
    text << std::exchange(before, between) << to_text(call.sandbox, follow_path(call.sandbox, item, path));
  }
  return text.view();
}

// map, select and their kin take anything false for an empty input.
std::span<const Value> elements_if_true(const Call& call) {
  return call.self.truthy() ? input_elements(call) : std::span<const Value>();
}

// Runs `builtin` on `item`, with the arguments of `call` that follow the first `skipped`.
Value forward_call(const Builtin& builtin, const Value& item, const Call& call, size_t skipped) {
  return run_builtin(builtin, {call.sandbox, {}, item, call.positional.subspan(skipped), call.keywords});
}

Value filter_map(const Call& call) {
  Builder<Value> results(call.sandbox);
  if (call.positional.empty()) {
    const auto [path, fallback] = call.match({{"attribute"}, {"default", Value()}});
    for (const Value& item : elements_if_true(call))
      results.push(follow_path(call.sandbox, item, path, fallback));
  } else {
    const Builtin* filter = find_filter(require_string(call.positional[0]));
    for (const Value& item : elements_if_true(call)) {
      if (filter == nullptr) refuse_filter(call.positional[0].text());
      results.push(forward_call(*filter, item, call, 1));
    }
  }
  return Value::generator(call.sandbox, results.items());
}

template <bool Keeps, bool ByAttribute>
Value filter_select(const Call& call) {
  if (ByAttribute && call.positional.empty()) throw Fault("'{}' needs the name of an attribute", call.name);
  const Value path = ByAttribute ? call.positional[0] : Value();
  const size_t name_at = ByAttribute ? 1 : 0;
  const bool has_test = call.positional.size() > name_at;
  const std::string_view name = has_test ? require_string(call.positional[name_at]) : "";
  const Builtin* predicate = find_builtin(predicates(), name);
  Builder<Value> kept(call.sandbox);
  for (const Value& item : elements_if_true(call)) {
    if (has_test && predicate == nullptr) refuse_predicate(name);
    const Value tested = follow_path(call.sandbox, item, path);
    if ((has_test ? forward_call(*predicate, tested, call, name_at + 1) : tested).truthy() == Keeps) {
      kept.push(item);
    }
  }
  return Value::generator(call.sandbox, kept.items());
}

Value filter_first(const Call& call) {
  const std::span<const Value> items = elements(call.sandbox, call.bare_self());
  if (items.empty()) return Value::undefined("the first item");
  if (call.self.is(Kind::kGenerator)) call.self.unread() = items.subspan(1);
  return items.front();
}

Value filter_last(const Call& call) {
  const std::span<const Value> items = elements(call.sandbox, call.bare_self());
  return items.empty() ? Value::undefined("the last item") : items.back();
}

Value filter_length(const Call& call) { return length(call.sandbox, call.bare_self()); }

Value filter_list(const Call& call) { return Value::list(elements(call.sandbox, call.bare_self())); }

Value filter_reverse(const Call& call) {
  const Value& input = call.bare_self();
  const Value reversed = get_slice(call.sandbox, input.is_string() ? input : filter_list(call), {}, {}, -1);
  if (input.is_string() || input.is(Kind::kGenerator)) return reversed;
  return Value::generator(call.sandbox, reversed.items());
}

Value filter_items(const Call& call) {
  if (call.bare_self().is_undefined()) return Value::generator(call.sandbox, {});
  return Value::generator(call.sandbox, pairs(call.sandbox, require_dict(call.self)));
}

// `items` as a list, filled up to `size` unless `fill` is none.
Value filled_list(Sandbox& sandbox, std::span<const Value> items, size_t size, const Value& fill) {
  if (fill.is_none()) return Value::list(items);
  Builder<Value> filled(sandbox, size);
  filled.extend(items);
  while (filled.size() < size) filled.push(fill);
  return Value::list(filled.items());
}

size_t require_positive(const Call& call, const Value& count) {
  if (require_integer(count) < 1)
    throw Fault("'{}' needs a count above 0, not {}", call.name, count.integer());
  return count.integer();
}

Value filter_batch(const Call& call) {
  const auto [count, fill] = call.match({{"linecount"}, {"fill_with", Value()}});
  const size_t size = require_positive(call, count);
  Builder<Value> batches(call.sandbox);
  for (std::span<const Value> rest = input_elements(call); !rest.empty();) {
    const size_t taken = std::min(size, rest.size());
    batches.push(filled_list(call.sandbox, rest.first(taken), size, fill));
    rest = rest.subspan(taken);
  }
  return Value::generator(call.sandbox, batches.items());
}

Value filter_slice(const Call& call) {
  const auto [count, fill] = call.match({{"slices"}, {"fill_with", Value()}});
  const size_t columns = require_positive(call, count);
  std::span<const Value> rest = input_elements(call);
  const size_t shortest = rest.size() / columns;
  const size_t longer = rest.size() % columns;
  Builder<Value> slices(call.sandbox, columns);
  for (size_t i = 0; i < columns; ++i) {
    const size_t taken = shortest + (i < longer ? 1 : 0);
    slices.push(filled_list(call.sandbox, rest.first(taken), shortest + 1, fill));
    rest = rest.subspan(taken);
  }
  return Value::generator(call.sandbox, slices.items());
}

constexpr Builtin kSequenceFilters[] = {
    {"batch", filter_batch},
    {"count", filter_length},
    {"dictsort", filter_dictsort},
    {"first", filter_first},
    {"groupby", filter_groupby},
    {"items", filter_items},
    {"join", filter_join},
    {"last", filter_last},
    {"length", filter_length},
    {"list", filter_list},
    {"map", filter_map},
    {"max", filter_extreme<Operator::kGreater>},
    {"min", filter_extreme<Operator::kLess>},
    {"reject", filter_select<false, false>},
    {"rejectattr", filter_select<false, true>},
    {"reverse", filter_reverse},
    {"select", filter_select<true, false>},
    {"selectattr", filter_select<true, true>},
    {"slice", filter_slice},
    {"sort", filter_sort},
    {"sum", filter_sum},
    {"unique", filter_unique},
};

}  // namespace

Builtins sequence_filters() { return kSequenceFilters; }

}  // namespace burnish::jinja
