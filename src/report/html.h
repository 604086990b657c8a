#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <type_traits>

namespace burnish {

// Markup. It is made only by html(), which escapes every string, so no text from a run can become a tag.
class Html {
 public:
  const std::string& markup() const { return markup_; }
  bool empty() const { return markup_.empty(); }
  Html& operator+=(const Html& more) {
    markup_ += more.markup_;
    return *this;
  }

  template <size_t Size, typename... Args>
  friend Html html(const char (&literal)[Size], const Args&... args);

 private:
  static std::string escape(std::string_view text);

  template <typename Value>
  static auto argument(const Value& value) {
    if constexpr (std::is_same_v<Value, Html>) {
      return std::string_view(value.markup_);
    } else if constexpr (std::is_arithmetic_v<Value>) {
      return value;
    } else {
      return escape(value);
    }
  }

  std::string markup_;
};

// Fills the {} of `literal` with numbers, text and other markup. Alone, a literal is taken as it is.
template <size_t Size, typename... Args>
Html html(const char (&literal)[Size], const Args&... args) {
  Html result;
  if constexpr (sizeof...(Args) == 0) {
    result.markup_ = literal;
  } else {
    result.markup_ = fmt::format(fmt::runtime(literal), Html::argument(args)...);
  }
  return result;
}

// A heading over `body`, or nothing if that is empty.
Html html_section(std::string_view heading, const Html& body);

// One that scrolls sideways if it must.
Html wide_table(const Html& headings, const Html& rows);

// "1.809", "2.5e-4", "12,345"
std::string short_number(double value, int digits = 4);

}  // namespace burnish
