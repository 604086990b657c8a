#include "data/rows/image_values.h"

#include <algorithm>
#include <climits>

#include "base/error.h"
#include "base/strings.h"
#include "data/rows/columns.h"
#include "image/codecs.h"
#include "image/data_url.h"
#include "text/chat.h"

namespace burnish {
namespace {

bool is_image_part(const Json& part) {
  const std::string_view type = part.is_object() ? text_field(part, "type") : "";
  return type == "image" || type == "image_url" || type == "input_image";
}

const Json& first_filled(const Json& object, std::initializer_list<const char*> keys) {
  static const Json kNothing;
  for (const char* key : keys) {
    if (object.contains(key) && !is_blank(object[key])) return object[key];
  }
  return kNothing;
}

const Json& image_of_part(const Json& part) {
  return first_filled(part, {"image", "image_url", "url", "path"});
}

bool may_be_messages_with_images(const Json& value) {
  if (!value.is_string()) return false;
  const std::string_view text = trim_start(value.get_ref<const std::string&>());
  return text.starts_with("[{") && text.find("image") != std::string_view::npos;
}

bool has_image_parts(const Json& message) {
  if (!message.is_object()) return false;
  const Json& content = first_filled(message, {"content", "value"});
  return !first_filled(message, {"images"}).is_null() ||
         (content.is_array() && std::any_of(content.begin(), content.end(), is_image_part));
}

bool holds_image_parts(const Json& value) {
  return value.is_array() ? std::any_of(value.begin(), value.end(), has_image_parts) : has_image_parts(value);
}

void lift_listed_images(Json& message, Json& content) {
  if (first_filled(message, {"images"}).is_null()) return;
  Json parts = Json::array();
  for (Json& image : images_in_column(message["images"]))
    parts.push_back({{"type", "image"}, {"image", std::move(image)}});
  if (content.is_array()) parts.insert(parts.end(), content.begin(), content.end());
  if (content.is_string()) parts.push_back({{"type", "text"}, {"text", content}});
  content = std::move(parts);
  message["images"] = nullptr;
}

// An address counts only under a name that says so, since text often comes with a page's thumbnail.
bool looks_like_image(const Json& value, std::string_view name) {
  if (value.is_array()) return !value.empty() && looks_like_image(value.front(), name);
  if (value.is_object())
    return value.contains("bytes") && value.contains("path") &&
           (looks_like_image(value["bytes"], name) || looks_like_image(value["path"], name));
  if (value.is_binary())
    return has_image_signature(
        {reinterpret_cast<const char*>(value.get_binary().data()), value.get_binary().size()});
  if (!value.is_string()) return false;
  const std::string_view text = value.get_ref<const std::string&>();
  if (text.starts_with("data:image/")) return true;
  const std::string ending = ascii_lower(text.substr(std::min(text.rfind('.'), text.size())));
  return (ending == ".png" || ending == ".jpg" || ending == ".jpeg" || ending == ".webp") &&
         (text.find("://") == std::string_view::npos || ascii_lower(name).starts_with("im"));
}

bool is_ignored_column(std::string_view name, std::span<const std::string> ignored) {
  return std::ranges::any_of(ignored, [&](const std::string& other) { return same_column(name, other); });
}

}  // namespace

std::string image_column(const Json& row, std::span<const std::string> ignored) {
  const Columns columns(row, ignored);
  for (const std::string& name : {columns.find_filled({"images", "image"}), columns.find("images", true)}) {
    if (!name.empty()) return name;
  }
  return columns.find("image", true);
}

Json images_in_column(const Json& value) {
  if (value.is_array()) return value;
  if (is_blank(value)) return Json::array();
  const Json list =
      value.is_string() ? Json::parse(value.get_ref<const std::string&>(), nullptr, false) : Json();
  return list.is_array() ? list : Json::array({value});
}

void for_each_image_part(Json& row, std::span<const std::string> ignored,
                         const std::function<void(Json& part, const Json& image)>& visit) {
  const auto visit_message = [&](Json& message) {
    if (!has_image_parts(message)) return;
    Json& content = message[message.contains("value") && !message.contains("content") ? "value" : "content"];
    lift_listed_images(message, content);
    for (Json& part : content) {
      if (is_image_part(part)) visit(part, image_of_part(part));
    }
  };
  for (const auto& [name, value] : row.items()) {
    if (is_ignored_column(name, ignored)) continue;
    if (may_be_messages_with_images(value)) {
      if (Json list = Json::parse(value.get_ref<const std::string&>(), nullptr, false);
          holds_image_parts(list))
        value = std::move(list);
    }
    value.is_array() ? static_cast<void>(std::ranges::for_each(value, visit_message)) : visit_message(value);
  }
}

bool may_have_images(const Json& row, std::span<const std::string> ignored) {
  if (!row.is_object()) return false;
  return std::ranges::any_of(row.get_ref<const Json::object_t&>(), [&](const auto& column) {
    const auto& [name, value] = column;
    return (same_column(name, "images") || same_column(name, "image") || holds_image_parts(value) ||
            may_be_messages_with_images(value)) &&
           !is_ignored_column(name, ignored);
  });
}

Json images_of_row(const Json& row, std::span<const std::string> ignored) {
  if (!may_have_images(row, ignored)) return Json::array();
  const std::string column = image_column(row, ignored);
  Json images = images_in_column(column.empty() ? Json() : row[column]);
  Json copy = row;
  for_each_image_part(copy, ignored, [&](Json& /*part*/, const Json& image) {
    if (!image.is_null()) images.push_back(image);
  });
  return images;
}

std::variant<fs::path, std::string> path_or_bytes(const Json& image) {
  constexpr std::string_view kFileScheme = "file://";
  if (image.is_object()) return path_or_bytes(first_filled(image, {"bytes", "path", "url"}));
  if (image.is_binary()) return std::string(image.get_binary().begin(), image.get_binary().end());
  if (!image.is_string() || is_blank(image))
    throw InputError("expected a path, a data: URL or the bytes of an image, found {}",
                     describe_value(image));
  std::string_view text = trim(image.get_ref<const std::string&>());
  if (is_data_url(text)) return bytes_of_data_url(text);
  if (text.starts_with(kFileScheme)) text.remove_prefix(kFileScheme.size());
  if (text.find("://") != std::string_view::npos)
    throw InputError(
        "{} is a URL, and none is ever fetched. Download the image, and give it as a path or a data: URL",
        excerpt(text));
  const bool is_base64 = text.size() > 40 && text.find('.') == std::string_view::npos &&
                         (text.starts_with("iVBOR") || text.starts_with("/9j/") || text.starts_with("UklGR"));
  if (is_base64 || text.size() >= PATH_MAX || text.find('\0') != std::string_view::npos)
    throw InputError("{} is no path. Put data:image/png;base64, before an image in base64", excerpt(text));
  return fs::path(replace_all(text, "\\", "/"));  // as Windows writes them
}

void name_as_images(Json& row, const std::string& column) {
  const std::string own = row.is_object() ? Columns(row, {}).find(column, true) : "";
  if (own.empty()) return;
  Json images = std::move(row[own]);
  row.erase(own);
  row["images"] = std::move(images);
}

std::string likely_image_column(const Columns& columns, const std::vector<std::string>& used) {
  for (const auto& column : columns.row().items()) {
    const std::string& name = column.key();
    if (looks_like_image(column.value(), name) && !columns.find(name).empty() &&
        std::ranges::count(used, name) == 0)
      return name;
  }
  return "";
}

std::optional<fs::path> path_of_image(const Json& image) try {
  const std::variant<fs::path, std::string> source = path_or_bytes(image);
  const fs::path* path = std::get_if<fs::path>(&source);
  return path != nullptr ? std::optional(*path) : std::nullopt;
} catch (const InputError&) {
  return std::nullopt;
}

Json without_images(Json row, std::span<const std::string> ignored) {
  if (!may_have_images(row, ignored)) return row;
  if (const std::string column = image_column(row, ignored); !column.empty()) row[column] = nullptr;
  for_each_image_part(row, ignored, [](Json& part, const Json& /*image*/) { part = ""; });
  return row;
}

void make_images_portable(Json& row, const fs::path& folder) {
  if (!may_have_images(row, {})) return;
  const auto portable = [&](const Json& image) -> Json {
    try {
      const std::variant<fs::path, std::string> source = path_or_bytes(image);
      if (const auto* bytes = std::get_if<std::string>(&source)) return to_data_url("image/*", *bytes);
      const fs::path path = fs::absolute(folder / std::get<fs::path>(source));
      return is_taken(path) ? Json(path.string()) : image;
    } catch (const InputError&) {
      return image;  // the column may be of something else, and a trainer will say so
    }
  };
  for_each_image_part(row, {}, [&](Json& part, const Json& image) {
    if (!image.is_null()) part = {{"type", "image"}, {"image", portable(image)}};
  });
  const std::string column = image_column(row, {});
  if (column.empty()) return;
  Json images = images_in_column(row[column]);
  std::ranges::transform(images, images.begin(), portable);
  if (!images.empty()) row[column] = images.size() == 1 && !row[column].is_array() ? images.front() : images;
}

void drop_image_bytes(Json& value) {
  constexpr size_t kKeptOfUrl = 32;
  if (value.is_binary()) value = nullptr;
  if (value.is_string() && value.get_ref<const std::string&>().starts_with("data:image/"))
    value = value.get_ref<const std::string&>().substr(0, kKeptOfUrl);
  if (value.is_structured()) std::ranges::for_each(value, drop_image_bytes);
}

}  // namespace burnish
