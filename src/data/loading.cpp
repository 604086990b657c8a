#include "data/loading.h"

#include <cmath>
#include <utility>

#include "data/reading_report.h"
#include "data/rows/image_values.h"
#include "data/store/token_cache.h"
#include "hub/retry.h"

namespace burnish {
namespace {

// One pass over the rows of a source.
class RowPass {
 public:
  RowPass(const DataOptions& options, const DataCallbacks& callbacks)
      : RowPass(options, callbacks, callbacks.log) {}
  RowPass(const DataOptions& options, const DataCallbacks& callbacks, const Log& about_rows)
      : source(options, callbacks, about_rows),
        report(options, source, about_rows),
        options_(options),
        callbacks_(callbacks) {}

  // Visits the rows that are not skipped. Their examples are numbered on from `rows_before`.
  void run(int64_t rows_before, const std::function<RowExamples(const SourceRow&)>& encode,
           const std::function<void(EncodedRow&)>& visit) try {
    constexpr int64_t kRowsPerReport = 64;
    encode_in_order(source, options_.workers, encode, [&](EncodedRow& row) {
      check_cancelled(callbacks_);
      if (callbacks_.on_share_read && row.number % kRowsPerReport == 0)
        callbacks_.on_share_read(source.share_read());
      facts.rows = row.number;
      facts.names_images = facts.names_images || !row.encoded.pictures.empty() ||
                           (row.fault && may_have_images(row.values, options_.ignored_columns));
      if (!report.admit(row)) return;
      facts.needs.add(row.encoded.needs);
      for (Example& example : row.encoded.examples) {
        example.row = rows_before + row.number;
        images_.add(example.images);
      }
      visit(row);
    });
  } catch (const InputError& error) {
    if (!options_.has_siblings || std::string_view(error.what()).find("_column") == std::string::npos) throw;
    throw InputError("{}. For this source alone, give it as a map: {{dataset: {}, prompt_column: NAME, ...}}",
                     error.what(), options_.dataset);
  }

  void run_examples(int64_t rows_before, const RowEncoder& encoder,
                    const std::function<void(std::span<const Example>)>& visit) {
    const auto is_trained_after_cut = [](const Example& one) {
      return one.was_cut() && std::ranges::count(one.labels, kIgnoredLabel) < std::ssize(one.labels);
    };
    run(
        rows_before, [&](const SourceRow& row) { return encoder.encode(row.values, row.where, row.folder); },
        [&](EncodedRow& row) {
          report.count_targets_and_cuts(row);
          facts.cut_rows += std::ranges::any_of(row.encoded.examples, is_trained_after_cut) ? 1 : 0;
          if (!row.encoded.examples.empty()) visit(row.encoded.examples);
        });
  }

  void run_questions(size_t index, Reading& reading,
                     const std::function<RowExamples(const SourceRow&)>& encode,
                     const QuestionVisitor& visit) {
    run(reading.rows(), encode, [&](EncodedRow& row) {
      for (Example& question : row.encoded.examples)
        visit({row.values, index, row.where, row.folder}, std::move(question));
    });
    finish(reading);
  }

  void finish(Reading& reading) const {
    report.warn();
    reading.last_rows.push_back(reading.rows() + facts.rows);
    reading.skipped_rows += report.skipped_rows();
    reading.cut_rows += facts.cut_rows;
    reading.needs.add(facts.needs);
    reading.images.add(images_);
  }

  RowSource source;
  ReadingReport report;
  SourceFacts facts;

 private:
  const DataOptions& options_;
  const DataCallbacks& callbacks_;
  ImageDemand images_;
};

// What can be said of a row without a tokenizer. An InputError from `measure` gets the row's place.
template <typename Measure>
RowExamples guess_examples(const SourceRow& row, const Measure& measure) try {
  return measure();
} catch (const InputError& error) {
  throw InputError("{}: {}", row.where, error.what());
}

// The store numbers its rows from 1, so that it serves in any run.
std::shared_ptr<TokenStore> load_source(const RowEncoder& encoder, const DataCallbacks& callbacks,
                                        Reading& reading) {
  LoggedMessages messages;
  const Log recorded([&](LogLevel level, std::string_view message) {
    messages.emplace_back(level, message);
    callbacks.log.pass_on(level, message);
  });
  RowPass pass(encoder.options(), callbacks, recorded);
  const CachedTokens cache(encoder, pass.source, callbacks.log);
  if (std::shared_ptr<TokenStore> store = cache.load(pass.facts)) {
    pass.finish(reading);
    return store;
  }

  std::shared_ptr<TokenStore> store = cache.start();
  pass.run_examples(0, encoder, [&](std::span<const Example> examples) {
    for (const Example& example : examples) {
      if (example.has_targets()) store->add(example);
    }
  });
  if (store->size() == 0) pass.report.refuse_without_targets();
  pass.finish(reading);
  cache.save(*store, pass.facts, messages);
  return store;
}

}  // namespace

size_t Reading::source_of(int64_t row) const {
  return std::ranges::lower_bound(last_rows, row) - last_rows.begin();
}

Reading for_each_row(std::span<const RowEncoder> sources, const DataCallbacks& callbacks,
                     const std::function<void(std::span<const Example>)>& visit) {
  Reading reading;
  for (const RowEncoder& encoder : sources) {
    RowPass pass(encoder.options(), callbacks);
    pass.run_examples(reading.rows(), encoder, visit);
    pass.finish(reading);
  }
  return reading;
}

LoadedRows load_rows(std::span<const RowEncoder> sources, const DataCallbacks& callbacks) {
  LoadedRows loaded;
  for (const RowEncoder& encoder : sources) {
    const int64_t rows_before = loaded.reading.rows();
    loaded.examples.add_store(load_source(encoder, callbacks, loaded.reading), rows_before);
  }
  return loaded;
}

Reading for_each_question(std::span<const RowEncoder> sources, const DataCallbacks& callbacks,
                          const QuestionVisitor& visit) {
  Reading reading;
  for (size_t i = 0; i < sources.size(); ++i) {
    const auto encode = [&](const SourceRow& row) {
      return sources[i].encode_question(row.values, row.where, row.folder);
    };
    RowPass(sources[i].options(), callbacks).run_questions(i, reading, encode, visit);
  }
  return reading;
}

void for_each_guessed_question(const DataSources& sources, int64_t longest, const QuestionVisitor& visit,
                               const DataCallbacks& callbacks) {
  Reading reading;
  for (size_t i = 0; i < sources.size(); ++i) {
    const RowShaper shaper(sources[i]);
    const auto guess = [&](const Json& values) {
      const ShapedRow shaped = shaper.for_answering(values);
      int64_t bytes = 0;
      for (const std::string& column : shaped.form.used_columns())
        bytes += std::ssize(dump_json(shaped.row()[column]));
      const bool is_ids = shaped.form.kind == RowForm::Kind::kTokens;
      return RowExamples{{{std::vector<TokenId>(is_ids ? shaped.row()[shaped.form.main].size()
                                                       : std::min(bytes, longest))}}};
    };
    const auto encode = [&](const SourceRow& row) {
      return guess_examples(row,
                            [&] { return guess(without_images(row.values, sources[i].ignored_columns)); });
    };
    RowPass(sources[i], callbacks).run_questions(i, reading, encode, visit);
  }
}

bool begins_with_images(const DataOptions& options, const DataCallbacks& callbacks) {
  constexpr int64_t kFirstRows = 1000;
  HubCallbacks quiet = callbacks;
  quiet.log = {};
  RowSource source(options, quiet, {});
  for (std::optional<SourceRow> row; (row = source.next()) && row->number <= kFirstRows;) {
    if (!images_of_row(row->values, options.ignored_columns).empty()) return true;
  }
  return false;
}

int64_t count_rows(const DataSources& sources, const DataCallbacks& callbacks) {
  double count = 0;
  for (const DataOptions& options : sources) {
    const RowShaper shaper(options);
    const PairShaper pairs(options);
    const MarkShaper marked(options);
    const auto recognize = [&](const Json& values) {
      if (pairs.takes(values)) return RowExamples{.form = pairs.shape(values).form};
      if (const std::optional<MarkedRow> row = marked.shape(values)) return RowExamples{.form = row->form};
      const ShapedRow shaped =
          shaper.is_prompt(values) ? shaper.for_answering(values) : shaper.for_training(values);
      return RowExamples{.form = describe_form(shaped.form, shaped.row())};
    };
    RowPass pass(options, callbacks);
    pass.run(
        0,
        [&](const SourceRow& row) {
          return guess_examples(
              row, [&] { return recognize(without_images(row.values, options.ignored_columns)); });
        },
        [&](EncodedRow& /*row*/) { count += options.weight; });
    pass.report.warn();
  }
  return std::max<int64_t>(1, std::llround(count));
}

}  // namespace burnish
