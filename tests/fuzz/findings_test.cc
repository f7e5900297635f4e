// Each file under findings/READER once made that reader's fuzzer fail.

#include "fuzz/readers.h"
#include "qmill/ir/file.h"
#include "support/support.h"

namespace qmill::test {
namespace {

TEST(FuzzFindings, StayMended) {
  int count = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(
           QMILL_SOURCE_DIR "/tests/fuzz/findings")) {
    if (entry.is_directory()) continue;
    const std::string reader = entry.path().parent_path().filename();
    EXPECT_EQ(FindFault(reader, Check(ReadFile(entry.path()))), "")
        << entry.path();
    ++count;
  }
  EXPECT_GT(count, 0);
}

}  // namespace
}  // namespace qmill::test
