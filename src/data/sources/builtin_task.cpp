#include "data/sources/builtin_task.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/random.h"

namespace burnish {
namespace {

constexpr size_t kBuiltinRows = 400;
constexpr uint64_t kBuiltinSeed = 1;

constexpr std::array kGuests = {"Maya",  "Omar",  "Lucy",  "Ivan",  "Nina",  "Hugo", "Sara", "Felix",
                                "Rosa",  "David", "Alice", "Marco", "Elena", "Tom",  "Chen", "Laura",
                                "Peter", "Julia", "Sam",   "Clara", "Ali",   "Emma", "Leo",  "Grace"};
constexpr std::array kPartySizes = {"two", "three", "four", "five", "six", "seven", "eight", "nine"};
constexpr std::array kWeekdays = {"Monday", "Tuesday",  "Wednesday", "Thursday",
                                  "Friday", "Saturday", "Sunday"};
constexpr std::array kBookingHours = {"11am", "12pm", "1pm", "2pm", "5pm", "6pm", "7pm", "8pm", "9pm"};
constexpr std::array kBookingPhrasings = {
    "Book a table for {size} on {day} at {time} under {name}.",
    "This is {name}. Can I get a table for {size} at {time} on {day}?",
    "{day} at {time}, {size} people, in the name of {name} please.",
    "We are {size} and would like to come on {day} at {time}. I'm {name}.",
    "Please reserve {size} seats for {name}, {day} {time}.",
    "Hi, {name} here. Any room at {time} on {day}? We'd be {size}.",
    "A party of {size} needs a table at {time} this {day}. Ask for {name}.",
    "Put {name} down for {day}, {time}, with seats for {size}.",
    "At {time} on {day}, {name} wants a table for {size}.",
    "Do you have space for {size} on {day}? {time} is best. Thanks, {name}",
};

Json draw_booking(const Random& random) {
  const std::string_view name = kGuests[random.below(0, kGuests.size())];
  const size_t size = random.below(1, kPartySizes.size());
  const std::string_view day = kWeekdays[random.below(2, kWeekdays.size())];
  const std::string_view time = kBookingHours[random.below(3, kBookingHours.size())];
  const std::string_view phrasing = kBookingPhrasings[random.below(4, kBookingPhrasings.size())];
  return {{"prompt", fmt::format(fmt::runtime(phrasing), fmt::arg("name", name), fmt::arg("day", day),
                                 fmt::arg("size", kPartySizes[size]), fmt::arg("time", time))},
          {"completion", fmt::format(R"({{"name": "{}", "people": {}, "day": "{}", "time": "{}"}})", name,
                                     size + 2, day.substr(0, 3), time)}};
}

// The worse answer has the same facts, and is no JSON.
Json draw_booking_pair(const Random& random) {
  const Json booking = draw_booking(random);
  const Json facts = Json::parse(booking["completion"].get<std::string>());
  return {{"prompt", booking["prompt"]},
          {"chosen", booking["completion"]},
          {"rejected",
           fmt::format("Of course, {}! Your table for {} is booked for {} at {}.", as_text(facts["name"]),
                       as_text(facts["people"]), as_text(facts["day"]), as_text(facts["time"]))}};
}

Json draw_marked_booking(const Random& random) {
  const Json pair = draw_booking_pair(random);
  const bool is_good = random.below(5, 2) == 0;
  return {
      {"prompt", pair["prompt"]}, {"completion", pair[is_good ? "chosen" : "rejected"]}, {"label", is_good}};
}

Json draw_question(const Random& random) {
  const std::string_view name = kGuests[random.below(0, kGuests.size())];
  const std::string_view day = kWeekdays[random.below(1, kWeekdays.size())];
  const std::string_view time = kBookingHours[random.below(2, kBookingHours.size())];
  const bool asks_who = random.below(3, 2) == 0;
  return {{"question",
           fmt::format("{} comes on {} at {}. {}", name, day, time, asks_who ? "Who comes?" : "Which day?")},
          {"answer", fmt::format("{}.", asks_who ? name : day)}};
}

Json draw_sum(const Random& random) {
  const std::string_view name = kGuests[random.below(0, kGuests.size())];
  const uint64_t tables = 2 + random.below(1, 8);
  const uint64_t seats = 2 + random.below(2, 8);
  return {{"question", fmt::format("{} sets {} tables with {} seats each. How many seats are there?", name,
                                   tables, seats)},
          {"answer", fmt::format("{0} * {1} = {2}\n#### {2}", tables, seats, tables * seats)}};
}

// One earlier exchange shows the tool in use, or a small model would never try it. The numbers are too large
// for it to guess.
Json draw_product(const Random& random) {
  static const Json kExample = Json::parse(R"([
    {"role": "user", "content": "There are 112 rows of 31 seats. How many seats is that?"},
    {"role": "assistant", "content": "", "tool_calls": [{"name": "multiply", "arguments": {"a": 112, "b": 31}}]},
    {"role": "tool", "content": "3472"},
    {"role": "assistant", "content": "3472"}])");
  static const Json kTools = Json::parse(R"([{"type": "function", "function": {
    "name": "multiply", "description": "Multiplies two numbers",
    "parameters": {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}}}}])");
  const uint64_t a = 123 + random.below(0, 877);
  const uint64_t b = 23 + random.below(1, 77);
  Json messages = kExample;
  messages.push_back(
      {{"role", "user"},
       {"content", fmt::format("There are {} rows of {} seats. How many seats is that?", a, b)}});
  return {{"prompt", messages}, {"tools", kTools}, {"answer", std::to_string(a * b)}};
}

struct BuiltinTask {
  std::string_view name;
  Json (*draw)(const Random&);
  const char*
      distinct;  // the column that never repeats, so that no held-out row can be got right from memory
};

constexpr std::array<BuiltinTask, 6> kBuiltinTasks = {{{"builtin", draw_booking, "completion"},
                                                       {"builtin_pairs", draw_booking_pair, "chosen"},
                                                       {"builtin_marked", draw_marked_booking, "prompt"},
                                                       {"builtin_products", draw_product, "answer"},
                                                       {"builtin_questions", draw_question, "question"},
                                                       {"builtin_sums", draw_sum, "question"}}};

class BuiltinRowReader final : public RowReader {
 public:
  explicit BuiltinRowReader(const BuiltinTask& task) : task_(task) {}

  std::optional<Json> next() override {
    while (seen_.size() < kBuiltinRows) {
      Json row = task_.draw(Random(kBuiltinSeed, Random::Stream::kData).fork(draws_++));
      if (seen_.insert(row[task_.distinct].get<std::string>()).second) return row;
    }
    return std::nullopt;
  }
  std::string where() const override { return fmt::format("{}, row {}", task_.name, seen_.size()); }
  double share() const override { return static_cast<double>(seen_.size()) / kBuiltinRows; }

 private:
  const BuiltinTask& task_;
  uint64_t draws_ = 0;
  std::set<std::string> seen_;
};

}  // namespace

// A sum is the same whoever sets the tables.
const char* builtin_problem_column(std::string_view dataset) {
  return dataset == "builtin_sums" ? "answer" : nullptr;
}

bool is_builtin_task(std::string_view dataset) {
  return std::ranges::count(kBuiltinTasks, dataset, &BuiltinTask::name) > 0;
}

std::unique_ptr<RowReader> open_builtin_task(std::string_view dataset) {
  return std::make_unique<BuiltinRowReader>(*std::ranges::find(kBuiltinTasks, dataset, &BuiltinTask::name));
}

}  // namespace burnish
