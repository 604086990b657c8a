#include "base/strings.h"
#include "loading/loaded_model.h"

namespace burnish {
namespace {

// Nothing if they have the same tokens, as far as can be told.
std::optional<std::string> difference_in_tokens(const LoadedModel& student, const LoadedModel& teacher) {
  if (!student.text() || !teacher.text()) {
    if (student.spec().vocabulary == teacher.spec().vocabulary) return std::nullopt;
    return fmt::format("it has {}, and the student {}", format_count(teacher.spec().vocabulary),
                       format_count(student.spec().vocabulary));
  }
  const Tokenizer& ours = student.text()->tokenizer;
  const Tokenizer& theirs = teacher.text()->tokenizer;
  const auto spelling = [](std::string_view token) {
    return token.empty() ? "no token" : fmt::format("\"{}\"", excerpt(token));
  };
  for (TokenId id = 0; id < std::max(ours.size(), theirs.size()); ++id) {
    if (ours.token(id) != theirs.token(id))
      return fmt::format("id {} is {} to it, and {} to the student", id, spelling(theirs.token(id)),
                         spelling(ours.token(id)));
  }
  return std::nullopt;
}

}  // namespace

Taught::Taught(LoadedModel& student, LoadedModel& teacher, const DivergenceOptions& options)
    : student_(student) {
  const std::string& name = teacher.options().source.name;
  if (const std::optional<std::string> difference = difference_in_tokens(student, teacher)) {
    throw InputError(
        "the teacher {} has other tokens than {}: {}. Choose a teacher with the student's tokenizer; or have "
        "this one answer the prompts with `burnish generate`, and train on that with `burnish sft`",
        name, student.options().source.name, *difference);
  }
  const auto place_of = [](const LoadedModel& model) {
    return fmt::format("{} in {}", model.backend().name(), model.backend().precision());
  };
  if (place_of(student) != place_of(teacher))
    throw InputError("the teacher {} is loaded on {}, and the student on {}. Load both alike", name,
                     place_of(teacher), place_of(student));
  student.teacher_ = &teacher;
  student.divergence_ = options;
}

Taught::~Taught() {
  student_.teacher_ = nullptr;
  student_.teaching_.reset();
}

}  // namespace burnish
