#include "commands/training/run_day.h"

#include "text/chat/days.h"

namespace burnish {

RunDay::RunDay(const LoadedModel& model, const RunStart& start) {
  if (start.resumption) {
    const Json day = start.resumption->state.value(Json::json_pointer("/identity/data/day"), Json());
    if (day.is_string()) day_ = day.get<std::string>();
  } else if (model.text()) {
    const ChatTemplate& chat_template = model.text()->chat_template;
    if (writes_the_date(chat_template.source() + chat_template.tool_use_source().value_or("")))
      day_ = today();
  }
}

DataSources RunDay::applied_to(DataSources sources) const {
  for (DataOptions& source : sources) source.day = day_;
  return sources;
}

Json RunDay::added_to(Json digest) const {
  if (day_) digest["day"] = *day_;
  return digest;
}

}  // namespace burnish
