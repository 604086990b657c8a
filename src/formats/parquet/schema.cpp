#include "formats/parquet/schema.h"

#include <set>

#include "base/json.h"
#include "base/strings.h"
#include "formats/byte_reader.h"

namespace burnish::parquet {
namespace {

class SchemaReader {
 public:
  explicit SchemaReader(std::span<const SchemaElement> elements) : rest_(elements) {}

  Schema run() && {
    SchemaElement root = take();
    root.meaning = Meaning::kPlain;
    schema_.row = root.children > 0 ? read_present(root, {}) : Field{.kind = Field::Kind::kStruct};
    if (!rest_.empty()) refuse_damaged("its schema has fields of no column");
    return std::move(schema_);
  }

 private:
  struct Levels {
    int definition = 0;
    int repetition = 0;
    int depth = 0;
  };

  const SchemaElement& take() {
    if (rest_.empty()) refuse_damaged("its schema ends early");
    const SchemaElement& element = rest_.front();
    if (valid_utf8_prefix(element.name) < element.name.size()) refuse_damaged("a column's name is not UTF-8");
    rest_ = rest_.subspan(1);
    return element;
  }

  Field read_field(Levels levels) {
    const SchemaElement& element = take();
    if (++levels.depth > kMaxJsonDepth)
      throw InputError("a column is nested more than {} deep. Keep only the columns to train on",
                       kMaxJsonDepth);
    if (levels.depth == 1) column_ = element.name;
    if (element.repetition != Repetition::kRequired) ++levels.definition;
    if (element.repetition != Repetition::kRepeated) return read_present(element, levels);
    ++levels.repetition;
    Field list{Field::Kind::kList, element.name, levels.definition - 1, levels.repetition};
    list.first_leaf = schema_.leaves.size();
    list.children.push_back(read_present(element, levels));
    list.end_leaf = schema_.leaves.size();
    return list;
  }

  // The element as if it were neither optional nor repeated: `levels` have counted that.
  Field read_present(const SchemaElement& element, const Levels& levels) {
    Field field{.name = element.name, .definition = levels.definition, .first_leaf = schema_.leaves.size()};
    if (element.children == 0) {
      if (!element.type) refuse_damaged("a column has no type");
      schema_.leaves.push_back({element, column_, levels.definition, levels.repetition});
    } else if (element.children == 1 && !rest_.empty() && rest_.front().repetition == Repetition::kRepeated &&
               (element.meaning == Meaning::kList || element.meaning == Meaning::kMap)) {
      return read_collection(element, levels);
    } else {
      field.kind = Field::Kind::kStruct;
      std::set<std::string> names;
      for (int64_t i = 0; i < element.children; ++i) {
        const std::string& name = field.children.emplace_back(read_field(levels)).name;
        if (!names.insert(name).second)
          throw InputError("two columns are named \"{}\", so one would be lost. Rename one", excerpt(name));
      }
    }
    field.end_leaf = schema_.leaves.size();
    return field;
  }

  // Today's writers wrap each item of a list in a group of one. Older ones did not, and the format's rules
  // tell which it is by the repeated field's shape and name.
  Field read_collection(const SchemaElement& element, const Levels& levels) {
    const SchemaElement& repeated = rest_.front();
    const bool wraps_item = repeated.children == 1 && rest_.size() > 1 &&
                            rest_[1].repetition != Repetition::kRepeated && repeated.name != "array" &&
                            repeated.name != element.name + "_tuple";
    Field list = read_field(levels);
    list.name = element.name;
    Field& item = list.children.front();
    if (element.meaning == Meaning::kMap && repeated.children == 2) {
      list.kind = Field::Kind::kMap;
    } else if (wraps_item) {
      item = Field(std::move(item.children.front()));
    }
    return list;
  }

  std::span<const SchemaElement> rest_;
  std::string column_;
  Schema schema_;
};

}  // namespace

Schema read_schema(std::span<const SchemaElement> elements) { return SchemaReader(elements).run(); }

}  // namespace burnish::parquet
