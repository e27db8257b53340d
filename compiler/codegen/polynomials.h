// The commonest f32 functions as plain arithmetic, which vectorises on every target.
#pragma once

#include <absl/functional/function_ref.h>

#include "compiler/codegen/ir.h"

namespace tensord::compiler {

// Within about 1 ulp.
Value ExpF32(Ir& ir, Value x);
// Within about 4 ulp.
Value TanhF32(Ir& ir, Value x, absl::FunctionRef<Value(Value, Value)> divide);

}  // namespace tensord::compiler
