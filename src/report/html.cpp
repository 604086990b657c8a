#include "report/html.h"

#include <cmath>

#include "base/strings.h"

namespace burnish {

std::string Html::escape(std::string_view text) {
  // The ampersand comes first, because the other escapes contain one.
  constexpr std::pair<std::string_view, std::string_view> kEscapes[] = {
      {"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}, {"'", "&#39;"}};
  std::string escaped = printable(text);
  for (const auto& [character, entity] : kEscapes) escaped = replace_all(escaped, character, entity);
  return escaped;
}

Html html_section(std::string_view heading, const Html& body) {
  return body.empty() ? body : html("<section><h2>{}</h2>\n{}</section>\n", heading, body);
}

Html wide_table(const Html& headings, const Html& rows) {
  return html("<div class=\"card wide\"><table><thead><tr>{}</tr></thead><tbody>\n{}</tbody></table></div>\n",
              headings, rows);
}

std::string short_number(double value, int digits) {
  const double size = std::abs(value);
  if (size == 0) return "0";
  if (size >= 1e-3 && size < 999.5) return fmt::format("{:.{}g}", value, digits);
  if (size >= 999.5 && size < 1e6) return format_count(std::llround(value));
  const int exponent = static_cast<int>(std::floor(std::log10(size) + 1e-9));
  return fmt::format("{:.{}g}e{}", value / std::pow(10, exponent), digits, exponent);
}

}  // namespace burnish
