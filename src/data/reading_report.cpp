#include "data/reading_report.h"

#include <algorithm>

#include "base/strings.h"

namespace burnish {
namespace {

constexpr size_t kMostRowsNamed = 5;
constexpr size_t kMostFormsAnnounced = 8;
constexpr size_t kMostFaultsShown = 3;

}  // namespace

void RowTally::add(int64_t row, std::string_view place) {
  if (count_++ == 0) first_place_ = place;
  if (first_.size() < kMostRowsNamed) first_.push_back(std::to_string(row));
}

std::string RowTally::describe() const {
  return fmt::format("{} ({} {}{}{})", counted(count_, "row"), count_ == 1 ? "row" : "rows", join(first_),
                     count_ > std::ssize(first_) ? ", ..." : "",
                     first_place_.empty() ? "" : fmt::format("; row {} is {}", first_.front(), first_place_));
}

ReadingReport::ReadingReport(const DataOptions& options, const RowSource& source, Log log)
    : options_(options), log_(std::move(log)), names_places_(!source.is_one_file()) {}

bool ReadingReport::admit(const EncodedRow& row) {
  if (row.fault && !options_.skips_bad_rows) {
    // Where the first row is bad, the cause is more likely in how the file is read.
    throw InputError("{}{}", *row.fault,
                     admitted_ > 0 ? ". data.skip_bad_rows=true leaves such rows out" : "");
  }
  if (row.fault) {
    skipped_.add(row.number);
    if (first_faults_.size() < kMostFaultsShown) first_faults_.push_back(*row.fault);
    return false;
  }
  ++admitted_;
  const RowExamples& encoded = row.encoded;
  if (!encoded.form.empty() && forms_.size() < kMostFormsAnnounced && forms_.insert(encoded.form).second) {
    if (forms_.size() == 1) {
      log_.info("Reading {} as {}", options_.dataset, encoded.form);
    } else {
      log_.info("Row {}{} is the first read as {}", row.number, names_places_ ? " (" + row.where + ")" : "",
                encoded.form);
    }
  }
  for (const std::string& remark : encoded.remarks) tally(remarks_[remark], row);
  return true;
}

void ReadingReport::count_targets_and_cuts(const EncodedRow& row) {
  const std::vector<Example>& examples = row.encoded.examples;
  const bool was_cut = std::ranges::any_of(examples, &Example::was_cut);
  const bool has_targets = std::ranges::any_of(examples, &Example::has_targets);
  if (was_cut) tally(cut_, row);
  if (!has_targets && !examples.empty()) tally(was_cut ? cut_before_targets_ : without_targets_, row);
  if (examples.size() > 1 && !is_of_pair(examples.front().mark)) {
    tally(split_, row);
    split_examples_ += std::ssize(examples);
  }
  for (const Example& example : examples) longest_ = std::max(longest_, example.full_length);
}

void ReadingReport::warn() const {
  refuse_if_all_skipped();
  const std::string& name = options_.dataset;
  for (const std::string& fault : first_faults_) log_.warn("skipped {}", fault);
  if (skipped_.count() > 0) {
    log_.warn("{}: {} of {} skipped as bad", name, skipped_.describe(),
              format_count(admitted_ + skipped_.count()));
  }
  for (const auto& [remark, rows] : remarks_) log_.warn("{}: in {}, {}", name, rows.describe(), remark);
  if (split_.count() > 0) {
    log_.info("{}: {} split into {}, as long text and turns with prompts of their own are", name,
              split_.describe(), counted(split_examples_, "example"));
  }
  if (cut_.count() > 0) {
    log_.warn("{}: {} cut at {} tokens. @data.max_length={} keeps every row whole", name, cut_.describe(),
              format_count(options_.max_length), longest_);
  }
  if (cut_before_targets_.count() > 0) {
    log_.warn(
        "{}: {} left out of training, because the cut comes before the first trained token. Raise "
        "@data.max_length",
        name, cut_before_targets_.describe());
  }
  if (without_targets_.count() > 0) {
    log_.warn(
        "{}: {} left out of training, with no token to train: no turn of the assistant, no text, or every "
        "label -100",
        name, without_targets_.describe());
  }
}

void ReadingReport::refuse_without_targets() const {
  refuse_if_all_skipped();
  if (cut_before_targets_.count() > 0) {
    throw InputError(
        "{}: no row has a token to train within its first {} tokens. Raise @data.max_length; {} keeps every "
        "row whole",
        options_.dataset, format_count(options_.max_length), longest_);
  }
  if (options_.use == RowUse::kPairs) {
    throw InputError(
        "{}: no row has two answers that differ within its first {} tokens. Check the columns chosen and "
        "rejected, and @data.max_length",
        options_.dataset, format_count(options_.max_length));
  }
  if (options_.use == RowUse::kMarked)
    throw InputError("{}: no row has an answer. End each conversation with the assistant's message",
                     options_.dataset);
  throw InputError(
      "{}: no row has a token to train. Give conversations a turn of the assistant, or set "
      "@data.train_on=all; name the answers to prompts with @data.completion_column; give text some words, "
      "and ids a label other than -100",
      options_.dataset);
}

void ReadingReport::refuse_if_all_skipped() const {
  if (admitted_ == 0 && !first_faults_.empty())
    throw InputError("every row of {} is bad. The first: {}", options_.dataset, first_faults_.front());
}

}  // namespace burnish
