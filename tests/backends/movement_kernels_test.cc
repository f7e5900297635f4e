#include "backends/kernel_tester.h"
#include "kernels/kernels.h"

namespace qmill::test {
namespace {

TEST_P(Kernels, Resize) {
  for (const char* mode : {"linear", "nearest"}) {
    CheckRandom(200, 1, [&] {
      const Node* x = Input(AnyType(), {Between(1, 2), Between(1, 9),
                                        Between(1, 9), Between(1, 19)});
      const auto pair = [&](int64_t low, int64_t high) {
        return Ints{Between(low, high), Between(low, high)};
      };
      const int64_t largest = OneOf({4, 20, 360});
      return NodeSpec{"resize",
                      {x},
                      {{"mode", mode},
                       {"size", pair(1, 20)},
                       {"steps", pair(1, largest)},
                       {"offsets", pair(-3, 3)},
                       {"denominators", pair(1, largest)}}};
    });
  }
}

TEST_P(Kernels, TransposesSlicesAndConcats) {
  CheckRandom(900, 0.4, [&] {
    const ScalarType type = OneOf({kInt8, kInt8, kInt16, kFloat32, kInt64});
    Shape shape = {Between(1, 3), Between(1, 90), Between(1, 5),
                   OneOf<int64_t>({2, 3, Between(1, 70)})};
    NodeSpec spec{OneOf({"transpose", "slice", "concat"}),
                  {Input(type, shape)}};
    if (spec.op == "transpose") {
      Ints order = {0, 1, 2, 3};
      for (int i = 1; i < 4; ++i) std::swap(order[i], order[Between(0, i)]);
      spec.attributes["permutation"] = order;
    } else if (spec.op == "concat") {
      const int64_t axis = Between(1, 3);
      spec.attributes["axis"] = axis;
      for (int64_t more = Between(1, 3); more > 0; --more) {
        shape[axis] = Between(1, 20);
        spec.operands.push_back(Input(type, shape));
      }
    } else {
      Ints begin(4);
      Ints steps(4);
      for (int i = 0; i < 4; ++i) {
        steps[i] = OneOf({1, 1, 1, 2, -1});
        const int64_t skipped = Between(0, shape[i] / 2);
        begin[i] = steps[i] > 0 ? skipped : shape[i] - 1 - skipped;
        shape[i] = DivideUp(shape[i] - skipped, std::abs(steps[i]));
      }
      spec.attributes = {{"begin", begin}, {"steps", steps}, {"shape", shape}};
    }
    return spec;
  });
}

TEST_P(Kernels, TransposesOfImages) {
  CheckRandom(100, 1, [&] {
    const ScalarType type = OneOf({kInt8, kInt16, kFloat32});
    const int64_t planes = OneOf<int64_t>({Between(2, 4), Between(16, 50)});
    return NodeSpec{
        "transpose",
        {Input(type, {Between(1, 2), planes, Between(4, 9), Between(4, 30)})},
        {{"permutation", Ints{0, 2, 3, 1}}}};
  });
}

TEST_P(Kernels, Pads) {
  CheckRandom(200, 0.5, [&] {
    const Node* x = Input(AnyType(), AnyShape(9));
    const auto pads = [&] {
      Ints sizes(x->tensor().rank());
      for (int64_t& size : sizes) size = OneOf({0, 0, 1, 3});
      return sizes;
    };
    return NodeSpec{"pad",
                    {x},
                    {{"before", pads()},
                     {"after", pads()},
                     {"fill", RandomTensor({x->scalar(), {}}, random_)}}};
  });
}

}  // namespace
}  // namespace qmill::test
