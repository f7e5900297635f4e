// Runs the tests of each *_kernels_test.cc that uses Kernels on every vector
// path.

#include <sstream>

#include "backends/kernel_tester.h"
#include "kernels/self_check.h"

namespace qmill::test {
namespace {

TEST_P(Kernels, ATableThatMultipliesWronglyIsDropped) {
  const Simd* sound = FindSimd(GetParam());
  Simd faulty = *sound;
  faulty.multiply[static_cast<int>(Packing::kQuads)] =
      faulty.multiply[static_cast<int>(Packing::kPairs)];
  std::ostringstream warnings;
  EXPECT_THAT(SoundTables({&faulty, sound}, warnings),
              testing::ElementsAre(sound));
  EXPECT_THAT(warnings.str(),
              testing::HasSubstr("'" + GetParam() + "' gives wrong sums"));
}

INSTANTIATE_TEST_SUITE_P(EachIsa, Kernels, testing::ValuesIn(VectorIsas()),
                         [](const auto& isa) { return isa.param; });
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Kernels);

}  // namespace
}  // namespace qmill::test
