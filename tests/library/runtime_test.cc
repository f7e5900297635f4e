#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <future>

#include "library/small_model.h"
#include "qmill/backends/session.h"
#include "qmill/runtime/session.h"

namespace qmill::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr auto kFloat = ScalarType::kFloat32;
const Shape kRow = {1, 4};

Tensor Row(float x) { return Tensor::FromFloats({kFloat, kRow}, {x, x, x, x}); }
Tensor Steps() { return Tensor::FromInts({ScalarType::kInt32, {2}}, {7, 8}); }
// The model is gone, and its session lives on.
Session Small() {
  return Check(Session::Open(Check(Model::FromBytes(SmallQm()))));
}

TEST(Session, TakesInputsByNameOrPosition) {
  Session session = Small();
  Check(session.SetInput("b", Row(1)));
  Check(session.SetInput(0, Row(5)));
  EXPECT_THAT(ErrorOf(session.Run()), HasSubstr("input 'steps' was not given"));
  Check(session.SetInput("steps", Steps()));
  Check(session.Run());
  EXPECT_EQ(Check(session.Output("out0")), Row(4));
  EXPECT_EQ(session.outputs()[1], Steps());
}

TEST(Session, BorrowsOnlyABufferWithSlack) {
  for (const int64_t slack : {kTensorSlack - 1, kTensorSlack}) {
    Session session = Small();
    std::vector<float> values(4 + kTensorSlack / 4, 3);
    Check(session.Run({Row(0), Row(1), Steps()}));
    Check(
        session.SetInput("a", Buffer{values.data(), kFloat, kRow, 16 + slack}));
    values.assign(values.size(), 9);
    Check(session.Run());
    EXPECT_EQ(session.outputs()[0], Row(slack < kTensorSlack ? 2 : 8));
  }
}

// The buffer ends where the readable pages do.
TEST(Session, BorrowsALastingBufferUnlessItsSlackIsRead) {
  const int64_t page = getpagesize();
  auto* pages =
      static_cast<char*>(mmap(nullptr, 2 * page, PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  ASSERT_EQ(mprotect(pages + page, page, PROT_NONE), 0);
  for (const int64_t size : {47, 48}) {
    const Graph graph = Parse(absl::StrCat(
        "%x = placeholder() : float32[", size,
        "] %q = quantize(%x) {to = \"int8\"} : int8[", size, "]<1> return %q"));
    Session session = Check(
        Session::Open(Check(Model::FromBytes(Check(SerializeQm(graph))))));
    float* const values = reinterpret_cast<float*>(pages + page) - size;
    std::fill_n(values, size, 3);
    Check(session.SetInput(
        0, Buffer{.data = values, .shape = {&size, 1}, .outlasts_runs = true}));
    std::fill_n(values, size, 9);
    Check(session.Run());
    const bool borrows = size == 48 && AvailableIsas().size() > 1;
    EXPECT_EQ(session.outputs()[0].ToInts(), Ints(size, borrows ? 9 : 3));
  }
  munmap(pages, 2 * page);
}

TEST(Session, ConvertsWhatLosesNoMeaning) {
  Session session = Small();
  const Tensor halves =
      Tensor::FromFloats({ScalarType::kFloat16, {4}}, {2, 2, 2, 2});
  Check(session.Run(
      {halves, Row(1), Tensor::FromInts({ScalarType::kInt64, {2}}, {7, 8})}));
  EXPECT_THAT(session.outputs(), ElementsAre(Row(1), Steps()));

  const Graph scaled = Parse("%x = placeholder() : int8[2]<0.5:1> return %x");
  session =
      Check(Session::Open(Check(Model::FromBytes(Check(SerializeQm(scaled))))));
  Check(session.Run({Tensor::FromFloats({kFloat, {2}}, {1, 1000})}));
  EXPECT_THAT(session.outputs()[0].ToInts(), ElementsAre(3, 127));
  EXPECT_THAT(ErrorOf(session.Run({Steps()})),
              HasSubstr("takes int8 or floats, but was given int32"));
}

TEST(Session, RefusesWrongInputsAndGoesOn) {
  Session session = Small();
  const auto error = [&](int64_t position, const Tensor& tensor) {
    return ErrorOf(session.SetInput(position, tensor));
  };
  EXPECT_THAT(error(0, Tensor({kFloat, {2, 2}})),
              HasSubstr("takes float32[1,4], but was given float32[2,2]"));
  EXPECT_THAT(error(0, Tensor({ScalarType::kInt32, kRow})),
              HasSubstr("takes float32, but was given int32"));
  EXPECT_THAT(error(2, Tensor({kFloat, {2}})), HasSubstr("takes int32"));
  EXPECT_THAT(
      error(2, Tensor::FromInts({ScalarType::kInt64, {2}}, {1LL << 40})),
      HasSubstr("cannot hold 1099511627776"));
  EXPECT_THAT(error(3, Row(0)), HasSubstr("has 3 inputs"));
  EXPECT_THAT(ErrorOf(session.SetInput("step", Steps())),
              HasSubstr("did you mean 'steps'"));
  EXPECT_THAT(ErrorOf(session.SetInput(0, Buffer{nullptr, kFloat, kRow})),
              HasSubstr("null"));
  EXPECT_THAT(ErrorOf(session.Output("out0")), HasSubstr("before a run"));
  Check(session.Run({Row(3), Row(1), Steps()}));
  EXPECT_EQ(session.outputs()[0], Row(2));
}

TEST(Session, IsClosedOnceMovedFrom) {
  auto first = std::make_unique<Session>(Small());
  const Session second = std::move(*first);
  EXPECT_EQ(ErrorOf(first->Run()), "the session is closed");
  EXPECT_EQ(ErrorOf(first->SetInput("a", Row(0))), "the session is closed");
  EXPECT_TRUE(first->outputs().empty());
}

TEST(Model, IsSharedByThreads) {
  const Model model = Check(Model::FromBytes(SmallQm()));
  std::array<std::future<Tensor>, 4> results;
  for (int i = 0; i < 4; ++i) {
    results[i] = std::async(std::launch::async, [&, i] {
      Session session = Check(Session::Open(model, {.reference = i == 3}));
      Check(session.Run({Row(i), Row(1), Steps()}));
      return session.outputs()[0].Clone();
    });
  }
  for (int i = 0; i < 4; ++i) EXPECT_EQ(results[i].get(), Row(i - 1));
}

TEST(Model, SavesAndLoadsUnderAnyName) {
  const TempFolder folder;
  // At an odd address.
  const std::string padded = " " + SmallQm();
  Check(Check(Model::FromBytes(absl::string_view(padded).substr(1)))
            .Save(folder / "model.bin"));
  EXPECT_EQ(Check(Check(Model::Load(folder / "model.bin")).Serialize()),
            SmallQm());
  EXPECT_THAT(ErrorOf(Model::Load(Fashion("model.onnx"))),
              HasSubstr("model.onnx: this is not a .qm file"));
}

TEST(Model, RefusesDamagedBytesOrIsUnharmed) {
  const std::string sound = SmallQm();
  for (size_t i = 0; i < sound.size(); i += 7) {
    std::string flipped = sound;
    flipped[i] ^= 0x10;
    for (const std::string& bytes : {flipped, sound.substr(0, i)}) {
      const absl::StatusOr<Model> model = Model::FromBytes(bytes);
      EXPECT_TRUE(!model.ok() || Check(model->Serialize()) == sound) << i;
    }
  }
}

}  // namespace
}  // namespace qmill::test
