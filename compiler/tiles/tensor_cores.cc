#include "compiler/tiles/tensor_cores.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/IntrinsicsNVPTX.h>

#include <vector>

#include "compiler/tiles/assembly.h"

namespace tensord::compiler {
namespace {

constexpr int64_t kRowBytes = kSharedRowBytes;
constexpr int64_t kUnitBytes = 16;
constexpr int64_t kStepBytes = 32;  // The depth of one instruction.
constexpr int64_t kWarpGroupRows = 64;

// How PTX names a product's depth and its types.
struct Spelling {
  int depth;
  const char* sum;
  const char* factor;
};

Spelling SpellingOf(ElementType type) {
  if (type == ElementType::kS8) return {32, "s32", "s8"};
  if (type == ElementType::kF32) return {8, "f32", "tf32"};
  return {16, "f32", type == ElementType::kBF16 ? "bf16" : "f16"};
}

// How far a descriptor moves, in its units, to this step along the depth.
int64_t AlongDepth(const TensorCores::Operand& x, int64_t step) {
  return (x.rows_are_depth ? step * 16 * kRowBytes
                           : step / 4 * x.tile.rows * kRowBytes + step % 4 * kStepBytes) /
         kUnitBytes;
}

// Of a thread's fragment of the sum.
int64_t SumLanes(const TensorCores::Product& product) {
  const auto& [tile, rows_are_depth] = product.right;
  return RoundUp(rows_are_depth ? tile.columns : tile.rows, 16) / 2;
}

// Cuts the results of one statement into vectors of these lengths.
Values InVectors(Ir& ir, llvm::ArrayRef<Value> scalars, const Dims& lengths) {
  Values vectors;
  for (const int64_t length : lengths) {
    vectors.push_back(ir.Pack(scalars.take_front(length)));
    scalars = scalars.drop_front(length);
  }
  return vectors;
}

}  // namespace

Values ScalarsOf(Ir& ir, Value vector) {
  Values scalars;
  for (int lane = 0; lane < LanesOf(vector); ++lane) scalars.push_back(ir.Lane(vector, lane));
  return scalars;
}

Values WordsOf(Ir& ir, Value vector) {
  const int count =
      LanesOf(vector) * static_cast<int>(vector->getType()->getScalarSizeInBits()) / 32;
  if (const auto* cast = llvm::dyn_cast<llvm::BitCastInst>(vector)) vector = cast->getOperand(0);
  return ScalarsOf(ir, ir.CreateBitCast(vector, WithLanes(ir.getInt32Ty(), count)));
}

Value Permuted(Ir& ir, Value low, Value high, int selector) {
  return ir.CreateIntrinsic(llvm::Intrinsic::nvvm_prmt, {}, {low, high, ir.getInt32(selector)});
}

std::pair<Expr, Expr> TileInCacheOrder(Expr number, int64_t row_tiles, int64_t column_tiles) {
  int64_t band = std::min<int64_t>(row_tiles, 16);
  while (row_tiles % band != 0) --band;
  const Index digits = Delinearize(number, {row_tiles / band, column_tiles, band});
  return {digits[0] * band + digits[2], digits[1]};
}

TensorCores::TensorCores(KernelFunction& function, Expr thread, int threads, ElementType type,
                         bool use_wgmma)
    : nest_(function.nest()),
      ir_(nest_.ir()),
      machine_(*function.gpu()),
      thread_(thread),
      threads_(threads),
      type_(type),
      use_wgmma_(use_wgmma) {
  constexpr unsigned kSharedAddressSpace = 3;
  constexpr char kName[] = "dynamic_shared";
  llvm::GlobalVariable* shared = ir_.module().getNamedGlobal(kName);
  if (shared == nullptr) {
    shared = new llvm::GlobalVariable(ir_.module(), llvm::ArrayType::get(ir_.getInt8Ty(), 0), false,
                                      llvm::GlobalValue::ExternalLinkage, nullptr, kName, nullptr,
                                      llvm::GlobalValue::NotThreadLocal, kSharedAddressSpace);
    shared->setAlignment(llvm::Align(1024));
  }
  shared_ = shared;
  if (!use_wgmma) return;
  // From a shuffle the assembler knows that a whole warp has one value, as descriptors must.
  Assembly uniform(ir_);
  uniform.Results(ir_.getInt32Ty(), 1);
  uniform.Operand(nest_.Materialize(thread / 128, ir_.getInt32Ty()));
  warp_group_ =
      threads == 128 ? ir_.getInt32(0) : uniform.Emit("shfl.sync.idx.b32 $0, $1, 0, 31, -1;")[0];
}

void TensorCores::ExpectBlocksPerUnit(int blocks) {
  llvm::LLVMContext& context = ir_.getContext();
  ir_.module()
      .getOrInsertNamedMetadata("nvvm.annotations")
      ->addOperand(llvm::MDNode::get(context, {llvm::ValueAsMetadata::get(&ir_.function()),
                                               llvm::MDString::get(context, "minctasm"),
                                               llvm::ValueAsMetadata::get(ir_.getInt32(blocks))}));
}

Value TensorCores::SharedAddress(int64_t offset) const {
  Value start = ir_.Insert(new llvm::PtrToIntInst(shared_, ir_.getInt64Ty()));
  return ir_.CreateAdd(ir_.CreateTrunc(start, ir_.getInt32Ty()), ir_.getInt32(offset));
}

Value TensorCores::Piece(const SharedTile& tile, Expr row, Expr piece) {
  const auto value = [&](Expr x) { return nest_.Materialize(x, ir_.getInt32Ty()); };
  const Expr start = piece / 8 * (tile.rows * kRowBytes) + row * kRowBytes;
  Value permuted =
      ir_.CreateMul(ir_.CreateXor(value(piece % 8), value(row % 8)), ir_.getInt32(kUnitBytes));
  // The constant goes last, where it folds into the instruction.
  Value offset = ir_.CreateAdd(value(start - start.constant()), permuted);
  return ir_.CreateAdd(ir_.CreateAdd(tile.address, offset), ir_.getInt32(start.constant()));
}

void TensorCores::StartCopy(const SharedTile& tile,
                            absl::FunctionRef<Source(Expr row, Expr column)> source) {
  const int64_t piece_columns = kUnitBytes / ByteWidth(type_);
  const int64_t pieces = tile.columns / piece_columns;
  for (int64_t first_piece = 0; first_piece < pieces; first_piece += 8) {
    const Expr piece = thread_ % 8 + first_piece;
    // What the last block has beyond the columns is zeros.
    Expr column = piece * piece_columns;
    Value inside = ir_.getTrue();
    if (first_piece + 8 > pieces) {
      inside = nest_.Holds({piece, 0, pieces - 1});
      column = (thread_ % 8 % (pieces - first_piece) + first_piece) * piece_columns;
    }
    for (int64_t first_row = 0; first_row < tile.rows; first_row += threads_ / 8) {
      const Expr row = thread_ / 8 + first_row;
      const auto [address, exists] = source(row, column);
      Assembly copy(ir_);
      copy.Operand(Piece(tile, row, piece));
      copy.Operand(address);
      copy.Operand(ir_.CreateSelect(ir_.CreateAnd(exists, inside), ir_.getInt32(kUnitBytes),
                                    ir_.getInt32(0)));
      copy.Emit("cp.async.cg.shared.global [$0], [$1], 16, $2;");
    }
  }
}

void TensorCores::FinishCopies() {
  EndCopyGroup();
  FinishCopyGroups(0);
}

void TensorCores::EndCopyGroup() { Assembly(ir_).Emit("cp.async.commit_group;"); }

void TensorCores::FinishCopyGroups(int pending) {
  AwaitOwnCopies(pending);
  machine_.Barrier(ir_);
}

void TensorCores::AwaitOwnCopies(int pending) {
  Assembly(ir_).Emit(absl::StrFormat("cp.async.wait_group %d;", pending));
  // wgmma reads shared memory by another path than the one that wrote it.
  if (use_wgmma_) Assembly(ir_).Emit("fence.proxy.async.shared::cta;");
}

llvm::Type* TensorCores::SumType() const {
  return IsFloat(type_) ? ir_.getFloatTy() : static_cast<llvm::Type*>(ir_.getInt32Ty());
}

int64_t TensorCores::StepsOf(const Product& product) const {
  if (!product.left_words.empty()) return std::ssize(product.left_words) / 4;
  const Operand& x = product.right;
  return CeilDivide((x.rows_are_depth ? x.tile.rows : x.tile.columns) * ByteWidth(type_),
                    kStepBytes);
}

// Rows are 128 bytes and permuted, and eight of them are 1024 bytes from the next eight.
Value TensorCores::Descriptor(const Operand& x, Value address) {
  const int64_t block_stride = x.rows_are_depth ? x.tile.rows * kRowBytes : kUnitBytes;
  const uint64_t layout = uint64_t{1} << 62 | uint64_t{8 * kRowBytes / kUnitBytes} << 32 |
                          static_cast<uint64_t>(block_stride / kUnitBytes) << 16;
  Value start = ir_.CreateLShr(ir_.CreateAnd(address, 0x3ffff), 4);
  return ir_.CreateOr(ir_.CreateZExt(start, ir_.getInt64Ty()), layout);
}

// The tensor cores would cut off an f32's last digits.
Value TensorCores::Rounded(Value word) const {
  if (type_ != ElementType::kF32) return word;
  return ir_.CreateIntrinsic(llvm::Intrinsic::nvvm_f2tf32_rna, {},
                             {ir_.CreateBitCast(word, ir_.getFloatTy())});
}

Values TensorCores::Start(std::span<const Product> products) {
  if (!use_wgmma_) {
    Values sums;
    for (const Product& product : products) sums.push_back(MultiplyInWarps(product));
    return sums;
  }
  Assembly group(ir_);
  Dims lengths;
  std::vector<std::string> results;
  for (const Product& product : products) {
    results.push_back(group.Results(SumType(), lengths.emplace_back(SumLanes(product))));
  }
  const Spelling spelling = SpellingOf(type_);
  std::string text = "{\n.reg .b64 left, right;\nwgmma.fence.sync.aligned;\n";
  int64_t first_result = 0;
  for (size_t i = 0; i < products.size(); first_result += lengths[i++]) {
    const auto& [sum, left, left_words, right, first_step] = products[i];
    if (sum != nullptr) group.Initial(first_result, ScalarsOf(ir_, sum));
    std::string left_start;
    if (left_words.empty()) {
      // A warp group has 64 of the tile's rows, or one block of its columns.
      const int64_t own_bytes = (left.rows_are_depth ? left.tile.rows : kWarpGroupRows) * kRowBytes;
      left_start = group.Operand(Descriptor(
          left,
          ir_.CreateAdd(left.tile.address, ir_.CreateMul(warp_group_, ir_.getInt32(own_bytes)))));
    }
    const std::string right_start = group.Operand(Descriptor(right, right.tile.address));
    // Floats have signs, and those of 16 bits say which tiles are transposed.
    std::string options = IsFloat(type_) ? ", 1, 1" : "";
    if (ByteWidth(type_) == 2) {
      if (left_words.empty()) absl::StrAppendFormat(&options, ", %d", left.rows_are_depth);
      absl::StrAppendFormat(&options, ", %d", right.rows_are_depth);
    }
    for (int64_t step = 0; step < StepsOf(products[i]); ++step) {
      std::string left_operand = "left";
      if (left_words.empty()) {
        absl::StrAppendFormat(&text, "add.s64 left, %s, %d;\n", left_start, AlongDepth(left, step));
      } else {
        Values words;
        for (int k = 0; k < 4; ++k) words.push_back(Rounded(left_words[4 * step + k]));
        left_operand = group.Operands(words);
      }
      absl::StrAppendFormat(
          &text,
          "add.s64 right, %s, %d;\n"
          "wgmma.mma_async.sync.aligned.m64n%dk%d.%s.%s.%s %s, %s, right, %d%s;\n",
          right_start, AlongDepth(right, first_step + step), 2 * lengths[i], spelling.depth,
          spelling.sum, spelling.factor, spelling.factor, results[i], left_operand,
          sum != nullptr || step > 0, options);
    }
  }
  return InVectors(ir_, group.Emit(text + "wgmma.commit_group.sync.aligned;\n}"), lengths);
}

void TensorCores::FinishEarlier() {
  if (use_wgmma_) Assembly(ir_).Emit("wgmma.wait_group.sync.aligned 1;");
}

// The sums pass through the statement, so that nothing reads them before.
Values TensorCores::Finish(const Values& sums) {
  if (!use_wgmma_) return sums;
  Values scalars;
  Dims lengths;
  for (Value sum : sums) {
    scalars.append(ScalarsOf(ir_, sum));
    lengths.push_back(LanesOf(sum));
  }
  Assembly wait(ir_);
  wait.Results(SumType(), std::ssize(scalars));
  wait.Initial(0, scalars);
  return InVectors(ir_, wait.Emit("wgmma.wait_group.sync.aligned 0;"), lengths);
}

// With f32, a thread's two neighbours along the depth count as four apart. LoadSquare gives it the
// same of the right operand.
Values TensorCores::WordsOfFragment(Value fragment) const {
  Values words = WordsOf(ir_, fragment);
  for (size_t i = 0; type_ == ElementType::kF32 && i < words.size(); i += 4) {
    std::swap(words[i + 1], words[i + 2]);
  }
  return words;
}

// The four registers of one step, for number `square` of the result's 16 rows or columns.
Values TensorCores::LoadSquare(const Operand& x, Expr square, int64_t step, bool is_left) {
  const Expr lane = thread_ % 32;
  if (x.rows_are_depth && type_ == ElementType::kF32) {
    Values words;
    for (int i = 0; i < 4; ++i) {
      Value piece = Piece(x.tile, lane % 4 * 2 + (8 * step + i % 2),
                          square * 4 + lane / 16 + int64_t{2} * (i / 2));
      Assembly load(ir_);
      load.Results(ir_.getInt32Ty(), 1);
      load.Operand(ir_.CreateAdd(piece, nest_.Materialize(lane / 4 % 4 * 4, ir_.getInt32Ty())));
      words.push_back(load.Emit("ld.shared.b32 $0, [$1];")[0]);
    }
    return words;
  }
  // Each thread gives the address of one row of four matrices of 8 rows.
  const Expr lines = square * 2 + (is_left ? lane / 8 % 2 : lane / 16);
  const Expr depth = (is_left ? lane / 16 : lane / 8 % 2) + 2 * step;
  Value address = x.rows_are_depth ? Piece(x.tile, depth * 8 + lane % 8, lines)
                                   : Piece(x.tile, lines * 8 + lane % 8, depth);
  Assembly load(ir_);
  const std::string results = load.Results(ir_.getInt32Ty(), 4);
  return load.Emit(absl::StrFormat("ldmatrix.sync.aligned.m8n8.x4%s.shared.b16 %s, [%s];",
                                   x.rows_are_depth ? ".trans" : "", results,
                                   load.Operand(address)));
}

void TensorCores::MultiplyInWarp(Values& sums, int64_t group, const Values& left, Value right0,
                                 Value right1) {
  Assembly mma(ir_);
  const std::string results = mma.Results(SumType(), 4);
  mma.Initial(0, llvm::ArrayRef(sums).slice(4 * group, 4));
  const std::string first =
      mma.Operands({Rounded(left[0]), Rounded(left[1]), Rounded(left[2]), Rounded(left[3])});
  const std::string second = mma.Operands({Rounded(right0), Rounded(right1)});
  const auto [depth, sum, factor] = SpellingOf(type_);
  const Values updated =
      mma.Emit(absl::StrFormat("mma.sync.aligned.m16n8k%d.row.col.%s.%s.%s.%s %s, %s, %s, %s;",
                               depth, sum, factor, factor, sum, results, first, second, results));
  std::ranges::copy(updated, sums.begin() + 4 * group);
}

Value TensorCores::MultiplyInWarps(const Product& product) {
  Values sums = product.sum != nullptr
                    ? ScalarsOf(ir_, product.sum)
                    : Values(SumLanes(product), llvm::Constant::getNullValue(SumType()));
  for (int64_t step = 0; step < StepsOf(product); ++step) {
    const Values left = product.left_words.empty()
                            ? LoadSquare(product.left, thread_ / 32, step, /*is_left=*/true)
                            : Values(llvm::ArrayRef(product.left_words).slice(4 * step, 4));
    for (int64_t square = 0; square < std::ssize(sums) / 8; ++square) {
      const Values right = LoadSquare(product.right, nest_.pool().Constant(square),
                                      product.first_step + step, /*is_left=*/false);
      MultiplyInWarp(sums, 2 * square, left, right[0], right[1]);
      MultiplyInWarp(sums, 2 * square + 1, left, right[2], right[3]);
    }
  }
  return ir_.Pack(sums);
}

}  // namespace tensord::compiler
