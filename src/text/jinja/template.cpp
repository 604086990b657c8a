#include "text/jinja/template.h"

#include "text/jinja/interpreter.h"

namespace burnish::jinja {
namespace {

Value view_string(Sandbox& sandbox, std::string_view text) {
  check_text_size(text.size());
  sandbox.allow_for_input(text.size());
  return text;
}

// The strings of the result point into `json`.
Value view_json(Sandbox& sandbox, const Json& json) {
  sandbox.allow_for_input(1);
  const Sandbox::Level level(sandbox);
  if (json.is_string()) return view_string(sandbox, json.get_ref<const std::string&>());
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_unsigned()) return Value::unsigned_integer(json.get<uint64_t>());
  if (json.is_number_integer()) return json.get<int64_t>();
  if (json.is_number_float()) return json.get<double>();
  if (json.is_array()) {
    Builder<Value> items(sandbox, json.size());
    for (const Json& item : json) items.push(view_json(sandbox, item));
    return Value::list(items.items());
  }
  if (!json.is_object()) return {};
  Builder<Entry> entries(sandbox, json.size());
  for (const auto& [key, value] : json.get_ref<const Json::object_t&>()) {
    entries.push({view_string(sandbox, key), view_json(sandbox, value)});
  }
  return Value::dict(entries.items());
}

// Line 0 is before the template has started: the fault is in its variables.
std::string locate_fault(const Program& program, int line, const Fault& fault) {
  if (line == 0) return fmt::format("{}, in its variables: {}", program.name, fault.what());
  return fmt::format("{}, line {}: {}", program.name, line, fault.what());
}

}  // namespace

Template::Template(std::string_view source, std::string name) {
  auto program = std::make_shared<Program>();
  program->name = std::move(name);
  int line = 0;
  try {
    parse_program(source, *program, line);
  } catch (const Fault& fault) {
    throw InputError("{}", locate_fault(*program, line, fault));
  }
  program_ = std::move(program);
}

Rendered Template::render(const Json& variables, std::time_t now, Undefined undefined) const {
  Sandbox sandbox(now);
  int line = 0;
  try {
    Interpreter interpreter(*program_, sandbox, line, undefined == Undefined::kRefused);
    for (const Entry& variable : require_dict(view_json(sandbox, variables))) {
      interpreter.define(variable.key.text(), variable.value);
    }
    const Output output = interpreter.run();
    const std::span<const ByteRange> generated = output.generated.items();
    return {std::string(output.text.view()), {generated.begin(), generated.end()}};
  } catch (const Refusal& refusal) {
    throw RaisedError("{}", locate_fault(*program_, line, refusal));
  } catch (const Fault& fault) {
    throw InputError("{}", locate_fault(*program_, line, fault));
  }
}

bool Template::has_generation_blocks() const { return program_->has_generation_blocks; }

}  // namespace burnish::jinja
