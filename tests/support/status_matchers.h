// Assertions on absl::Status, absl::StatusOr, and tensord's Status and Result alike.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <utility>

#include "core/base/status_macros.h"

namespace tensord {

template <typename T>
absl::Status StatusOf(const T& value) {
  if constexpr (requires { value.status(); }) {
    return ToAbsl(value.status());
  } else {
    return ToAbsl(value);
  }
}

inline testing::AssertionResult Succeeded(const absl::Status& status) {
  return status.ok() ? testing::AssertionSuccess() : testing::AssertionFailure() << status;
}

// EXPECT_THAT(result, StatusIs(absl::StatusCode::kNotFound, HasSubstr("handle 7"))).
// The code may be Abseil's or tensord's.
MATCHER_P2(StatusIs, code, message,
           std::string(negation ? "is not " : "is ") +
               std::string(Name(static_cast<StatusCode>(code))) + " with a message that " +
               testing::DescribeMatcher<std::string>(message)) {
  const absl::Status status = StatusOf(arg);
  *result_listener << "whose status is " << status;
  return static_cast<int>(status.code()) == static_cast<int>(code) &&
         testing::Value(std::string(status.message()), message);
}

template <typename Code>
auto StatusIs(Code code) {
  return StatusIs(code, testing::_);
}

inline auto IsOk() { return StatusIs(absl::StatusCode::kOk); }

}  // namespace tensord

#define ASSERT_OK(...) ASSERT_TRUE(::tensord::Succeeded(::tensord::StatusOf(__VA_ARGS__)))
#define EXPECT_OK(...) EXPECT_TRUE(::tensord::Succeeded(::tensord::StatusOf(__VA_ARGS__)))

#define ASSERT_OK_AND_ASSIGN(declaration, ...) \
  ASSERT_OK_AND_ASSIGN_IMPL(TD_JOIN(td_result_, __LINE__), declaration, __VA_ARGS__)

#define ASSERT_OK_AND_ASSIGN_IMPL(result, declaration, ...) \
  auto result = (__VA_ARGS__);                              \
  ASSERT_OK(result);                                        \
  declaration = *std::move(result)
