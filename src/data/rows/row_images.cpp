#include "data/rows/row_images.h"

#include "base/error.h"
#include "base/strings.h"
#include "data/rows/columns.h"
#include "data/rows/image_values.h"
#include "text/chat/image_parts.h"

namespace burnish {
namespace {

constexpr size_t kMostSentImages = 64;

// The table of a row that has been read.
constexpr const char* kPictures = "images";
constexpr const char* kListed = "listed";     // the column's
constexpr const char* kInParts = "in_parts";  // those that the messages hold
constexpr const char* kMayLead = "may_lead";  // as in TRL, those of plain text need no placeholders
constexpr const char* kSeal = "seal";         // a binary value with a subtype, which no file can hold
constexpr std::string_view kUsualPlaceholder =
    "<image>";  // LLaVA's, which LLaMA-Factory and ms-swift use too

bool has_typed_parts(const Json& value) {
  if (value.is_object()) return role_of(value) == "user" && value.value("content", Json()).is_array();
  return value.is_array() && std::any_of(value.begin(), value.end(), has_typed_parts);
}

[[noreturn]] void refuse_image_count(size_t images, size_t placeholders) {
  throw InputError(
      R"(it has {} and {}. Give each image one part {{"type": "image"}}, or one <image> in the text)",
      counted(static_cast<int64_t>(images), "image"),
      counted(static_cast<int64_t>(placeholders), "placeholder"));
}

std::string text_of_picture(const Picture& picture) {
  return picture.processor().text_of(picture.facts.tiling);
}

}  // namespace

bool has_pictures(const Json& row) {
  const auto table = row.find(kPictures);
  if (table == row.end() || !table->contains(kSeal)) return false;
  return (*table)[kSeal].is_binary() && (*table)[kSeal].get_binary().has_subtype();
}

RowImages::RowImages(const ImageSupport& support, const DataOptions& options, bool are_sent)
    : why_none_(support.why_none),
      ignored_(options.ignored_columns),
      is_off_(!options.image_column),
      are_sent_(are_sent) {
  if (!support.processor) return;
  std::vector<fs::path> folders;
  if (options.cache_folder && options.may_write_cache) folders = {nearest_existing(*options.cache_folder)};
  store_ = std::make_shared<PictureStore>(support.processor->bounded(options.max_image_tokens), folders,
                                          are_sent ? kMostSentPixels : kMostPixels);
}

std::optional<Json> RowImages::read(const Json& row, const std::optional<fs::path>& folder) const {
  if (is_off_ || !may_have_images(row, ignored_)) return std::nullopt;
  Json result = row;
  Json table = {{kListed, Json::array()}, {kInParts, Json::array()}};
  const auto add = [&](const Json& image, const char* list) {
    const size_t number = table[kListed].size() + table[kInParts].size() + 1;
    if (are_sent_ && number > kMostSentImages)
      throw InputError("a conversation may have {} images. Leave out the earlier ones", kMostSentImages);
    try {
      const std::variant<fs::path, std::string> source = path_or_bytes(image);
      const fs::path* path = std::get_if<fs::path>(&source);
      if (path != nullptr && !folder)
        throw InputError("only a data: URL is taken here, as in data:image/png;base64,...");
      const Picture picture = path != nullptr ? store_->add_file((*folder / *path).lexically_normal())
                                              : store_->add_bytes(std::get<std::string>(source));
      const std::string record = picture.record();
      table[list].push_back(Json::binary({record.begin(), record.end()}, picture.facts.key));
      return picture.facts.key;
    } catch (const InputError& error) {
      throw InputError(error.at(fmt::format("image {}", number)));
    }
  };
  bool has_parts = false;
  for_each_image_part(result, ignored_, [&](Json& part, const Json& image) {
    if (!store_) throw InputError("a message has an image, but {}", why_none_);
    has_parts = true;
    part = {{"type", "text"},
            {"text", image_mark(image.is_null() ? std::nullopt : std::optional(add(image, kInParts)))}};
  });
  const std::string column = image_column(row, ignored_);
  if (!store_ || (column.empty() && !has_parts))
    return std::nullopt;  // an unread column is refused with the row's form
  for (const Json& image : column.empty() ? Json::array() : images_in_column(row[column]))
    add(image, kListed);
  table[kMayLead] = std::none_of(row.begin(), row.end(), has_typed_parts);
  table[kSeal] = Json::binary({}, 0);
  result.erase(column);
  result[kPictures] = std::move(table);
  return result;
}

Pictures RowImages::open(const Json& records) const {
  Pictures pictures;
  for (const Json& record : records)
    pictures.push_back(store_->open(std::string(record.get_binary().begin(), record.get_binary().end())));
  return pictures;
}

Pictures RowImages::listed(const Json& row) const {
  return has_pictures(row) ? open(row[kPictures][kListed]) : Pictures();
}

// Returns how many marks then wait for an image of the column.
size_t RowImages::mark_placeholders(std::string& text) const {
  text =
      replace_all(replace_all(text, store_->processor().part, image_mark()), kUsualPlaceholder, image_mark());
  size_t count = 0;
  replace_image_marks(text, [&](std::optional<uint64_t> key) {
    count += key ? 0 : 1;
    return "";
  });
  return count;
}

Pictures RowImages::mark(const Json& row, Json& messages) const {
  if (!has_pictures(row)) return {};
  Pictures column = listed(row);
  const Pictures in_parts = open(row[kPictures][kInParts]);
  const auto find_in_parts = [&](uint64_t key) {
    return std::ranges::find(in_parts, key, [](const auto& picture) { return picture->facts.key; });
  };
  std::vector<std::string*> texts;
  size_t placeholders = 0;
  for (Json& message : messages) {
    if (!message["content"].is_string()) continue;
    std::string& text = message["content"].get_ref<std::string&>();
    if (role_of(message) != "assistant" && role_of(message) != "system") {
      placeholders += mark_placeholders(*texts.emplace_back(&text));
    } else if (replace_image_marks(text, [](std::optional<uint64_t> /*key*/) { return ""; }) != text) {
      throw InputError("the {}'s message has an image, where models take none. Move it to the user's",
                       role_of(message));
    }
  }
  const auto question =
      std::find_if(messages.begin(), messages.end(), [](const Json& one) { return role_of(one) == "user"; });
  if (placeholders == 0 && row[kPictures][kMayLead] == true && in_parts.empty() &&
      question != messages.end()) {
    for (; placeholders < column.size(); ++placeholders)
      (*question)["content"].get_ref<std::string&>().insert(0, image_mark());
  }
  // Images in parts go to the placeholders in the text, if each has one.
  if (column.empty() && placeholders == in_parts.size()) {
    column = in_parts;
    for (std::string* text : texts)
      *text = replace_image_marks(*text, [](std::optional<uint64_t> key) { return key ? "" : image_mark(); });
  }
  // A column may only repeat the images that the parts hold.
  const bool repeats = std::ranges::all_of(
      column, [&](const auto& picture) { return find_in_parts(picture->facts.key) != in_parts.end(); });
  if (placeholders != column.size() && (placeholders > 0 || !repeats))
    refuse_image_count(column.empty() ? in_parts.size() : column.size(), placeholders);

  Pictures pictures;
  auto next = column.begin();
  for (std::string* text : texts) {
    *text = replace_image_marks(*text, [&](std::optional<uint64_t> key) {
      if (key && find_in_parts(*key) == in_parts.end())
        throw InputError("its text has Unicode's noncharacters. Remove them");
      return image_mark(pictures.emplace_back(key ? *find_in_parts(*key) : *next++)->facts.key);
    });
  }
  return pictures;
}

Pictures RowImages::write_into(const Json& row, std::string& text) const {
  if (!has_pictures(row)) return {};
  Json messages = Json::array({make_message("user", text)});
  Pictures pictures = mark(row, messages);
  auto next = pictures.begin();
  text = replace_image_marks(text_field(messages[0], "content"), [&](std::optional<uint64_t> /*key*/) {
    return replace_all(store_->processor().part, store_->processor().marker, text_of_picture(**next++));
  });
  return pictures;
}

Pictures pictures_in(const Json& messages, const Pictures& pictures) {
  Pictures first;
  for (const Json& message : pictures.empty() ? Json::array() : messages) {
    replace_image_marks(text_field(message, "content"), [&](std::optional<uint64_t> /*key*/) {
      first.push_back(pictures.at(first.size()));
      return "";
    });
  }
  return first;
}

void expand_pictures(std::span<ChatText> texts, const Pictures& pictures) {
  if (pictures.empty()) return;
  std::vector<std::string> expansions;
  for (const std::shared_ptr<const Picture>& picture : pictures)
    expansions.push_back(text_of_picture(*picture));
  for (ChatText& text : texts) {
    if (const size_t shown = expand_images(text, pictures.front()->processor().marker, expansions);
        shown > pictures.size() || (shown < pictures.size() && &text == &texts.back()))
      throw InputError(
          "it has {}, and the chat template shows {}. Put them in the user's messages, or set "
          "@model.chat_template",
          counted(std::ssize(pictures), "image"), shown);
  }
}

void place_pictures(RowExamples& encoded) {
  if (encoded.pictures.empty() || encoded.examples.empty()) return;
  for (Example& example : encoded.examples) {
    example.images = find_image_runs(example.ids, encoded.pictures);
    for (const ImageRun& run : example.labels.empty() ? ImageRuns() : example.images)
      std::fill_n(&example.labels[run.first], run.tokens(), kIgnoredLabel);
  }
  const auto shown =
      static_cast<size_t>(std::ranges::count(encoded.examples.back().images, 0, &ImageRun::tile));
  if (!encoded.needs.used && shown != encoded.pictures.size())
    refuse_image_count(encoded.pictures.size(), shown);
}

}  // namespace burnish
