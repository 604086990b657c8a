#pragma once

// Where a row has images, in each of the ways that people write them.

#include <functional>
#include <span>
#include <variant>

#include "base/files.h"
#include "base/json.h"
#include "data/rows/columns.h"

namespace burnish {

// "images" or "image" as the row spells it, even if it is null. Empty if it has neither, or ignores them.
std::string image_column(const Json& row, std::span<const std::string> ignored);

// Its images. A table may hold the list as JSON text.
Json images_in_column(const Json& value);

// Calls visit(part, image) for each part of a message that stands for an image. That is null unless the part
// holds it. Messages that were JSON text are parsed, and Ollama's "images" become parts.
void for_each_image_part(Json& row, std::span<const std::string> ignored,
                         const std::function<void(Json& part, const Json& image)>& visit);

// Quick, and true at least where those find any.
bool may_have_images(const Json& row, std::span<const std::string> ignored);

// Those of its column and of its parts.
Json images_of_row(const Json& row, std::span<const std::string> ignored);

// An image is a path or a data: URL, or is in an object's "bytes", "path" or "url". A URL of any other kind
// is an InputError.
std::variant<fs::path, std::string> path_or_bytes(const Json& image);

// The row as if it had none, for a plan without a tokenizer.
Json without_images(Json row, std::span<const std::string> ignored);

// With null for the bytes that Parquet gives, and only the start of a data: URL, for a row that is kept.
void drop_image_bytes(Json& value);

// Gives that column the usual name, if the row has it.
void name_as_images(Json& row, const std::string& column);
// A column under another name whose value can hardly be anything else. Empty if there is none.
std::string likely_image_column(const Columns& columns, const std::vector<std::string>& used);

// Nothing if it is given in another way, or wrongly.
std::optional<fs::path> path_of_image(const Json& image);

// For a row that leaves its file behind: bytes become data: URLs, and paths start from `folder`.
void make_images_portable(Json& row, const fs::path& folder);

}  // namespace burnish
