"builtin.module"() <{sym_name = "jit__lambda"}> ({
  "func.func"() <{arg_attrs = [], function_type = () -> (tensor<1x3x2x1xf32>, tensor<1x3x2x1xf32>, tensor<6x6xf32>, tensor<6x6xf32>, tensor<2x6xf32>, tensor<2x6xf32>, tensor<3x6xf32>, tensor<3x6xf32>, tensor<3x4xf32>, tensor<3x4xf32>, tensor<3x2xf32>, tensor<3x2xf32>, tensor<3xf32>, tensor<3xf32>, tensor<3x4xf32>, tensor<3x4xf32>, tensor<3x4xf32>, tensor<3x4xf32>, tensor<3x4xf32>, tensor<3x4xf32>, tensor<4xi32>, tensor<4xi32>), res_attrs = [{jax.result_info = "result[0][0]"}, {jax.result_info = "result[0][1]"}, {jax.result_info = "result[1][0]"}, {jax.result_info = "result[1][1]"}, {jax.result_info = "result[2][0]"}, {jax.result_info = "result[2][1]"}, {jax.result_info = "result[3][0]"}, {jax.result_info = "result[3][1]"}, {jax.result_info = "result[4][0]"}, {jax.result_info = "result[4][1]"}, {jax.result_info = "result[5][0]"}, {jax.result_info = "result[5][1]"}, {jax.result_info = "result[6][0]"}, {jax.result_info = "result[6][1]"}, {jax.result_info = "result[7][0]"}, {jax.result_info = "result[7][1]"}, {jax.result_info = "result[8][0]"}, {jax.result_info = "result[8][1]"}, {jax.result_info = "result[9][0]"}, {jax.result_info = "result[9][1]"}, {jax.result_info = "result[10][0]"}, {jax.result_info = "result[10][1]"}], sym_name = "main", sym_visibility = "public"}> ({
    %0 = "stablehlo.constant"() <{value = dense<"0x00000000A56A573FB7C7683FC381103ECFBD41BF107C75BF8C0F8FBE4630283F95467D3F3101D33EF7440BBF5CFF7FBFD85C09BF2320D73E72987D3F4479263F116893BE251E76BFB34040BF6979193EC8B6693F102F563F150511BCE6A158BFFCD367BF388707BE0737433F0ED5743F2AB48A3EE9E329BFA4EF7CBF06DECEBE4D2A0D3F39FA7F3FF771073FC23ADBBE38E57DBFEABE24BF9FBD973E4BBB763FBDBF3E3FFB6D22BE28A16ABF30EF54BFA103913CD0D4593F9ADB663FE813FD3D56AC44BF222974BFFF5586BE23942B3FA0937C3FB3B6CA3ECD0C0FBFF4EF7FBF5E8405BFFD50DF3EE72C7E3F4301233F24109CBE7E5377BFF23A3DBF4B5F2B3ED4866B3F0BAB533FCF81D9BC5C035BBF97DE65BF4D14EBBDB31D463F5178733F23F5813EED402DBF8C327CBF518BC6BE6EEC103F8EE07F3F1794033FBC62E3BE7D6F7EBF574021BF865FA03EBCE6773F5CB23B3F2A4D34BEC6676CBFA76252BFCFFD103D822D5C3FF7DC643FFB0FD93D178B47BF9EC272BF56237BBE3DEA2E3F68CC7B3FF25BC23E27C912BF05CC7FBF2EA101BFED6FE73EF8AC7E3F2F7C1F3FB1ABA4BE007578BF03263ABF6C373D3EFA436D3F0B16513FCF3735BD3E535DBFC0D663BF4F07C7BD7AF4483F0D08723F5D57723E0B9030BF38617BBFAE28BEBEEFA2143F5BB27F3F5557FF3E7878EBBE58E57EBFD4B41DBF8EF4A83E49FE783FEE95383FE41D46BE6D1B6EBF3DC54FBF2D6E593D8A745E3FF8CB623FA4FAB43DD5594ABFA04871BF888669BE4F32323FFDF07A3F99F1B93EBC7916BF90937FBF2F67FBBE4B7CEF3E9B187F3F4FEA1B3F093AADBE938279BF240237BF61004F3E18EE6E3F45704E3F2EA07DBD60915FBFA3BC61BF58EAA2BD21BB4B3F5D84703F04B1603EFFD033BFB97B7ABFC9B6B5BE834D183FA46F7F3FFD71F73E507BF3BEC0467FBFAA1C1ABF097CB13EDC017A3FAF6A353FB8DE57BEF9BB6FBF28174DBF8CE6903DBAA9603FC7A8603FC8D6903D57184DBF47BB6FBFFED657BE156C353F6F017A3F5578B13E3E1E1ABF9A467FBFD777F3BE7375F73EC66F7F3FEE4B183F7BBAB5BE217C7ABF97CF33BFBAB8603E0B85703FEEB94B3F1AFAA2BD91BD61BF69905FBFA2807DBD70714E3F63ED6E3FA4F84E3E860337BF228279BF5136ADBEE0EB1B3F70187F3FCD78EF3E9F6AFBBEAD937FBF227816BF47F5B93E61F17A3FE430323F3A8E69BE4A4971BF9F584ABF620AB53DE3CC623F90735E3F9D4E593D65C64FBFB31A6EBF231646BE4B97383FD3FD783FD4F0A83E62B61DBF29E57EBFF674EBBEC25AFF3E73B27F3F54A1143F592CBEBE97617BBF9D8E30BF0B5F723E"> : tensor<2x5x6x4xf32>}> : () -> tensor<2x5x6x4xf32>
    %1 = "stablehlo.constant"() <{value = dense<[[5.000000e-01, -2.500000e-01, 7.500000e-01, 1.250000e-01], [-5.000000e-01, 3.750000e-01, 0.000000e+00, 8.750000e-01], [2.500000e-01, 6.250000e-01, -7.500000e-01, 5.000000e-01]]> : tensor<3x4xf32>}> : () -> tensor<3x4xf32>
    %2 = "stablehlo.constant"() <{value = dense<[2, 0, 2]> : tensor<3xi32>}> : () -> tensor<3xi32>
    %3 = "stablehlo.constant"() <{value = dense<false> : tensor<3xi1>}> : () -> tensor<3xi1>
    %4 = "stablehlo.constant"() <{value = dense<false> : tensor<3xi1>}> : () -> tensor<3xi1>
    %5 = "stablehlo.constant"() <{value = dense<[5, -3, 0, 1048576]> : tensor<4xi32>}> : () -> tensor<4xi32>
    %6 = "stablehlo.constant"() <{value = dense<[[[[-9.956870e-01], [-0.790433228]], [[0.708659112], [0.976584374]], [[0.0883987099], [-0.459876716]]]]> : tensor<1x3x2x1xf32>}> : () -> tensor<1x3x2x1xf32>
    %7 = "stablehlo.constant"() <{value = dense<[[9.000000e+00, 9.000000e+00, 9.000000e+00, 9.000000e+00, 9.000000e+00, 9.000000e+00], [9.000000e+00, -2.500000e-01, 9.000000e+00, 7.500000e-01, 9.000000e+00, 1.250000e-01], [9.000000e+00, 3.750000e-01, 9.000000e+00, 0.000000e+00, 9.000000e+00, 8.750000e-01], [9.000000e+00, 6.250000e-01, 9.000000e+00, -7.500000e-01, 9.000000e+00, 5.000000e-01], [9.000000e+00, 9.000000e+00, 9.000000e+00, 9.000000e+00, 9.000000e+00, 9.000000e+00], [9.000000e+00, 9.000000e+00, 9.000000e+00, 9.000000e+00, 9.000000e+00, 9.000000e+00]]> : tensor<6x6xf32>}> : () -> tensor<6x6xf32>
    %8 = "stablehlo.constant"() <{value = dense<[[2.500000e-01, -5.000000e-01, 5.000000e-01, 6.250000e-01, 3.750000e-01, -2.500000e-01], [-7.500000e-01, 0.000000e+00, 7.500000e-01, 5.000000e-01, 8.750000e-01, 1.250000e-01]]> : tensor<2x6xf32>}> : () -> tensor<2x6xf32>
    %9 = "stablehlo.constant"() <{value = dense<[[5.000000e-01, -2.500000e-01, 7.500000e-01, 1.250000e-01, 0.000000e+00, 1.000000e+00], [-5.000000e-01, 3.750000e-01, 0.000000e+00, 8.750000e-01, 0.000000e+00, 1.000000e+00], [2.500000e-01, 6.250000e-01, -7.500000e-01, 5.000000e-01, 0.000000e+00, 1.000000e+00]]> : tensor<3x6xf32>}> : () -> tensor<3x6xf32>
    %10 = "stablehlo.constant"() <{value = dense<[[3.750000e-01, 0.000000e+00, 7.500000e-01, 1.250000e-01], [6.250000e-01, -7.500000e-01, 0.000000e+00, 8.750000e-01], [2.500000e-01, 6.250000e-01, -7.500000e-01, 5.000000e-01]]> : tensor<3x4xf32>}> : () -> tensor<3x4xf32>
    %11 = "stablehlo.constant"() <{value = dense<[[6.250000e-01, -7.500000e-01], [-2.500000e-01, 7.500000e-01], [6.250000e-01, -7.500000e-01]]> : tensor<3x2xf32>}> : () -> tensor<3x2xf32>
    %12 = "stablehlo.constant"() <{value = dense<[7.500000e-01, -5.000000e-01, -7.500000e-01]> : tensor<3xf32>}> : () -> tensor<3xf32>
    %13 = "stablehlo.constant"() <{value = dense<[[0.000000e+00, 1.250000e-01, 7.500000e-01, 1.000000e+00], [-5.000000e-01, 3.750000e-01, 0.000000e+00, 8.750000e-01], [1.000000e+00, 1.000000e+00, -7.500000e-01, 1.125000e+00]]> : tensor<3x4xf32>}> : () -> tensor<3x4xf32>
    %14 = "stablehlo.constant"() <{value = dense<[[5.000000e-01, -2.500000e-01, 7.000000e+00, 1.250000e-01], [7.000000e+00, 3.750000e-01, 0.000000e+00, 8.750000e-01], [2.500000e-01, 6.250000e-01, 7.000000e+00, 5.000000e-01]]> : tensor<3x4xf32>}> : () -> tensor<3x4xf32>
    %15 = "stablehlo.constant"() <{value = dense<[[5.000000e-01, -2.500000e-01, 7.500000e-01, 1.250000e-01], [-5.000000e-01, 3.750000e-01, 0.000000e+00, 8.750000e-01], [2.500000e-01, 6.250000e-01, -7.500000e-01, 5.000000e-01]]> : tensor<3x4xf32>}> : () -> tensor<3x4xf32>
    %16 = "stablehlo.constant"() <{value = dense<[5, -3, 0, 1048576]> : tensor<4xi32>}> : () -> tensor<4xi32>
    %17 = "stablehlo.slice"(%0) <{limit_indices = array<i64: 2, 5, 6, 1>, start_indices = array<i64: 1, 0, 1, 0>, strides = array<i64: 1, 2, 3, 1>}> : (tensor<2x5x6x4xf32>) -> tensor<1x3x2x1xf32>
    %18 = "stablehlo.constant"() <{value = dense<9.000000e+00> : tensor<f32>}> : () -> tensor<f32>
    %19 = "stablehlo.pad"(%1, %18) <{edge_padding_high = array<i64: 2, 0>, edge_padding_low = array<i64: 1, -1>, interior_padding = array<i64: 0, 1>}> : (tensor<3x4xf32>, tensor<f32>) -> tensor<6x6xf32>
    %20 = "stablehlo.transpose"(%1) <{permutation = array<i64: 1, 0>}> : (tensor<3x4xf32>) -> tensor<4x3xf32>
    %21 = "stablehlo.reverse"(%20) <{dimensions = array<i64: 1>}> : (tensor<4x3xf32>) -> tensor<4x3xf32>
    %22 = "stablehlo.reshape"(%21) : (tensor<4x3xf32>) -> tensor<2x6xf32>
    %23 = "stablehlo.iota"() <{iota_dimension = 1 : i64}> : () -> tensor<3x2xf32>
    %24 = "stablehlo.concatenate"(%1, %23) <{dimension = 1 : i64}> : (tensor<3x4xf32>, tensor<3x2xf32>) -> tensor<3x6xf32>
    %25 = "stablehlo.constant"() <{value = dense<2> : tensor<i32>}> : () -> tensor<i32>
    %26 = "stablehlo.constant"() <{value = dense<1> : tensor<i32>}> : () -> tensor<i32>
    %27 = "stablehlo.dynamic_slice"(%1, %25, %26) <{slice_sizes = array<i64: 2, 2>}> : (tensor<3x4xf32>, tensor<i32>, tensor<i32>) -> tensor<2x2xf32>
    %28 = "stablehlo.constant"() <{value = dense<0> : tensor<i32>}> : () -> tensor<i32>
    %29 = "stablehlo.constant"() <{value = dense<0> : tensor<i32>}> : () -> tensor<i32>
    %30 = "stablehlo.dynamic_update_slice"(%1, %27, %28, %29) : (tensor<3x4xf32>, tensor<2x2xf32>, tensor<i32>, tensor<i32>) -> tensor<3x4xf32>
    %31 = "stablehlo.constant"() <{value = dense<3> : tensor<i32>}> : () -> tensor<i32>
    %32 = "stablehlo.broadcast_in_dim"(%31) <{broadcast_dimensions = array<i64>}> : (tensor<i32>) -> tensor<3xi32>
    %33 = "stablehlo.add"(%2, %32) : (tensor<3xi32>, tensor<3xi32>) -> tensor<3xi32>
    %34 = "stablehlo.select"(%3, %33, %2) : (tensor<3xi1>, tensor<3xi32>, tensor<3xi32>) -> tensor<3xi32>
    %35 = "stablehlo.broadcast_in_dim"(%34) <{broadcast_dimensions = array<i64: 0>}> : (tensor<3xi32>) -> tensor<3x1xi32>
    %36 = "stablehlo.constant"() <{value = dense<1> : tensor<i32>}> : () -> tensor<i32>
    %37 = "stablehlo.broadcast_in_dim"(%36) <{broadcast_dimensions = array<i64>}> : (tensor<i32>) -> tensor<3x1xi32>
    %38 = "stablehlo.concatenate"(%35, %37) <{dimension = 1 : i64}> : (tensor<3x1xi32>, tensor<3x1xi32>) -> tensor<3x2xi32>
    %39 = "stablehlo.gather"(%1, %38) <{dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0, 1], index_vector_dim = 1>, indices_are_sorted = false, slice_sizes = array<i64: 1, 2>}> : (tensor<3x4xf32>, tensor<3x2xi32>) -> tensor<3x2xf32>
    %40 = "stablehlo.constant"() <{value = dense<0> : tensor<i32>}> : () -> tensor<i32>
    %41 = "stablehlo.broadcast_in_dim"(%40) <{broadcast_dimensions = array<i64>}> : (tensor<i32>) -> tensor<3xi32>
    %42 = "stablehlo.compare"(%2, %41) <{compare_type = #stablehlo<comparison_type SIGNED>, comparison_direction = #stablehlo<comparison_direction LT>}> : (tensor<3xi32>, tensor<3xi32>) -> tensor<3xi1>
    %43 = "stablehlo.constant"() <{value = dense<4> : tensor<i32>}> : () -> tensor<i32>
    %44 = "stablehlo.broadcast_in_dim"(%43) <{broadcast_dimensions = array<i64>}> : (tensor<i32>) -> tensor<3xi32>
    %45 = "stablehlo.add"(%2, %44) : (tensor<3xi32>, tensor<3xi32>) -> tensor<3xi32>
    %46 = "stablehlo.select"(%42, %45, %2) : (tensor<3xi1>, tensor<3xi32>, tensor<3xi32>) -> tensor<3xi32>
    %47 = "stablehlo.broadcast_in_dim"(%46) <{broadcast_dimensions = array<i64: 0>}> : (tensor<3xi32>) -> tensor<3x1xi32>
    %48 = "stablehlo.gather"(%1, %47) <{dimension_numbers = #stablehlo.gather<offset_dims = [1], operand_batching_dims = [0], start_indices_batching_dims = [0], start_index_map = [1], index_vector_dim = 1>, indices_are_sorted = true, slice_sizes = array<i64: 1, 1>}> : (tensor<3x4xf32>, tensor<3x1xi32>) -> tensor<3x1xf32>
    %49 = "stablehlo.reshape"(%48) : (tensor<3x1xf32>) -> tensor<3xf32>
    %50 = "stablehlo.constant"() <{value = dense<3> : tensor<i32>}> : () -> tensor<i32>
    %51 = "stablehlo.broadcast_in_dim"(%50) <{broadcast_dimensions = array<i64>}> : (tensor<i32>) -> tensor<3xi32>
    %52 = "stablehlo.add"(%2, %51) : (tensor<3xi32>, tensor<3xi32>) -> tensor<3xi32>
    %53 = "stablehlo.select"(%4, %52, %2) : (tensor<3xi1>, tensor<3xi32>, tensor<3xi32>) -> tensor<3xi32>
    %54 = "stablehlo.broadcast_in_dim"(%53) <{broadcast_dimensions = array<i64: 0>}> : (tensor<3xi32>) -> tensor<3x1xi32>
    %55 = "stablehlo.scatter"(%1, %54, %1) <{indices_are_sorted = false, scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1], inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>, unique_indices = false}> ({
    ^bb0(%arg2: tensor<f32>, %arg3: tensor<f32>):
      %68 = "stablehlo.add"(%arg2, %arg3) : (tensor<f32>, tensor<f32>) -> tensor<f32>
      "stablehlo.return"(%68) : (tensor<f32>) -> ()
    }) : (tensor<3x4xf32>, tensor<3x1xi32>, tensor<3x4xf32>) -> tensor<3x4xf32>
    %56 = "stablehlo.constant"() <{value = dense<0> : tensor<i32>}> : () -> tensor<i32>
    %57 = "stablehlo.broadcast_in_dim"(%56) <{broadcast_dimensions = array<i64>}> : (tensor<i32>) -> tensor<3xi32>
    %58 = "stablehlo.compare"(%2, %57) <{compare_type = #stablehlo<comparison_type SIGNED>, comparison_direction = #stablehlo<comparison_direction LT>}> : (tensor<3xi32>, tensor<3xi32>) -> tensor<3xi1>
    %59 = "stablehlo.constant"() <{value = dense<4> : tensor<i32>}> : () -> tensor<i32>
    %60 = "stablehlo.broadcast_in_dim"(%59) <{broadcast_dimensions = array<i64>}> : (tensor<i32>) -> tensor<3xi32>
    %61 = "stablehlo.add"(%2, %60) : (tensor<3xi32>, tensor<3xi32>) -> tensor<3xi32>
    %62 = "stablehlo.select"(%58, %61, %2) : (tensor<3xi1>, tensor<3xi32>, tensor<3xi32>) -> tensor<3xi32>
    %63 = "stablehlo.broadcast_in_dim"(%62) <{broadcast_dimensions = array<i64: 0>}> : (tensor<3xi32>) -> tensor<3x1xi32>
    %64 = "stablehlo.constant"() <{value = dense<7.000000e+00> : tensor<f32>}> : () -> tensor<f32>
    %65 = "stablehlo.broadcast_in_dim"(%64) <{broadcast_dimensions = array<i64>}> : (tensor<f32>) -> tensor<3xf32>
    %66 = "stablehlo.scatter"(%1, %63, %65) <{indices_are_sorted = true, scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [1], input_batching_dims = [0], scatter_indices_batching_dims = [0], scatter_dims_to_operand_dims = [1], index_vector_dim = 1>, unique_indices = true}> ({
    ^bb0(%arg0: tensor<f32>, %arg1: tensor<f32>):
      "stablehlo.return"(%arg1) : (tensor<f32>) -> ()
    }) : (tensor<3x4xf32>, tensor<3x1xi32>, tensor<3xf32>) -> tensor<3x4xf32>
    %67:2 = "stablehlo.optimization_barrier"(%1, %5) : (tensor<3x4xf32>, tensor<4xi32>) -> (tensor<3x4xf32>, tensor<4xi32>)
    "func.return"(%17, %6, %19, %7, %22, %8, %24, %9, %30, %10, %39, %11, %49, %12, %55, %13, %66, %14, %67#0, %15, %67#1, %16) : (tensor<1x3x2x1xf32>, tensor<1x3x2x1xf32>, tensor<6x6xf32>, tensor<6x6xf32>, tensor<2x6xf32>, tensor<2x6xf32>, tensor<3x6xf32>, tensor<3x6xf32>, tensor<3x4xf32>, tensor<3x4xf32>, tensor<3x2xf32>, tensor<3x2xf32>, tensor<3xf32>, tensor<3xf32>, tensor<3x4xf32>, tensor<3x4xf32>, tensor<3x4xf32>, tensor<3x4xf32>, tensor<3x4xf32>, tensor<3x4xf32>, tensor<4xi32>, tensor<4xi32>) -> ()
  }) : () -> ()
}) {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} : () -> ()
