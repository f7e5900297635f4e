#include "qmill/runtime/c_api.h"

#include <array>
#include <cstddef>
#include <cstdlib>

#include "library/small_model.h"
#include "qmill/compiler/compiler.h"
#include "qmill/driver/c_plugins.h"

namespace qmill::test {
namespace {

using ::testing::Each;
using ::testing::HasSubstr;

std::string Refusal(qmill_status status) {
  return status == QMILL_INVALID ? qmill_error() : "not refused";
}

class CApi : public ::testing::Test {
 protected:
  void SetUp() override {
    const std::string qm = SmallQm();
    ASSERT_EQ(qmill_model_from_bytes(qm.data(), qm.size(), nullptr, &model),
              QMILL_OK);
    ASSERT_EQ(qmill_session_open(model, nullptr, &session), QMILL_OK);
  }
  void TearDown() override {
    qmill_model_free(model);
    qmill_session_close(&session);
  }

  qmill_model* model = nullptr;
  qmill_session* session = nullptr;
  std::array<float, 4> row = {1, 1, 1, 1};
  std::array<int32_t, 2> steps = {7, 8};
};

TEST_F(CApi, RunsOnBorrowedAndCopiedInputs) {
  std::vector<float> lent(4 + QMILL_SLACK / 4);
  size_t position = 0;
  ASSERT_EQ(qmill_model_find_input(model, "steps", &position), QMILL_OK);
  ASSERT_EQ(
      qmill_session_set_input(session, position, QMILL_INT32, steps.data(), 8),
      QMILL_OK);
  ASSERT_EQ(qmill_session_set_input(session, 1, QMILL_FLOAT32, row.data(), 16),
            QMILL_OK);
  ASSERT_EQ(qmill_session_borrow_input(session, 0, QMILL_FLOAT32, lent.data(),
                                       4 * lent.size()),
            QMILL_OK);
  for (const float x : {3.0F, 6.0F}) {
    std::ranges::fill(lent, x);
    ASSERT_EQ(qmill_session_run(session), QMILL_OK);
    ASSERT_EQ(
        qmill_session_get_output(session, 0, QMILL_FLOAT32, row.data(), 16),
        QMILL_OK);
    EXPECT_THAT(row, Each(x - 1));
  }
  const void* data = nullptr;
  ASSERT_EQ(qmill_session_borrow_output(session, 1, &data), QMILL_OK);
  EXPECT_EQ(static_cast<const int32_t*>(data)[1], 8);
  ASSERT_EQ(qmill_session_get_output(session, 1, QMILL_FLOAT32, row.data(), 8),
            QMILL_OK);
  EXPECT_EQ(row[0], 7);
}

TEST_F(CApi, FillsOnlyAsMuchOfAStructAsTheCallerHas) {
  qmill_port port = {.size = offsetof(qmill_port, bytes), .bytes = 99};
  ASSERT_EQ(qmill_model_input(model, 2, &port), QMILL_OK);
  EXPECT_STREQ(port.name, "steps");
  EXPECT_EQ(port.type, QMILL_INT32);
  EXPECT_EQ(port.elements, 2U);
  EXPECT_EQ(port.bytes, 99U);
  port.size = 0;
  EXPECT_THAT(Refusal(qmill_model_output(model, 0, &port)),
              HasSubstr("sizeof"));

  qmill_session* other = nullptr;
  qmill_session_options options = {offsetof(qmill_session_options, isa), 2,
                                   "none"};
  EXPECT_EQ(qmill_session_open(model, &options, &other), QMILL_OK);
  qmill_session_close(&other);
  options.size = sizeof(options);
  EXPECT_THAT(Refusal(qmill_session_open(model, &options, &other)),
              HasSubstr("instruction set 'none'"));
}

TEST_F(CApi, GivesErrorsForMistakes) {
  const auto set = [&](size_t position, qmill_type type, size_t bytes) {
    return Refusal(
        qmill_session_set_input(session, position, type, row.data(), bytes));
  };
  EXPECT_THAT(set(0, QMILL_FLOAT32, 12),
              HasSubstr("16 bytes of float32, not 12"));
  EXPECT_THAT(set(0, QMILL_INT32, 16), HasSubstr("takes float32"));
  EXPECT_THAT(set(0, 77, 16), HasSubstr("unknown type 77"));
  EXPECT_THAT(set(SIZE_MAX, QMILL_FLOAT32, 16),
              HasSubstr("not below the count"));
  EXPECT_THAT(Refusal(qmill_session_borrow_input(session, 0, QMILL_FLOAT32,
                                                 row.data(), 16)),
              HasSubstr("at least 80 bytes"));
  EXPECT_THAT(Refusal(qmill_session_run(session)), HasSubstr("was not given"));
  EXPECT_THAT(Refusal(qmill_session_get_output(session, 0, QMILL_FLOAT32,
                                               row.data(), 16)),
              HasSubstr("before a run"));

  qmill_session_close(&session);
  EXPECT_EQ(Refusal(qmill_session_run(session)), "the session is closed");
  EXPECT_EQ(set(0, QMILL_FLOAT32, 16), "the session is closed");

  qmill_model* other = model;
  EXPECT_THAT(
      Refusal(qmill_model_from_bytes(SmallQm().data(), 40, nullptr, &other)),
      HasSubstr("truncated or damaged"));
  EXPECT_EQ(other, nullptr);
  EXPECT_THAT(Refusal(qmill_model_load(nullptr, nullptr, &other)),
              HasSubstr("null"));
}

TEST_F(CApi, LoadsPluginsOnlyIfAsked) {
  const std::string folder = QMILL_BINARY_DIR "/test_plugins";
  const compiler::ModelBytes text{
      "graph { %x = placeholder() : float32[4] %y = acme.mish(%x) return %y }",
      "text"};
  const std::string qm =
      Check(Check(compiler::Open(text, {.plugins = {folder + "/mish.so"}}))
                .Serialize());
  qmill_model* other = nullptr;
  EXPECT_THAT(
      Refusal(qmill_model_from_bytes(qm.data(), qm.size(), nullptr, &other)),
      HasSubstr("loads no plugins"));

  setenv("QMILL_PLUGIN_PATH", folder.c_str(), 1);
  const qmill_model_options options = {sizeof(options),
                                       qmill_installed_plugins()};
  EXPECT_EQ(qmill_model_from_bytes(qm.data(), qm.size(), &options, &other),
            QMILL_OK)
      << qmill_error();
  unsetenv("QMILL_PLUGIN_PATH");
  EXPECT_EQ(qmill_model_input_count(other), 1U);
  qmill_model_free(other);
}

}  // namespace
}  // namespace qmill::test
