#include "train/curve_watch.h"

#include <cmath>

#include "base/random.h"
#include "support/support.h"
#include "train/policy_progress.h"

namespace burnish {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr int kSteps = 200;

// `line` gets the share of the run that is done, and noise within 5%.
std::vector<std::string> warnings_of(double held_out_before,
                                     const std::function<Json(double, double)>& line) {
  test::RecordingLog recording;
  LossWatch of_losses(kSteps, held_out_before);
  RewardWatch of_rewards(kSteps);
  CurveWatch& watch = line(0, 1).contains("reward") ? static_cast<CurveWatch&>(of_rewards) : of_losses;
  for (int step = 1; step <= kSteps; ++step) {
    Json metrics =
        line(static_cast<double>(step) / kSteps, 0.95 + 0.1 * Random(0, Random::Stream::kData).uniform(step));
    if (step % 20 != 0) metrics.erase("eval_loss");
    metrics.update({{"step", step}, {"learning_rate", 1e-3}});
    watch.add(metrics, recording.log);
  }
  return recording.warnings;
}

TEST(CurveWatch, SaysNothingOfARunThatLearns) {
  EXPECT_THAT(warnings_of(2,
                          [](double done, double noise) {
                            return Json{{"loss", (2 - done) * noise}, {"eval_loss", 2 - done}};
                          }),
              IsEmpty());
  EXPECT_THAT(warnings_of(2,
                          [](double done, double noise) {
                            return Json{{"loss", 2 * noise}, {"eval_loss", 2 - done / 5}};
                          }),
              IsEmpty());
  EXPECT_THAT(warnings_of(NAN,
                          [](double done, double noise) {
                            return Json{{"reward", std::min(1.0, 2 * done * noise)},
                                        {"no_signal_fraction", done},
                                        {"cut_fraction", 0}};
                          }),
              IsEmpty());
}

TEST(CurveWatch, NamesEachFaultOnceWithItsKey) {
  EXPECT_THAT(warnings_of(NAN,
                          [](double /*done*/, double noise) {
                            return Json{{"loss", 2 * noise}};
                          }),
              ElementsAre(AllOf(HasSubstr("is flat"), HasSubstr("Raise optimizer.learning_rate"))));
  EXPECT_THAT(
      warnings_of(NAN,
                  [](double done, double noise) {
                    return Json{{"loss", (2 + 3 * done) * noise}};
                  }),
      ElementsAre(AllOf(HasSubstr("is rising"), HasSubstr("Lower optimizer.learning_rate, to 0.0002"))));
  EXPECT_THAT(
      warnings_of(
          2,
          [](double done, double noise) {
            return Json{{"loss", (2 - 1.9 * done) * noise}, {"eval_loss", 1.7 + std::abs(done - 0.3)}};
          }),
      ElementsAre(
          AllOf(HasSubstr("overfitting"), HasSubstr("1.7 at step 60"), HasSubstr("training.num_epochs"))));
  EXPECT_THAT(warnings_of(2,
                          [](double done, double noise) {
                            return Json{{"loss", (2 - done) * noise}, {"eval_loss", 2}};
                          }),
              ElementsAre(HasSubstr("overfitting")));
}

TEST(CurveWatch, InGrpoWatchesTheRewardsAndNotTheLoss) {
  const auto warnings = [](double slope, double no_signal, double cut) {
    return warnings_of(NAN, [=](double done, double noise) {
      return Json{{"loss", done},
                  {"reward", 5 + slope * done * noise},
                  {"no_signal_fraction", no_signal},
                  {"cut_fraction", cut}};
    });
  };
  EXPECT_THAT(warnings(0, 1, 0),
              ElementsAre(HasSubstr("100% of the groups had equal rewards"), HasSubstr("reward is flat")));
  EXPECT_THAT(warnings(1, 0, 0.75),
              ElementsAre(AllOf(HasSubstr("75%"), HasSubstr("generation.max_generation_steps"))));
  EXPECT_THAT(warnings(-1, 0, 0), ElementsAre(HasSubstr("reward is falling")));
}

}  // namespace
}  // namespace burnish
