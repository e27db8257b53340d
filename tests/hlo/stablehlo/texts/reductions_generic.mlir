"builtin.module"() <{sym_name = "jit__lambda"}> ({
  "func.func"() <{arg_attrs = [], function_type = () -> (tensor<5x4xf32>, tensor<5x4xf32>, tensor<3xi32>, tensor<3xi32>, tensor<2x4xf32>, tensor<2x4xf32>, tensor<3x4xf32>, tensor<3x4xf32>, tensor<4x1xf32>, tensor<4x1xf32>, tensor<3x4xf32>, tensor<3x4xf32>, tensor<3x4xf32>, tensor<3x4xf32>), res_attrs = [{jax.result_info = "result[0][0]"}, {jax.result_info = "result[0][1]"}, {jax.result_info = "result[1][0]"}, {jax.result_info = "result[1][1]"}, {jax.result_info = "result[2][0]"}, {jax.result_info = "result[2][1]"}, {jax.result_info = "result[3][0]"}, {jax.result_info = "result[3][1]"}, {jax.result_info = "result[4][0]"}, {jax.result_info = "result[4][1]"}, {jax.result_info = "result[5][0]"}, {jax.result_info = "result[5][1]"}, {jax.result_info = "result[6][0]"}, {jax.result_info = "result[6][1]"}], sym_name = "main", sym_visibility = "public"}> ({
    %13 = "stablehlo.constant"() <{value = dense<"0x00000000A56A573FB7C7683FC381103ECFBD41BF107C75BF8C0F8FBE4630283F95467D3F3101D33EF7440BBF5CFF7FBFD85C09BF2320D73E72987D3F4479263F116893BE251E76BFB34040BF6979193EC8B6693F102F563F150511BCE6A158BFFCD367BF388707BE0737433F0ED5743F2AB48A3EE9E329BFA4EF7CBF06DECEBE4D2A0D3F39FA7F3FF771073FC23ADBBE38E57DBFEABE24BF9FBD973E4BBB763FBDBF3E3FFB6D22BE28A16ABF30EF54BFA103913CD0D4593F9ADB663FE813FD3D56AC44BF222974BFFF5586BE23942B3FA0937C3FB3B6CA3ECD0C0FBFF4EF7FBF5E8405BFFD50DF3EE72C7E3F4301233F24109CBE7E5377BFF23A3DBF4B5F2B3ED4866B3F0BAB533FCF81D9BC5C035BBF97DE65BF4D14EBBDB31D463F5178733F23F5813EED402DBF8C327CBF518BC6BE6EEC103F8EE07F3F1794033FBC62E3BE7D6F7EBF574021BF865FA03EBCE6773F5CB23B3F2A4D34BEC6676CBFA76252BFCFFD103D822D5C3FF7DC643FFB0FD93D178B47BF9EC272BF56237BBE3DEA2E3F68CC7B3FF25BC23E27C912BF05CC7FBF2EA101BFED6FE73EF8AC7E3F2F7C1F3FB1ABA4BE007578BF03263ABF6C373D3EFA436D3F0B16513FCF3735BD3E535DBFC0D663BF4F07C7BD7AF4483F0D08723F5D57723E0B9030BF38617BBFAE28BEBEEFA2143F5BB27F3F5557FF3E7878EBBE58E57EBFD4B41DBF8EF4A83E49FE783FEE95383FE41D46BE6D1B6EBF3DC54FBF2D6E593D8A745E3FF8CB623FA4FAB43DD5594ABFA04871BF888669BE4F32323FFDF07A3F99F1B93EBC7916BF90937FBF2F67FBBE4B7CEF3E9B187F3F4FEA1B3F093AADBE938279BF240237BF61004F3E18EE6E3F45704E3F2EA07DBD60915FBFA3BC61BF58EAA2BD21BB4B3F5D84703F04B1603EFFD033BFB97B7ABFC9B6B5BE834D183FA46F7F3FFD71F73E507BF3BEC0467FBFAA1C1ABF097CB13EDC017A3FAF6A353FB8DE57BEF9BB6FBF28174DBF8CE6903DBAA9603FC7A8603FC8D6903D57184DBF47BB6FBFFED657BE156C353F6F017A3F5578B13E3E1E1ABF9A467FBFD777F3BE7375F73EC66F7F3FEE4B183F7BBAB5BE217C7ABF97CF33BFBAB8603E0B85703FEEB94B3F1AFAA2BD91BD61BF69905FBFA2807DBD70714E3F63ED6E3FA4F84E3E860337BF228279BF5136ADBEE0EB1B3F70187F3FCD78EF3E9F6AFBBEAD937FBF227816BF47F5B93E61F17A3FE430323F3A8E69BE4A4971BF9F584ABF620AB53DE3CC623F90735E3F9D4E593D65C64FBFB31A6EBF231646BE4B97383FD3FD783FD4F0A83E62B61DBF29E57EBFF674EBBEC25AFF3E73B27F3F54A1143F592CBEBE97617BBF9D8E30BF0B5F723E"> : tensor<2x5x6x4xf32>}> : () -> tensor<2x5x6x4xf32>
    %14 = "stablehlo.constant"() <{value = dense<[[5.000000e-01, -2.500000e-01, 7.500000e-01, 1.250000e-01], [-5.000000e-01, 3.750000e-01, 0.000000e+00, 8.750000e-01], [2.500000e-01, 6.250000e-01, -7.500000e-01, 5.000000e-01]]> : tensor<3x4xf32>}> : () -> tensor<3x4xf32>
    %15 = "stablehlo.constant"() <{value = dense<[[5.000000e-01, -2.500000e-01, 7.500000e-01, 1.250000e-01], [-5.000000e-01, 3.750000e-01, 0.000000e+00, 8.750000e-01], [2.500000e-01, 6.250000e-01, -7.500000e-01, 5.000000e-01]]> : tensor<3x4xf32>}> : () -> tensor<3x4xf32>
    %16 = "stablehlo.constant"() <{value = dense<[[-5.000000e-01, 2.500000e-01, -7.500000e-01, -1.250000e-01], [5.000000e-01, -3.750000e-01, -0.000000e+00, -8.750000e-01], [-2.500000e-01, -6.250000e-01, 7.500000e-01, -5.000000e-01]]> : tensor<3x4xf32>}> : () -> tensor<3x4xf32>
    %17 = "stablehlo.constant"() <{value = dense<[[0.869876682, 1.06901443, 0.285305202, -0.760712265], [-0.275670707, 0.76800698, 1.10558259, 0.426690698], [-1.10374427, -0.417469472, 0.652624607, 1.12269878], [-0.660699546, -1.12217057, -0.551923335, 0.525759935], [0.543234468, -0.534532845, -1.12085319, -0.6766662]]> : tensor<5x4xf32>}> : () -> tensor<5x4xf32>
    %18 = "stablehlo.constant"() <{value = dense<[2, 3, 1]> : tensor<3xi32>}> : () -> tensor<3xi32>
    %19 = "stablehlo.constant"() <{value = dense<[[5.000000e-01, 5.000000e-01, 7.500000e-01, 8.750000e-01], [2.500000e-01, 6.250000e-01, 6.250000e-01, 6.250000e-01]]> : tensor<2x4xf32>}> : () -> tensor<2x4xf32>
    %20 = "stablehlo.constant"() <{value = dense<[[2.000000e+00, 0.000000e+00, 1.000000e+00, 0.000000e+00], [0.000000e+00, 0.000000e+00, 0.000000e+00, 1.000000e+00], [1.000000e+00, 3.000000e+00, 0.000000e+00, 0.000000e+00]]> : tensor<3x4xf32>}> : () -> tensor<3x4xf32>
    %21 = "stablehlo.constant"() <{value = dense<[[6.250000e-01], [3.750000e-01], [3.750000e-01], [7.500000e-01]]> : tensor<4x1xf32>}> : () -> tensor<4x1xf32>
    %22 = "stablehlo.constant"() <{value = dense<[[-5.000000e-01, -2.500000e-01, -7.500000e-01, 1.250000e-01], [2.500000e-01, 3.750000e-01, 0.000000e+00, 5.000000e-01], [5.000000e-01, 6.250000e-01, 7.500000e-01, 8.750000e-01]]> : tensor<3x4xf32>}> : () -> tensor<3x4xf32>
    %23 = "stablehlo.constant"() <{value = dense<[[5.000000e-01, 2.500000e-01, 7.500000e-01, -1.250000e-01], [-2.500000e-01, -3.750000e-01, -0.000000e+00, -5.000000e-01], [-5.000000e-01, -6.250000e-01, -7.500000e-01, -8.750000e-01]]> : tensor<3x4xf32>}> : () -> tensor<3x4xf32>
    %24 = "stablehlo.constant"() <{value = dense<0.000000e+00> : tensor<f32>}> : () -> tensor<f32>
    %25 = "stablehlo.reduce"(%13, %24) <{dimensions = array<i64: 0, 2>}> ({
    ^bb0(%arg17: tensor<f32>, %arg18: tensor<f32>):
      %57 = "stablehlo.add"(%arg17, %arg18) : (tensor<f32>, tensor<f32>) -> tensor<f32>
      "stablehlo.return"(%57) : (tensor<f32>) -> ()
    }) : (tensor<2x5x6x4xf32>, tensor<f32>) -> tensor<5x4xf32>
    %26 = "func.call"(%14) <{callee = @argmax}> : (tensor<3x4xf32>) -> tensor<3xi32>
    %27 = "stablehlo.constant"() <{value = dense<0xFF800000> : tensor<f32>}> : () -> tensor<f32>
    %28 = "stablehlo.broadcast_in_dim"(%27) <{broadcast_dimensions = array<i64>}> : (tensor<f32>) -> tensor<f32>
    %29 = "stablehlo.reduce_window"(%15, %28) <{base_dilations = array<i64: 1, 1>, padding = dense<[[0, 1], [2, 0]]> : tensor<2x2xi64>, window_dilations = array<i64: 1, 1>, window_dimensions = array<i64: 2, 3>, window_strides = array<i64: 2, 1>}> ({
    ^bb0(%arg15: tensor<f32>, %arg16: tensor<f32>):
      %56 = "stablehlo.maximum"(%arg15, %arg16) : (tensor<f32>, tensor<f32>) -> tensor<f32>
      "stablehlo.return"(%56) : (tensor<f32>) -> ()
    }) : (tensor<3x4xf32>, tensor<f32>) -> tensor<2x4xf32>
    %30 = "stablehlo.constant"() <{value = dense<1.000000e+00> : tensor<f32>}> : () -> tensor<f32>
    %31 = "stablehlo.broadcast_in_dim"(%30) <{broadcast_dimensions = array<i64>}> : (tensor<f32>) -> tensor<2x4xf32>
    %32 = "stablehlo.constant"() <{value = dense<0.000000e+00> : tensor<f32>}> : () -> tensor<f32>
    %33 = "stablehlo.select_and_scatter"(%15, %31, %32) <{padding = dense<[[0, 1], [2, 0]]> : tensor<2x2xi64>, window_dimensions = array<i64: 2, 3>, window_strides = array<i64: 2, 1>}> ({
    ^bb0(%arg13: tensor<f32>, %arg14: tensor<f32>):
      %55 = "stablehlo.compare"(%arg13, %arg14) <{compare_type = #stablehlo<comparison_type FLOAT>, comparison_direction = #stablehlo<comparison_direction GE>}> : (tensor<f32>, tensor<f32>) -> tensor<i1>
      "stablehlo.return"(%55) : (tensor<i1>) -> ()
    }, {
    ^bb0(%arg11: tensor<f32>, %arg12: tensor<f32>):
      %54 = "stablehlo.add"(%arg11, %arg12) : (tensor<f32>, tensor<f32>) -> tensor<f32>
      "stablehlo.return"(%54) : (tensor<f32>) -> ()
    }) : (tensor<3x4xf32>, tensor<2x4xf32>, tensor<f32>) -> tensor<3x4xf32>
    %34 = "stablehlo.constant"() <{value = dense<0.000000e+00> : tensor<f32>}> : () -> tensor<f32>
    %35 = "stablehlo.broadcast_in_dim"(%34) <{broadcast_dimensions = array<i64>}> : (tensor<f32>) -> tensor<f32>
    %36 = "stablehlo.reduce_window"(%15, %35) <{base_dilations = array<i64: 2, 1>, padding = dense<0> : tensor<2x2xi64>, window_dilations = array<i64: 1, 3>, window_dimensions = array<i64: 2, 2>, window_strides = array<i64: 1, 1>}> ({
    ^bb0(%arg9: tensor<f32>, %arg10: tensor<f32>):
      %53 = "stablehlo.add"(%arg9, %arg10) : (tensor<f32>, tensor<f32>) -> tensor<f32>
      "stablehlo.return"(%53) : (tensor<f32>) -> ()
    }) : (tensor<3x4xf32>, tensor<f32>) -> tensor<4x1xf32>
    %37:2 = "stablehlo.sort"(%15, %16) <{dimension = 0 : i64, is_stable = true}> ({
    ^bb0(%arg5: tensor<f32>, %arg6: tensor<f32>, %arg7: tensor<f32>, %arg8: tensor<f32>):
      %38 = "stablehlo.constant"() <{value = dense<0.000000e+00> : tensor<f32>}> : () -> tensor<f32>
      %39 = "stablehlo.compare"(%arg5, %38) <{compare_type = #stablehlo<comparison_type FLOAT>, comparison_direction = #stablehlo<comparison_direction EQ>}> : (tensor<f32>, tensor<f32>) -> tensor<i1>
      %40 = "stablehlo.constant"() <{value = dense<0.000000e+00> : tensor<f32>}> : () -> tensor<f32>
      %41 = "stablehlo.select"(%39, %40, %arg5) : (tensor<i1>, tensor<f32>, tensor<f32>) -> tensor<f32>
      %42 = "stablehlo.compare"(%arg5, %arg5) <{compare_type = #stablehlo<comparison_type FLOAT>, comparison_direction = #stablehlo<comparison_direction NE>}> : (tensor<f32>, tensor<f32>) -> tensor<i1>
      %43 = "stablehlo.constant"() <{value = dense<0x7FC00000> : tensor<f32>}> : () -> tensor<f32>
      %44 = "stablehlo.select"(%42, %43, %41) : (tensor<i1>, tensor<f32>, tensor<f32>) -> tensor<f32>
      %45 = "stablehlo.constant"() <{value = dense<0.000000e+00> : tensor<f32>}> : () -> tensor<f32>
      %46 = "stablehlo.compare"(%arg6, %45) <{compare_type = #stablehlo<comparison_type FLOAT>, comparison_direction = #stablehlo<comparison_direction EQ>}> : (tensor<f32>, tensor<f32>) -> tensor<i1>
      %47 = "stablehlo.constant"() <{value = dense<0.000000e+00> : tensor<f32>}> : () -> tensor<f32>
      %48 = "stablehlo.select"(%46, %47, %arg6) : (tensor<i1>, tensor<f32>, tensor<f32>) -> tensor<f32>
      %49 = "stablehlo.compare"(%arg6, %arg6) <{compare_type = #stablehlo<comparison_type FLOAT>, comparison_direction = #stablehlo<comparison_direction NE>}> : (tensor<f32>, tensor<f32>) -> tensor<i1>
      %50 = "stablehlo.constant"() <{value = dense<0x7FC00000> : tensor<f32>}> : () -> tensor<f32>
      %51 = "stablehlo.select"(%49, %50, %48) : (tensor<i1>, tensor<f32>, tensor<f32>) -> tensor<f32>
      %52 = "stablehlo.compare"(%44, %51) <{compare_type = #stablehlo<comparison_type TOTALORDER>, comparison_direction = #stablehlo<comparison_direction LT>}> : (tensor<f32>, tensor<f32>) -> tensor<i1>
      "stablehlo.return"(%52) : (tensor<i1>) -> ()
    }) : (tensor<3x4xf32>, tensor<3x4xf32>) -> (tensor<3x4xf32>, tensor<3x4xf32>)
    "func.return"(%25, %17, %26, %18, %29, %19, %33, %20, %36, %21, %37#0, %22, %37#1, %23) : (tensor<5x4xf32>, tensor<5x4xf32>, tensor<3xi32>, tensor<3xi32>, tensor<2x4xf32>, tensor<2x4xf32>, tensor<3x4xf32>, tensor<3x4xf32>, tensor<4x1xf32>, tensor<4x1xf32>, tensor<3x4xf32>, tensor<3x4xf32>, tensor<3x4xf32>, tensor<3x4xf32>) -> ()
  }) : () -> ()
  "func.func"() <{function_type = (tensor<3x4xf32>) -> tensor<3xi32>, sym_name = "argmax", sym_visibility = "private"}> ({
  ^bb0(%arg0: tensor<3x4xf32>):
    %0 = "stablehlo.iota"() <{iota_dimension = 1 : i64}> : () -> tensor<3x4xi32>
    %1 = "stablehlo.constant"() <{value = dense<0xFF800000> : tensor<f32>}> : () -> tensor<f32>
    %2 = "stablehlo.constant"() <{value = dense<0> : tensor<i32>}> : () -> tensor<i32>
    %3:2 = "stablehlo.reduce"(%arg0, %0, %1, %2) <{dimensions = array<i64: 1>}> ({
    ^bb0(%arg1: tensor<f32>, %arg2: tensor<i32>, %arg3: tensor<f32>, %arg4: tensor<i32>):
      %4 = "stablehlo.compare"(%arg1, %arg3) <{compare_type = #stablehlo<comparison_type FLOAT>, comparison_direction = #stablehlo<comparison_direction GT>}> : (tensor<f32>, tensor<f32>) -> tensor<i1>
      %5 = "stablehlo.compare"(%arg1, %arg1) <{compare_type = #stablehlo<comparison_type FLOAT>, comparison_direction = #stablehlo<comparison_direction NE>}> : (tensor<f32>, tensor<f32>) -> tensor<i1>
      %6 = "stablehlo.or"(%4, %5) : (tensor<i1>, tensor<i1>) -> tensor<i1>
      %7 = "stablehlo.compare"(%arg1, %arg3) <{compare_type = #stablehlo<comparison_type FLOAT>, comparison_direction = #stablehlo<comparison_direction EQ>}> : (tensor<f32>, tensor<f32>) -> tensor<i1>
      %8 = "stablehlo.compare"(%arg2, %arg4) <{compare_type = #stablehlo<comparison_type SIGNED>, comparison_direction = #stablehlo<comparison_direction LT>}> : (tensor<i32>, tensor<i32>) -> tensor<i1>
      %9 = "stablehlo.and"(%7, %8) : (tensor<i1>, tensor<i1>) -> tensor<i1>
      %10 = "stablehlo.or"(%6, %9) : (tensor<i1>, tensor<i1>) -> tensor<i1>
      %11 = "stablehlo.select"(%6, %arg1, %arg3) : (tensor<i1>, tensor<f32>, tensor<f32>) -> tensor<f32>
      %12 = "stablehlo.select"(%10, %arg2, %arg4) : (tensor<i1>, tensor<i32>, tensor<i32>) -> tensor<i32>
      "stablehlo.return"(%11, %12) : (tensor<f32>, tensor<i32>) -> ()
    }) : (tensor<3x4xf32>, tensor<3x4xi32>, tensor<f32>, tensor<i32>) -> (tensor<3xf32>, tensor<3xi32>)
    "func.return"(%3#1) : (tensor<3xi32>) -> ()
  }) : () -> ()
}) {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} : () -> ()
