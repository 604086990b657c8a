#include "config/keys.h"

#include "base/error.h"
#include "support/support.h"

namespace burnish {
namespace {

using testing::HasSubstr;

struct Oven {
  int64_t minutes = 10;
  std::optional<double> heat;
  std::optional<std::string> dish;
  bool has_fan = false;
};

void declare_oven_keys(Keys& key, Oven& oven) {
  key("oven.minutes", whole(oven.minutes, 1, 60), "", kFixedInRun);
  key("oven.heat", above_zero(oven.heat), "null: by the dish");
  key("oven.dish", or_auto(oven.dish), "", kFixedInRun);
  key("mode", one_of(oven.has_fan, {{"still", false}, {"fan", true}, {"convection", true}}));
}

Oven oven_with(const std::vector<std::string>& overrides) {
  const Settings settings(compose({.builtin = {{"bake.yaml", Keys().add(declare_oven_keys).yaml()}},
                                   .primary = "bake",
                                   .looks_in_working_folder = false,
                                   .overrides = overrides}));
  return read_keys(settings, declare_oven_keys);
}

TEST(Keys, OneDeclarationGivesTheDefaultTheValueAndTheTraits) {
  EXPECT_EQ(Keys().add(declare_oven_keys, oven_with({})).yaml(), Keys().add(declare_oven_keys).yaml());
  const Oven oven = oven_with({"oven.heat=180", "oven.dish=pie[:2]", "mode=convection"});
  EXPECT_EQ(oven.heat, 180);
  EXPECT_TRUE(oven.has_fan);
  EXPECT_EQ(Keys().add(declare_oven_keys, oven).values(kFixedInRun),
            Json::parse(R"({"oven.dish": "pie[:2]", "oven.minutes": 10})"));
}

TEST(Keys, AValueOutsideItsRangeIsAnErrorThatCarriesTheKey) {
  for (const std::string setting : {"oven.minutes=61", "oven.minutes=null", "oven.heat=0", "mode=grill"}) {
    try {
      oven_with({setting});
      ADD_FAILURE() << setting;
    } catch (const InputError& error) {
      EXPECT_EQ(error.key, setting.substr(0, setting.find('=')));
      EXPECT_THAT(error.what(), HasSubstr("expected"));
    }
  }
}

TEST(Keys, AFrontEndSpellsTheKeysOfAMessageAndNeverItsArguments) {
  const auto message = [] {
    return InputError("{}: raise @oven.heat, or set @mode=fan. See @package", "@oven.heat");
  };
  EXPECT_STREQ(message().what(), "@oven.heat: raise oven.heat, or set mode=fan. See @package");
  spell_keys_as({{"oven.heat", "degrees"}, {"mode=fan", "fan=True"}});
  EXPECT_STREQ(message().what(), "@oven.heat: raise degrees, or set fan=True. See @package");
  EXPECT_EQ(message().key, "oven.heat");
  spell_keys_as({});
}

}  // namespace
}  // namespace burnish
