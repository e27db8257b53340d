#include "tensord/strided_view.h"

#include <algorithm>
#include <limits>
#include <random>
#include <vector>

#include "tests/support/status_matchers.h"

namespace tensord {
namespace {

TEST(StridedView, ContiguityIgnoresAxesOfSizeOne) {
  EXPECT_TRUE((StridedView{{2, 1, 3}, {3, 99, 1}}).is_contiguous());
  EXPECT_TRUE((StridedView{{0, 3}, {1, 7}}).is_contiguous());
  EXPECT_FALSE((StridedView{{2, 3}, {4, 1}}).is_contiguous());
  EXPECT_FALSE(StridedView::Of(Shape(ElementType::kF32, {2, 3}, {{0, 1}})).is_contiguous());
}

TEST(StridedView, ValidateKeepsEveryElementInside) {
  constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();
  EXPECT_OK(StridedView{{2, 3}, {-3, 1}, 3}.Validate(6));
  EXPECT_OK(StridedView{{0}, {100}, 50}.Validate(0));
  const StridedView bad[] = {{{2, 3}, {-3, 1}, 2},
                             {{2, 3}, {3, 1}, 1},
                             {{2}, {1, 1}},
                             {{-1}, {1}},
                             {{}, {}, 6},
                             {{3}, {kLargest}},
                             {{2, 2}, {kLargest, kLargest}, 2},
                             {{kLargest, kLargest}, {0, 0}}};
  for (const StridedView& view : bad)
    EXPECT_THAT(view.Validate(6), StatusIs(StatusCode::kInvalidArgument));
}

// A box in a larger array, with its axes permuted, reversed, stepped or broadcast.
StridedView RandomView(std::mt19937& random, int64_t& capacity) {
  StridedView view;
  capacity = 1;
  for (int rank = random() % 5; rank > 0; --rank) {
    const int64_t size = 1 + random() % (capacity < 50 && random() % 3 == 0 ? 70 : 4);
    const int64_t step = Dims{1, 1, 1, 1, 2, -1, 0}[random() % 7];
    const int64_t place = random() % 2 == 0 ? 0 : random() % (view.dims.size() + 1);
    view.dims.insert(view.dims.begin() + place, size);
    view.strides.insert(view.strides.begin() + place, step * capacity);
    if (step < 0) view.offset += (size - 1) * capacity;
    capacity *= size * std::max<int64_t>(step, 1) + random() % 4 / 3;
  }
  return view;
}

int64_t OffsetOfElement(const StridedView& view, int64_t element) {
  int64_t offset = view.offset;
  for (int64_t axis = std::ssize(view.dims) - 1; axis >= 0; element /= view.dims[axis--]) {
    offset += element % view.dims[axis] * view.strides[axis];
  }
  return offset;
}

TEST(GatherElements, AgreesWithIndexArithmetic) {
  std::mt19937 random(1);
  for (int turn = 0; turn < 500; ++turn) {
    int64_t capacity = 0;
    const StridedView view = RandomView(random, capacity);
    ASSERT_OK(view.Validate(capacity));
    const int bytes = Dims{1, 2, 3, 4, 8, 16}[random() % 6];
    std::vector<std::byte> memory(capacity * bytes);
    for (std::byte& byte : memory) byte = static_cast<std::byte>(random());
    const int64_t first = turn % 2 == 0 ? 0 : random() % view.element_count();
    const int64_t rest = view.element_count() - first;
    const int64_t count = turn % 4 < 2 ? rest : random() % (rest + 1);

    std::vector<std::byte> expected((count + 1) * bytes);  // The last element must stay untouched.
    std::vector<std::byte> actual = expected;
    for (int64_t i = 0; i < count; ++i) {
      std::copy_n(&memory[OffsetOfElement(view, first + i) * bytes], bytes, &expected[i * bytes]);
    }
    GatherElements(view, bytes, memory.data(), first, count, actual.data());
    ASSERT_TRUE(actual == expected) << "turn " << turn;
  }
}

}  // namespace
}  // namespace tensord
