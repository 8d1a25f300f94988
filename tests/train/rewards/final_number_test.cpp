#include "train/rewards/final_number.h"

#include <vector>

#include <gtest/gtest.h>

namespace braid::train {
namespace {

TEST(FinalNumber, IsTheOneThatAReaderWouldTake) {
  const std::vector<std::pair<const char*, const char*>> alike{
      {"She makes 9 * 2 = $<<9*2=18>>18 a day.\n#### 18", "18"},
      {"#### 1,234,567 in 3 years", "1234567"},
      {R"(So \boxed{1{,}200} of the 5000)", "1200"},
      {"It costs $1,080.50.", "1080.5"},
      {"The answer is 18.00.", "18"},
      {"about .50", "0.5"},
      {"Wait...5", "5"},
      {"He loses -$5", "-5"},
      {"a balance of $-5", "-5"},
      {"x = \u22127", "-7"},
      {"####-3", "-3"},
      {"16-3", "3"},
      {"(2+1)-4", "4"},
      {"- 12", "12"},
      {"1,2,3", "3"},
      {"1,2345", "2345"},
      {"-0.0", "0"},
      {"007", "7"},
      {"#### Step 3\nSo \\boxed{72}", "72"},
      {"#### 3. Add them\nIt is 72", "72"},
      {"\\boxed{3}, or rather\n#### 72.", "72"},
      {"48/2 = $24/day", "24"},
      {R"(\boxed{\text{90}^\circ})", "90"},
  };
  for (const auto& [text, number] : alike) EXPECT_EQ(final_number(text), final_number(number)) << text;
}

TEST(FinalNumber, TellsNumbersApart) {
  const std::vector<const char*> numbers{
      "0", "1", "-1", "10", "100", "0.1", "0.01", "1.1", "11", "-0.1", "90071992547409931", "90071992547409932"};
  for (const char* one : numbers) {
    EXPECT_TRUE(final_number(one).has_value());
    for (const char* other : numbers)
      EXPECT_EQ(final_number(one) == final_number(other), one == other) << one << " " << other;
  }
  for (const char* text : {"", "none", "-", ".", "3/4", "1e-05", "2^10", R"(\frac{1}{2})", R"(\boxed{\frac{1}{2}})",
                           R"(\boxed{2\sqrt{3}})", "#### 3/4", R"(\boxed{3x+1})", R"(\boxed{x+3})", R"(\boxed{(3, 4)})",
                           R"(\boxed{3 \text{ or } 4})"})
    EXPECT_EQ(final_number(text), std::nullopt) << text;
}

TEST(FinalNumber, OfABoxMayHaveANameOrAUnit) {
  for (const char* text : {R"(\boxed{x = 3})", R"(\boxed{3 \text{ cm}})", R"(\boxed{3 apples})", R"(\boxed{\$3})"})
    EXPECT_EQ(final_number(text), final_number("3")) << text;
}

TEST(ReferenceNumber, IsAllOfTheTextOrOfItsBoxOrLine) {
  for (const char* text :
       {"1200", " $1,200.00\n", "$1200$", "1200.", R"(1200\%)", "3 * 400\n#### 1,200\nChecked in 2020",
        R"(Of 5000, $\boxed{1{,}200}$ are left.)", R"(\boxed{1200^\circ})"})
    EXPECT_EQ(reference_number(text), final_number("1200")) << text;
  for (const char* text : {"", "x^2+3", "3 or 4", "It is 3", "3/4", "3:45", "[3]", "#### 3, 4", R"(\boxed{(3, 4)})",
                           R"(\boxed{3x+1})", R"(\boxed{2} and \boxed{3})", R"(\boxed{x} of 3)"})
    EXPECT_EQ(reference_number(text), std::nullopt) << text;
}

}  // namespace
}  // namespace braid::train
