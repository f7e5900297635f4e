// States and entry points, through the C interface.

#include <array>

#include "absl/strings/str_replace.h"
#include "qmill/runtime/c_api.h"
#include "qmill/runtime/model.h"
#include "support/support.h"

namespace qmill::test {
namespace {

// The sum of all that it has been given, `length` numbers at a time.
Graph RunningSum(int length) {
  return Parse(absl::StrReplaceAll(
      R"(%x = placeholder() : float32[$N] notes {"model.dim.length" = "$N"}
         %sum = placeholder() : float32[1] notes {state = "next"}
         %all = reduce_sum(%x) {axes = [0]}
         %next = add(%sum, %all)
         %y = add(%x, %next)
         %both = tuple(%y, %next)
         return %both as ["y", "next"])",
      {{"$N", absl::StrCat(length)}}));
}

class CStreams : public ::testing::Test {
 protected:
  void SetUp() override {
    std::vector<Graph> entries;
    for (const int length : {4, 2}) entries.push_back(RunningSum(length));
    const std::string qm =
        Check(Model(std::move(entries), nullptr).Serialize());
    ASSERT_EQ(qmill_model_from_bytes(qm.data(), qm.size(), nullptr, &model),
              QMILL_OK)
        << qmill_error();
    const qmill_session_options options = {.size = sizeof(options), .pads = 1};
    ASSERT_EQ(qmill_session_open(model, &options, &session), QMILL_OK);
  }
  void TearDown() override {
    qmill_model_free(model);
    qmill_session_close(&session);
  }

  qmill_status Give(int64_t count) const {
    const std::array<float, 5> ones = {1, 1, 1, 1, 1};
    return qmill_session_set_shaped_input(session, 0, QMILL_FLOAT32,
                                          ones.data(), &count, 1);
  }

  std::vector<float> RunOnOnes(int64_t count) const {
    qmill_port port = {.size = sizeof(port)};
    EXPECT_EQ(Give(count), QMILL_OK);
    EXPECT_EQ(qmill_session_run(session), QMILL_OK);
    EXPECT_EQ(qmill_session_output(session, 0, &port), QMILL_OK);
    std::vector<float> y(port.elements);
    EXPECT_EQ(qmill_session_get_output(session, 0, QMILL_FLOAT32, y.data(),
                                       port.bytes),
              QMILL_OK);
    return y;
  }

  qmill_model* model = nullptr;
  qmill_session* session = nullptr;
};

using ::testing::ElementsAre;

TEST_F(CStreams, EntryPointsShareOneState) {
  EXPECT_EQ(qmill_model_input_count(model), 1);
  EXPECT_THAT(RunOnOnes(4), ElementsAre(5, 5, 5, 5));
  EXPECT_THAT(RunOnOnes(2), ElementsAre(7, 7));
  EXPECT_THAT(RunOnOnes(3), ElementsAre(10, 10, 10, 9));
  EXPECT_TRUE(Give(5) != QMILL_OK || qmill_session_run(session) != QMILL_OK);
}

TEST_F(CStreams, ResetsSavesAndRestores) {
  ASSERT_EQ(Give(4), QMILL_OK);
  ASSERT_EQ(qmill_session_feed(session), QMILL_OK);
  const void* data = nullptr;
  size_t bytes = 0;
  ASSERT_EQ(qmill_session_save_state(session, &data, &bytes), QMILL_OK);
  const std::string saved(static_cast<const char*>(data), bytes);
  ASSERT_EQ(qmill_session_reset(session), QMILL_OK);
  EXPECT_THAT(RunOnOnes(2), ElementsAre(3, 3));
  EXPECT_EQ(qmill_session_restore_state(session, saved.data(), bytes - 1),
            QMILL_INVALID);
  ASSERT_EQ(qmill_session_restore_state(session, saved.data(), bytes),
            QMILL_OK);
  EXPECT_THAT(RunOnOnes(2), ElementsAre(7, 7));
}

TEST_F(CStreams, NamesItsEntryPoints) {
  ASSERT_EQ(qmill_model_entry_count(model), 2);
  EXPECT_STREQ(qmill_model_entry_name(model, 1), "length=2");
  EXPECT_EQ(qmill_model_entry_name(model, 2), nullptr);
  qmill_model* entry = nullptr;
  EXPECT_EQ(qmill_model_entry(model, "length=3", &entry), QMILL_INVALID);
  ASSERT_EQ(qmill_model_entry(model, "length=2", &entry), QMILL_OK);
  qmill_port port = {.size = sizeof(port)};
  EXPECT_EQ(qmill_model_input(entry, 0, &port), QMILL_OK);
  EXPECT_EQ(port.elements, 2);
  qmill_model_free(entry);
}

}  // namespace
}  // namespace qmill::test
