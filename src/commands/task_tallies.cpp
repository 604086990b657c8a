#include "commands/task_tallies.h"

#include "rewards/json_match.h"

namespace burnish {

std::vector<Confusion::OfClass> Confusion::classes() const {
  std::map<std::string, OfClass> by_label;
  for (const auto& [cell, count] : counts) {
    const auto& [expected, given] = cell;
    by_label[expected].rows += count;
    if (given) by_label[*given].given += count;
    if (given == expected) by_label[expected].correct += count;
  }
  std::vector<OfClass> all;
  for (const auto& [label, own] : by_label) all.emplace_back(own).label = label;
  return all;
}

double Confusion::macro_f1() const {
  const std::vector<OfClass> all = classes();
  double sum = 0;
  for (const OfClass& one : all) sum += one.f1();
  return sum / static_cast<double>(all.size());
}

int64_t Confusion::invented() const {
  int64_t total = 0;
  for (const auto& [cell, count] : counts) total += cell.second ? 0 : count;
  return total;
}

Json Confusion::to_json() const {
  const std::vector<OfClass> all = classes();
  const auto count_of = [&](const std::string& expected, const std::optional<std::string>& given) {
    const auto found = counts.find({expected, given});
    return found != counts.end() ? found->second : 0;
  };
  Json each = Json::object();
  Json labels = Json::array();
  Json matrix = Json::array();
  for (const OfClass& own : all) {
    each[own.label] = {
        {"precision", own.precision()}, {"recall", own.recall()}, {"f1", own.f1()}, {"support", own.rows}};
    labels.push_back(own.label);
    Json& row = matrix.emplace_back();
    for (const OfClass& other : all) row.push_back(count_of(own.label, other.label));
    row.push_back(count_of(own.label, std::nullopt));
  }
  return {{"macro_f1", macro_f1()},
          {"invalid", invented()},
          {"classes", each},
          {"confusion", {{"labels", labels}, {"matrix", matrix}}}};
}

std::vector<std::string> FieldTally::add(const Json& expected, const std::optional<Json>& given) {
  valid += given ? 1 : 0;
  const std::map<std::string, bool> matches = match_fields(expected, given);
  for (const auto& entry : match_fields(expected, std::nullopt)) {
    ++fields[entry.first].total;
    fields[entry.first].correct += matches.at(entry.first) ? 1 : 0;
  }
  std::vector<std::string> wrong;
  for (const auto& [name, is_right] : matches) {
    if (!is_right) wrong.push_back(name);
  }
  return wrong;
}

Json FieldTally::to_json() const {
  Json each = Json::object();
  for (const auto& [name, own] : fields)
    each[name] = {
        {"correct", own.correct}, {"total", own.total}, {"accuracy", 100.0 * own.correct / own.total}};
  return {{"valid_json", valid}, {"fields", each}};
}

}  // namespace burnish
