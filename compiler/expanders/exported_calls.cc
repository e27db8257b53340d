#include "compiler/expanders/exported_calls.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <string>

#include "compiler/expanders/matrix_ops.h"
#include "core/array/float_format.h"

namespace tensord::compiler::expanders {
namespace {

// One such call. Its rule gives its first results, with an empty Expr for any that it does not
// compute. Those that are left are workspaces, which get NaN, and LAPACK's `info`, which gets zero:
// our own routines give NaN where they fail, as JAX does where `info` is not zero.
struct ExportedCall {
  Builder& b;
  Op op;

  Expr operand(size_t index) const { return {&b, op->operand(index)}; }
  Expr matrices() const { return operand(0); }
  int64_t smaller_size() const { return std::min(matrices().dim(-2), matrices().dim(-1)); }
  Shape Vectors(ElementType type, int64_t length) const {
    return VectorsShape(matrices(), type, length);
  }
  ElementType real_type() const { return RealPartType(matrices().type()); }

  int64_t Setting(const char* key) const {
    const std::optional<int64_t> value = ConfigNumber(op, key);
    if (!value) RefuseCall(b, op, absl::StrCat("its backend_config lacks '", key, "'"));
    return value.value_or(0);
  }
  // LAPACK's calls have a letter where cuSOLVER's have a flag.
  bool Says(const char* flag, const char* key, char letter) const {
    const std::optional<int64_t> value = ConfigNumber(op, flag);
    return value ? *value != 0 : Setting(key) == letter;
  }
  bool is_lower() const { return Says("lower", "uplo", 'L'); }

  // One of our own custom calls, on the same operands.
  Exprs Own(const char* target, const std::vector<Shape>& results, std::string config = "") const {
    const Shape shape = results.size() == 1 ? results[0] : Shape::Tuple(results);
    return Untuple({&b, b.MakeWithShape(Opcode::kCustomCall, shape, op->operands,
                                        hlo::CustomCallSpec{target, std::move(config)})});
  }
};

Expr SwapLastAxes(Expr x) { return MoveAxis(x, -1, -2); }

Exprs CholeskyCall(const ExportedCall& call) {
  return {{&call.b, call.b.Make(Opcode::kCholesky, call.op->operands,
                                hlo::TriangularSpec{.lower = call.is_lower()})}};
}

// Older exports pass a factor too, which is always one.
Exprs TriangularSolveCall(const ExportedCall& call) {
  using enum hlo::TriangularSpec::Transpose;
  const int64_t letter = call.Setting("trans_x");
  const hlo::TriangularSpec spec = {.lower = call.is_lower(),
                                    .left_side = call.Setting("side") == 'L',
                                    .unit_diagonal = call.Setting("diag") == 'U',
                                    .transpose = letter == 'N'   ? kNone
                                                 : letter == 'T' ? kTranspose
                                                                 : kAdjoint};
  const Expr solved = {&call.b, call.b.Make(Opcode::kTriangularSolve,
                                            {call.op->operand(0), call.op->operand(1)}, spec)};
  return {call.op->operands.size() == 3 ? solved * call.operand(2) : solved};
}

Exprs LuCall(const ExportedCall& call) {
  const Exprs found = call.Own(
      "LuDecomposition", {call.op->operand(0)->shape, call.Vectors(kIndexType, call.smaller_size()),
                          call.Vectors(kIndexType, call.matrices().dim(-2))});
  return call.b.status().ok() ? Exprs{found[0], found[1] + 1} : Exprs();
}

Exprs QrCall(const ExportedCall& call) {
  return call.Own("Qr", {call.op->operand(0)->shape,
                         call.Vectors(call.matrices().type(), call.smaller_size())});
}

Exprs PivotedQrCall(const ExportedCall& call) {
  return call.Own("PivotedQr", {call.op->operand(0)->shape, call.op->operand(1)->shape,
                                call.Vectors(call.matrices().type(), call.smaller_size())});
}

Exprs ReflectorProductCall(const ExportedCall& call) {
  return call.Own("ProductOfElementaryHouseholderReflectors", {call.op->operand(0)->shape});
}

Exprs EighCall(const ExportedCall& call) {
  return call.Own("Eigh",
                  {call.op->operand(0)->shape, call.Vectors(call.real_type(), call.smaller_size())},
                  call.is_lower() ? "1,1,100,1e-6" : "0,1,100,1e-6");
}

// Gives the matrices' workspace, the singular values, U and the adjoint of V.
Exprs SvdCall(const ExportedCall& call) {
  const Expr a = call.matrices();
  const Shape values = call.Vectors(call.real_type(), call.smaller_size());
  const std::optional<int64_t> mode = ConfigNumber(call.op, "mode");
  if (mode ? *mode == 'N' : call.Setting("compute_uv") == 0) {
    return {{}, call.Own("Svd", {values}, "no_vectors")[0]};
  }
  const bool is_full = call.Says("full_matrices", "mode", 'A');
  const Shape u(a.type(), WithDim(a.dims(), -1, is_full ? a.dim(-2) : call.smaller_size()));
  const Shape vt(a.type(), WithDim(a.dims(), -2, is_full ? a.dim(-1) : call.smaller_size()));
  Exprs found = call.Own("Svd", {values, u, vt}, is_full ? "all_vectors" : "thin_vectors");
  if (!call.b.status().ok()) return {};
  if (ConfigNumber(call.op, "transposed").value_or(0) != 0) std::swap(found[1], found[2]);
  found.insert(found.begin(), Expr());
  return found;
}

// These give V itself.
Exprs JacobiSvdCall(const ExportedCall& call) {
  Exprs found = SvdCall(call);
  if (found.size() == 4) found[3] = Conjugate(SwapLastAxes(found[3]));
  return found;
}

// A real matrix's eigenvalues come as their two parts. The left and the right vectors follow.
Exprs EigCall(const ExportedCall& call) {
  const Expr a = call.matrices();
  const bool left = call.Says("left", "compute_left", 'V');
  const bool right = call.Says("right", "compute_right", 'V');
  const ElementType type =
      call.real_type() == ElementType::kF64 ? ElementType::kC128 : ElementType::kC64;
  std::vector<Shape> shapes = {call.Vectors(type, a.dim(-1))};
  shapes.resize(1 + (left ? 1 : 0) + (right ? 1 : 0), {type, a.dims()});
  const char* sides = left && right ? "all" : left ? "left" : right ? "right" : "no";
  const Exprs found = call.Own("Eig", shapes, absl::StrCat(sides, "_vectors"));
  if (!call.b.status().ok()) return {};
  Exprs results = {found[0]};
  if (!IsComplex(a.type())) results = {RealPart(found[0]), Unary(Opcode::kImag, found[0])};
  results.push_back(left ? found[1] : Expr());
  results.push_back(right ? found.back() : Expr());
  return results;
}

Exprs SchurCall(const ExportedCall& call) {
  if (call.Setting("sort") != 'N') RefuseCall(call.b, call.op, "eigenvalues cannot be sorted");
  const bool vectors = call.Setting("mode") == 'V';
  return call.Own("Schur", std::vector(vectors ? 2 : 1, call.op->operand(0)->shape),
                  vectors ? "all_vectors" : "no_vectors");
}

Exprs HessenbergCall(const ExportedCall& call) {
  const int64_t size = call.smaller_size();
  if (call.Setting("low") != 1 || call.Setting("high") != size) {
    RefuseCall(call.b, call.op, "only a whole matrix can be reduced");
  }
  return call.Own("Hessenberg",
                  {call.op->operand(0)->shape,
                   call.Vectors(call.matrices().type(), std::max<int64_t>(size - 1, 0))});
}

Exprs TridiagonalCall(const ExportedCall& call) {
  const int64_t beside = std::max<int64_t>(call.smaller_size() - 1, 0);
  return call.Own(
      "Tridiagonal",
      {call.op->operand(0)->shape, call.Vectors(call.real_type(), call.smaller_size()),
       call.Vectors(call.real_type(), beside), call.Vectors(call.matrices().type(), beside)},
      call.is_lower() ? "lower" : "upper");
}

// LAPACK's also gives the three diagonals' workspaces first, and `info` last.
Exprs TridiagonalSolveCall(const ExportedCall& call) {
  const Expr rhs = call.operand(3);
  if (rhs.rank() < 2) RefuseCall(call.b, call.op, "expected matrices on the right-hand side");
  for (size_t i = 0; i < 3 && call.b.status().ok(); ++i) {
    CheckCallShape(call.b, call.op, "a diagonal", VectorsShape(rhs, rhs.type(), rhs.dim(-2)),
                   call.op->operand(i)->shape);
  }
  if (!call.b.status().ok() || rhs.count() == 0 || !CheckIndexable(call.b, call.op, rhs.dim(-2)))
    return {};
  const auto vectors = [&](size_t i) { return Widen(Reshape(call.operand(i), {-1, rhs.dim(-2)})); };
  const Exprs found = SolveTridiagonal(vectors(0), vectors(1), vectors(2), AsMatrices(rhs));
  const Expr solved = {&call.b, FromMatrices(found[0], rhs.op->shape)};
  if (call.op->shape.Leaves().size() == 1) return {solved};
  const Dims batch(rhs.dims().begin(), rhs.dims().end() - 2);
  return {{}, {}, {}, solved, Reshape(Convert(found[1], kIndexType), batch)};
}

// Step i swaps positions i and pivots[i].
Exprs PermutationCall(const ExportedCall& call) {
  const Shape result = call.op->shape.Leaves()[0];
  const Expr given = call.operand(0);
  if (given.rank() == 0 || result.rank() == 0 || result.element_count() == 0) return {};
  const int64_t size = result.dims().back();
  const Dims flat = {result.element_count() / size, size};
  Expr order = Iota(call.b, kIndexType, flat, 1);
  const auto swap = [](Expr step, const Exprs& state, const Exprs& pivots) -> Exprs {
    const Expr now = state[0];
    const auto spread = [&](Expr column) { return Broadcast(column, now.dims(), {0, 1}); };
    const Expr pivot = DynamicSlice(pivots[0], 1, step, 1);
    const Expr position = Iota(*now.b, kIndexType, now.dims(), 1);
    return {
        Select(Equal(position, step), spread(TakeAlong(now, pivot, 1)),
               Select(Equal(position, spread(pivot)), spread(DynamicSlice(now, 1, step, 1)), now))};
  };
  if (given.count() > 0 && CheckIndexable(call.b, call.op, std::max(size, given.dim(-1)))) {
    order = Loop(given.dim(-1), {order}, {Reshape(given, {flat[0], given.dim(-1)})}, swap)[0];
  }
  return {Reshape(order, result.dims())};
}

Exprs ThreeFryCall(const ExportedCall& call) {
  return ThreeFryOfWords(Wrap(call.b, call.op->operands));
}

struct ExportedRoutine {
  std::string_view name;
  Exprs (*rule)(const ExportedCall&);
  size_t operands = 1;
  bool takes_matrices = true;
};

constexpr ExportedRoutine kExportedRoutines[] = {
    {"eig_comp", EigCall},
    {"eig_real", EigCall},
    {"gees", SchurCall},
    {"geev", EigCall},
    {"gehrd", HessenbergCall},
    {"geqp3", PivotedQrCall, 2},
    {"geqrf", QrCall},
    {"gesdd", SvdCall},
    {"gesvd", SvdCall},
    {"gesvdj", JacobiSvdCall},
    {"gesvdp", JacobiSvdCall},
    {"getrf", LuCall},
    {"gtsv", TridiagonalSolveCall, 4, false},
    {"gtsv2", TridiagonalSolveCall, 4, false},
    {"heevd", EighCall},
    {"hetrd", TridiagonalCall},
    {"lu_pivots_to_permutation", PermutationCall, 1, false},
    {"orgqr", ReflectorProductCall, 2},
    {"potrf", CholeskyCall},
    {"syevd", EighCall},
    {"sytrd", TridiagonalCall},
    {"threefry2x32", ThreeFryCall, 4, false},
    {"trsm", TriangularSolveCall, 2},
    {"trsm", TriangularSolveCall, 3},
    {"ungqr", ReflectorProductCall, 2},
};

// "potrf" of "lapack_spotrf_ffi" and of "cusolver_potrf_ffi". Empty for a target of another form.
std::string_view RoutineIn(std::string_view target) {
  constexpr std::string_view kPrefixes[] = {
      "chlo.",      "cpu_",       "cu_",        "cuhybrid_", "cusolver_", "cusparse_", "hip_",
      "hiphybrid_", "hipsolver_", "hipsparse_", "lapack_c",  "lapack_d",  "lapack_s",  "lapack_z"};
  constexpr std::string_view kSuffix = "_ffi";
  if (target.ends_with(kSuffix)) {
    target.remove_suffix(kSuffix.size());
  } else if (!target.starts_with("chlo.") && target.find("hybrid_") == std::string_view::npos &&
             !target.ends_with("_lu_pivots_to_permutation")) {
    return {};  // JAX's former calls took their sizes as operands.
  }
  if (target == "cusolver_geev") return {};  // It packs its vectors in a way of its own.
  for (const std::string_view prefix : kPrefixes) {
    if (target.starts_with(prefix)) return target.substr(prefix.size());
  }
  return {};
}

Op CompleteResults(Builder& b, Op call, Exprs results) {
  const std::vector<Shape> shapes = call->shape.Leaves();
  results.resize(shapes.size());
  for (size_t i = 0; i < shapes.size(); ++i) {
    const ElementType type = shapes[i].element_type();
    if (results[i].op != nullptr) continue;
    results[i] = Full(b, type, shapes[i].dims(), IsFloat(type) || IsComplex(type) ? NAN : 0.0);
  }
  Op whole = ShapedLike(call, results);
  if (b.status().ok()) CheckCallShape(b, call, "the result", whole->shape, call->shape);
  return whole;
}

}  // namespace

std::optional<int64_t> ConfigNumber(Op call, std::string_view key) {
  const std::string_view config = call->get<hlo::CustomCallSpec>().backend_config;
  for (size_t at = config.find(key); at != std::string_view::npos; at = config.find(key, at + 1)) {
    const size_t end = at + key.size();
    const size_t start = config.find_first_not_of("\" =:", end);
    const bool is_in_a_word =
        at > 0 && (absl::ascii_isalnum(config[at - 1]) || config[at - 1] == '_');
    if (is_in_a_word || start == end || start == std::string_view::npos) continue;
    const std::string_view value = config.substr(start);
    if (value.starts_with("true") || value.starts_with("false")) return value[0] == 't' ? 1 : 0;
    int64_t number = 0;
    if (std::from_chars(value.begin(), value.end(), number).ec == std::errc()) return number;
  }
  return std::nullopt;
}

Op TranslateExportedCall(Builder& b, Op call) {
  if (call->opcode != Opcode::kCustomCall) return nullptr;
  const std::string_view name = RoutineIn(call->get<hlo::CustomCallSpec>().target);
  if (name.empty() || call->shape.Leaves().empty() ||
      !std::ranges::all_of(call->operands, &Shape::is_array, &hlo::Instruction::shape) ||
      !CheckExpandable(b, call)) {
    return nullptr;
  }
  for (const ExportedRoutine& routine : kExportedRoutines) {
    if (routine.name != name || routine.operands != call->operands.size()) continue;
    if (routine.takes_matrices && !CheckTakesMatrices(b, call, routine.operands)) return nullptr;
    return CompleteResults(b, call, routine.rule({b, call}));
  }
  return ExpandSpecialFunction(b, call, name);
}

}  // namespace tensord::compiler::expanders
