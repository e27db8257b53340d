// Loads and stores at symbolic positions, as the widest accesses that the positions allow.
#pragma once

#include <cstdint>

#include "compiler/codegen/nest.h"

namespace tensord::compiler {

inline constexpr int64_t kKernelBufferAlignment = 64;

struct Array {
  Value base = nullptr;  // Aligned to at least 64 bytes.
  llvm::Type* element = nullptr;
  int64_t count = 0;
};

class ArrayAccess {
 public:
  ArrayAccess(Nest& nest, bool on_gpu) : nest_(nest), ir_(nest.ir()), on_gpu_(on_gpu) {}

  // For an array that does not change before the load's last use: loads are shared and hoisted.
  // Lanes that may be out of bounds follow the nest's mask.
  Value LoadConstant(const Array& array, Expr position);
  // Here and now.
  Value Load(const Array& array, Expr position);
  void Store(const Array& array, Expr position, Value value);
  // Of a position without lanes.
  Value Address(const Array& array, Expr position);

 private:
  using SpanLoader = absl::FunctionRef<Value(Expr start, int count)>;

  Value Assemble(const Array& array, Expr position, SpanLoader load_span);
  Value LoadSpan(const Array& array, Expr start, int count);
  Value LoadMasked(const Array& array, Expr position);
  Value LaneAddresses(const Array& array, Expr position);
  llvm::Align AlignmentOf(const Array& array, Expr start) const;
  llvm::Type* TransferType(const Array& array, Expr start, int count) const;

  Nest& nest_;
  Ir& ir_;
  bool on_gpu_;
};

}  // namespace tensord::compiler
