"builtin.module"() <{sym_name = "jit__lambda"}> ({
  "func.func"() <{arg_attrs = [], function_type = () -> (tensor<2x6x6xf32>, tensor<2x6x6xf32>, tensor<2x4x2x10xf32>, tensor<2x4x2x10xf32>, tensor<3x4xf32>, tensor<3x4xf32>, tensor<3x4xf32>, tensor<3x4xf32>, tensor<3x3xf32>, tensor<3x3xf32>), res_attrs = [{jax.result_info = "result[0][0]"}, {jax.result_info = "result[0][1]"}, {jax.result_info = "result[1][0]"}, {jax.result_info = "result[1][1]"}, {jax.result_info = "result[2][0]"}, {jax.result_info = "result[2][1]"}, {jax.result_info = "result[3][0]"}, {jax.result_info = "result[3][1]"}, {jax.result_info = "result[4][0]"}, {jax.result_info = "result[4][1]"}], sym_name = "main", sym_visibility = "public"}> ({
    %13 = "stablehlo.constant"() <{value = dense<"0x00000000A56A573FB7C7683FC381103ECFBD41BF107C75BF8C0F8FBE4630283F95467D3F3101D33EF7440BBF5CFF7FBFD85C09BF2320D73E72987D3F4479263F116893BE251E76BFB34040BF6979193EC8B6693F102F563F150511BCE6A158BFFCD367BF388707BE0737433F0ED5743F2AB48A3EE9E329BFA4EF7CBF06DECEBE4D2A0D3F39FA7F3FF771073FC23ADBBE38E57DBFEABE24BF9FBD973E4BBB763FBDBF3E3FFB6D22BE28A16ABF30EF54BFA103913CD0D4593F9ADB663FE813FD3D56AC44BF222974BFFF5586BE23942B3FA0937C3FB3B6CA3ECD0C0FBFF4EF7FBF5E8405BFFD50DF3EE72C7E3F4301233F24109CBE7E5377BFF23A3DBF4B5F2B3ED4866B3F0BAB533FCF81D9BC5C035BBF97DE65BF4D14EBBDB31D463F5178733F23F5813EED402DBF8C327CBF518BC6BE6EEC103F8EE07F3F1794033FBC62E3BE7D6F7EBF574021BF865FA03EBCE6773F5CB23B3F2A4D34BEC6676CBFA76252BFCFFD103D822D5C3FF7DC643FFB0FD93D178B47BF9EC272BF56237BBE3DEA2E3F68CC7B3FF25BC23E27C912BF05CC7FBF2EA101BFED6FE73EF8AC7E3F2F7C1F3FB1ABA4BE007578BF03263ABF6C373D3EFA436D3F0B16513FCF3735BD3E535DBFC0D663BF4F07C7BD7AF4483F0D08723F5D57723E0B9030BF38617BBFAE28BEBEEFA2143F5BB27F3F5557FF3E7878EBBE58E57EBFD4B41DBF8EF4A83E49FE783FEE95383FE41D46BE6D1B6EBF3DC54FBF2D6E593D8A745E3FF8CB623FA4FAB43DD5594ABFA04871BF888669BE4F32323FFDF07A3F99F1B93EBC7916BF90937FBF2F67FBBE4B7CEF3E9B187F3F4FEA1B3F093AADBE938279BF240237BF61004F3E18EE6E3F45704E3F2EA07DBD60915FBFA3BC61BF58EAA2BD21BB4B3F5D84703F04B1603EFFD033BFB97B7ABFC9B6B5BE834D183FA46F7F3FFD71F73E507BF3BEC0467FBFAA1C1ABF097CB13EDC017A3FAF6A353FB8DE57BEF9BB6FBF28174DBF8CE6903DBAA9603FC7A8603FC8D6903D57184DBF47BB6FBFFED657BE156C353F6F017A3F5578B13E3E1E1ABF9A467FBFD777F3BE7375F73EC66F7F3FEE4B183F7BBAB5BE217C7ABF97CF33BFBAB8603E0B85703FEEB94B3F1AFAA2BD91BD61BF69905FBFA2807DBD70714E3F63ED6E3FA4F84E3E860337BF228279BF5136ADBEE0EB1B3F70187F3FCD78EF3E9F6AFBBEAD937FBF227816BF47F5B93E61F17A3FE430323F3A8E69BE4A4971BF9F584ABF620AB53DE3CC623F90735E3F9D4E593D65C64FBFB31A6EBF231646BE4B97383FD3FD783FD4F0A83E62B61DBF29E57EBFF674EBBEC25AFF3E73B27F3F54A1143F592CBEBE97617BBF9D8E30BF0B5F723E"> : tensor<2x5x6x4xf32>}> : () -> tensor<2x5x6x4xf32>
    %14 = "stablehlo.constant"() <{value = dense<[[[[0.000000e+00, 8.414710e-01, 0.909297406, 1.411200e-01], [-0.756802499, -0.958924293, -0.279415488, 0.656986594]], [[-0.905578375, -0.132351756, 0.7625584, 0.956375956], [0.270905793, -0.663633882, -0.988031625, -0.404037654]], [[-0.768254637, -0.953752636, -0.262374848, 0.670229136], [0.986627578, 0.395925134, -0.558789074, -0.999755144]]], [[[0.580611169, 0.998815238, 0.498713166, -0.459903479], [-9.956870e-01, -0.616040468, 0.329990804, 0.972630083]], [[-0.491021603, 0.467745155, 0.996469199, 6.090440e-01], [-0.338333398, -0.974648654, -0.714876413, 0.202149883]], [[-0.997173309, -0.601999879, 0.346649438, 0.976590871], [0.708659112, -0.210810542, -0.936461985, -0.801134586]]]]> : tensor<2x3x2x4xf32>}> : () -> tensor<2x3x2x4xf32>
    %15 = "stablehlo.constant"() <{value = dense<[[5.000000e-01, -2.500000e-01, 7.500000e-01, 1.250000e-01], [-5.000000e-01, 3.750000e-01, 0.000000e+00, 8.750000e-01], [2.500000e-01, 6.250000e-01, -7.500000e-01, 5.000000e-01]]> : tensor<3x4xf32>}> : () -> tensor<3x4xf32>
    %16 = "stablehlo.constant"() <{value = dense<[[1.890625, -2.343750e-01, -5.312500e-01], [-2.343750e-01, 2.156250e+00, 5.468750e-01], [-5.312500e-01, 5.468750e-01, 2.265625]]> : tensor<3x3xf32>}> : () -> tensor<3x3xf32>
    %17 = "stablehlo.constant"() <{value = dense<[[5.000000e-01, -2.500000e-01, 7.500000e-01, 1.250000e-01], [-5.000000e-01, 3.750000e-01, 0.000000e+00, 8.750000e-01], [2.500000e-01, 6.250000e-01, -7.500000e-01, 5.000000e-01]]> : tensor<3x4xf32>}> : () -> tensor<3x4xf32>
    %18 = "stablehlo.constant"() <{value = dense<[[1.890625, -2.343750e-01, -5.312500e-01], [-2.343750e-01, 2.156250e+00, 5.468750e-01], [-5.312500e-01, 5.468750e-01, 2.265625]]> : tensor<3x3xf32>}> : () -> tensor<3x3xf32>
    %19 = "stablehlo.constant"() <{value = dense<[[[9.98851871, -6.31090403, -1.73835409, 8.58343315, -9.48265743, 3.81312537], [-6.31090403, 9.71664714, -6.39154291, -1.36106324, 8.17084407, -9.32057762], [-1.73835409, -6.39154291, 10.0939379, -6.8041315, -1.19898236, 8.37154674], [8.58343315, -1.36106324, -6.8041315, 10.2560167, -6.60342932, -1.62343872], [-9.48265743, 8.17084407, -1.19898236, -6.60342932, 9.83156299, -6.24924564], [3.81312537, -9.32057762, 8.37154674, -1.62343872, -6.24924564, 9.79299831]], [[9.72388744, -6.29314184, -1.49694204, 8.25007534, -9.28827667, 3.89237022], [-6.29314184, 9.9580574, -6.72490072, -1.16668153, 8.25008774, -9.61855411], [-1.49694204, -6.72490072, 10.2883177, -6.72488689, -1.49695933, 8.6818428], [8.25007534, -1.16668153, -6.72488689, 9.95804119, -6.29313278, -1.7311089], [-9.28827667, 8.25008774, -1.49695933, -6.29313278, 9.72389125, -6.418787], [3.89237022, -9.61855411, 8.6818428, -1.7311089, -6.418787, 10.1223059]]]> : tensor<2x6x6xf32>}> : () -> tensor<2x6x6xf32>
    %20 = "stablehlo.constant"() <{value = dense<"0x0669BB3DFD0E7A3FC0EB1BBFBCED11BE3968343FAA5D4ABF97D89FBE2984963F7AD997BEB94256BFB54785BFDE7D713FCEFFF13E02BFB7BF04C2D83E1DED6E3F4D5783BF8B965C3E9E056B3F1FFF1BBEB805463F71F00B3E6D7537BF73E12A3F5B3E273EFE2F81BFC4CC003FBCE3263F763052BFA4AA01BFEA129CBEFB21B53F066816BFB10950BFA454893FB899B4BEA0A750BF090BA33F0CDBF1BBC5D37EBFCB1932BF3EC32ABDF553553FC0602DBF6F8FC9BED2536D3FA228A3BE8FE008BF846D4F3F5A24FB3E306AF33EADD0AFBF728BE43EBBDF683F0F8C87BFD1C93C3E2820703F7D4993BF9E462BBEF17C633F54F52EBF70D06B3F7755713E173D92BF992BC03E9E89123FC1F139BF36D2C93E5EFF123F8FCE96BEF3F40EBF40AB42BF3F63883FD19DD5BE90A355BF2426A73F0363D03C8E1BA5BF32204D3F595D7C3FAAE4FD3ECA5ED43E352A3BBF38D80F3F9A76EB3E9D1D93BFF005053EE0CC703FDF3421BFDCE725BFB32F30BF13BAB23F953C35BE4D1C95BF1C6B6B3FAFA0013EA43983BF1FDB7F3FEE5BD73E9BE23FBFF2AB4A3FC250F0BEB3E4B2BEB9A87B3F747AABBE3ED550BF4B88493FD2C3AA3DB8B831BF7392A7BC68F9B53ED871883F28E080BFF115873CBFF7753F3A348BBF7B327FBE71DEB33F529022BFA5AE8BBF795B5BBF24AD013F1B07103FE74A6CBFCD92F83DD839333FBAA538BFE612FF3BC250523FE03AAC3DD06F46BE0E4F90BF0FB7733F2274123E8A7F86BFDBC0703F88E1D73E71ACAFBF39C6FF3E0CD9893F64FFC9BE5410953FE9645BBE23E24BBF9EB32C3F71BFFCBD0DEC2ABF622F753F75F84A3E2D4F2FBF8EF97DBFD988A83DAA33793F65EF90BF659B8FBE3DF0B23F81551BBF44FA31BF516F893F75CA0A3F"> : tensor<2x4x2x10xf32>}> : () -> tensor<2x4x2x10xf32>
    %21 = "stablehlo.constant"() <{value = dense<[[1.000000e+00, -5.000000e-01, 1.500000e+00, 2.500000e-01], [-1.000000e+00, 7.500000e-01, 5.96046448E-8, 1.750000e+00], [0.49999994, 1.250000e+00, -1.500000e+00, 1.000000e+00]]> : tensor<3x4xf32>}> : () -> tensor<3x4xf32>
    %22 = "stablehlo.constant"() <{value = dense<[[0.26325348, -0.0418303199, 0.314084262, 0.171494409], [-0.259870052, 0.103948027, 0.0839580222, 0.349825114], [0.110344827, 0.275862068, -0.331034482, 0.220689654]]> : tensor<3x4xf32>}> : () -> tensor<3x4xf32>
    %23 = "stablehlo.constant"() <{value = dense<[[1.375000e+00, 0.000000e+00, 0.000000e+00], [-0.170454547, 1.45849073, 0.000000e+00], [-0.386363655, 0.329805017, 1.41688979]]> : tensor<3x3xf32>}> : () -> tensor<3x3xf32>
    %24 = "stablehlo.dot_general"(%13, %13) <{dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = [0], rhs_batching_dimensions = [0], lhs_contracting_dimensions = [1, 3], rhs_contracting_dimensions = [1, 3]>, precision_config = [#stablehlo<precision HIGHEST>, #stablehlo<precision HIGHEST>]}> : (tensor<2x5x6x4xf32>, tensor<2x5x6x4xf32>) -> tensor<2x6x6xf32>
    %25 = "stablehlo.convolution"(%13, %14) <{batch_group_count = 1 : i64, dimension_numbers = #stablehlo.conv<[b, 0, 1, f]x[0, 1, i, o]->[b, f, 0, 1]>, feature_group_count = 2 : i64, lhs_dilation = array<i64: 1, 2>, padding = dense<[[1, 0], [-1, 2]]> : tensor<2x2xi64>, precision_config = [#stablehlo<precision DEFAULT>, #stablehlo<precision DEFAULT>], rhs_dilation = array<i64: 2, 1>, window_reversal = array<i1: false, false>, window_strides = array<i64: 2, 1>}> : (tensor<2x5x6x4xf32>, tensor<2x3x2x4xf32>) -> tensor<2x4x2x10xf32>
    %26 = "func.call"(%15) <{callee = @fft}> : (tensor<3x4xf32>) -> tensor<3x3xcomplex<f32>>
    %27 = "func.call"(%26) <{callee = @fft_0}> : (tensor<3x3xcomplex<f32>>) -> tensor<3x3xcomplex<f32>>
    %28 = "stablehlo.real"(%27) : (tensor<3x3xcomplex<f32>>) -> tensor<3x3xf32>
    %29 = "stablehlo.constant"() <{value = dense<2.000000e+00> : tensor<f32>}> : () -> tensor<f32>
    %30 = "stablehlo.broadcast_in_dim"(%29) <{broadcast_dimensions = array<i64>}> : (tensor<f32>) -> tensor<3x3xf32>
    %31 = "stablehlo.multiply"(%28, %30) : (tensor<3x3xf32>, tensor<3x3xf32>) -> tensor<3x3xf32>
    %32 = "stablehlo.imag"(%27) : (tensor<3x3xcomplex<f32>>) -> tensor<3x3xf32>
    %33 = "stablehlo.constant"() <{value = dense<2.000000e+00> : tensor<f32>}> : () -> tensor<f32>
    %34 = "stablehlo.broadcast_in_dim"(%33) <{broadcast_dimensions = array<i64>}> : (tensor<f32>) -> tensor<3x3xf32>
    %35 = "stablehlo.multiply"(%32, %34) : (tensor<3x3xf32>, tensor<3x3xf32>) -> tensor<3x3xf32>
    %36 = "stablehlo.complex"(%31, %35) : (tensor<3x3xf32>, tensor<3x3xf32>) -> tensor<3x3xcomplex<f32>>
    %37 = "func.call"(%36) <{callee = @fft_1}> : (tensor<3x3xcomplex<f32>>) -> tensor<3x3xcomplex<f32>>
    %38 = "func.call"(%37) <{callee = @fft_2}> : (tensor<3x3xcomplex<f32>>) -> tensor<3x4xf32>
    %39 = "stablehlo.triangular_solve"(%16, %17) <{left_side = true, lower = true, transpose_a = #stablehlo<transpose TRANSPOSE>, unit_diagonal = false}> : (tensor<3x3xf32>, tensor<3x4xf32>) -> tensor<3x4xf32>
    %40 = "stablehlo.transpose"(%18) <{permutation = array<i64: 1, 0>}> : (tensor<3x3xf32>) -> tensor<3x3xf32>
    %41 = "stablehlo.add"(%18, %40) : (tensor<3x3xf32>, tensor<3x3xf32>) -> tensor<3x3xf32>
    %42 = "stablehlo.constant"() <{value = dense<2.000000e+00> : tensor<f32>}> : () -> tensor<f32>
    %43 = "stablehlo.broadcast_in_dim"(%42) <{broadcast_dimensions = array<i64>}> : (tensor<f32>) -> tensor<3x3xf32>
    %44 = "stablehlo.divide"(%41, %43) : (tensor<3x3xf32>, tensor<3x3xf32>) -> tensor<3x3xf32>
    %45 = "stablehlo.cholesky"(%44) <{lower = true}> : (tensor<3x3xf32>) -> tensor<3x3xf32>
    %46 = "stablehlo.iota"() <{iota_dimension = 0 : i64}> : () -> tensor<3x3xi32>
    %47 = "stablehlo.constant"() <{value = dense<0> : tensor<i32>}> : () -> tensor<i32>
    %48 = "stablehlo.broadcast_in_dim"(%47) <{broadcast_dimensions = array<i64>}> : (tensor<i32>) -> tensor<3x3xi32>
    %49 = "stablehlo.add"(%46, %48) : (tensor<3x3xi32>, tensor<3x3xi32>) -> tensor<3x3xi32>
    %50 = "stablehlo.iota"() <{iota_dimension = 1 : i64}> : () -> tensor<3x3xi32>
    %51 = "stablehlo.compare"(%49, %50) <{compare_type = #stablehlo<comparison_type SIGNED>, comparison_direction = #stablehlo<comparison_direction GE>}> : (tensor<3x3xi32>, tensor<3x3xi32>) -> tensor<3x3xi1>
    %52 = "stablehlo.constant"() <{value = dense<0.000000e+00> : tensor<f32>}> : () -> tensor<f32>
    %53 = "stablehlo.broadcast_in_dim"(%52) <{broadcast_dimensions = array<i64>}> : (tensor<f32>) -> tensor<3x3xf32>
    %54 = "stablehlo.select"(%51, %45, %53) : (tensor<3x3xi1>, tensor<3x3xf32>, tensor<3x3xf32>) -> tensor<3x3xf32>
    %55 = "func.call"(%54) <{callee = @tril}> : (tensor<3x3xf32>) -> tensor<3x3xf32>
    "func.return"(%24, %19, %25, %20, %38, %21, %39, %22, %55, %23) : (tensor<2x6x6xf32>, tensor<2x6x6xf32>, tensor<2x4x2x10xf32>, tensor<2x4x2x10xf32>, tensor<3x4xf32>, tensor<3x4xf32>, tensor<3x4xf32>, tensor<3x4xf32>, tensor<3x3xf32>, tensor<3x3xf32>) -> ()
  }) : () -> ()
  "func.func"() <{arg_attrs = [{}], function_type = (tensor<3x4xf32>) -> tensor<3x3xcomplex<f32>>, res_attrs = [{}], sym_name = "fft", sym_visibility = "private"}> ({
  ^bb0(%arg4: tensor<3x4xf32>):
    %12 = "stablehlo.fft"(%arg4) <{fft_length = array<i64: 4>, fft_type = #stablehlo<fft_type RFFT>}> : (tensor<3x4xf32>) -> tensor<3x3xcomplex<f32>>
    "func.return"(%12) : (tensor<3x3xcomplex<f32>>) -> ()
  }) : () -> ()
  "func.func"() <{arg_attrs = [{}], function_type = (tensor<3x3xcomplex<f32>>) -> tensor<3x3xcomplex<f32>>, res_attrs = [{}], sym_name = "fft_0", sym_visibility = "private"}> ({
  ^bb0(%arg3: tensor<3x3xcomplex<f32>>):
    %11 = "stablehlo.fft"(%arg3) <{fft_length = array<i64: 3>, fft_type = #stablehlo<fft_type FFT>}> : (tensor<3x3xcomplex<f32>>) -> tensor<3x3xcomplex<f32>>
    "func.return"(%11) : (tensor<3x3xcomplex<f32>>) -> ()
  }) : () -> ()
  "func.func"() <{arg_attrs = [{}], function_type = (tensor<3x3xcomplex<f32>>) -> tensor<3x3xcomplex<f32>>, res_attrs = [{}], sym_name = "fft_1", sym_visibility = "private"}> ({
  ^bb0(%arg2: tensor<3x3xcomplex<f32>>):
    %10 = "stablehlo.fft"(%arg2) <{fft_length = array<i64: 3>, fft_type = #stablehlo<fft_type IFFT>}> : (tensor<3x3xcomplex<f32>>) -> tensor<3x3xcomplex<f32>>
    "func.return"(%10) : (tensor<3x3xcomplex<f32>>) -> ()
  }) : () -> ()
  "func.func"() <{arg_attrs = [{}], function_type = (tensor<3x3xcomplex<f32>>) -> tensor<3x4xf32>, res_attrs = [{}], sym_name = "fft_2", sym_visibility = "private"}> ({
  ^bb0(%arg1: tensor<3x3xcomplex<f32>>):
    %9 = "stablehlo.fft"(%arg1) <{fft_length = array<i64: 4>, fft_type = #stablehlo<fft_type IRFFT>}> : (tensor<3x3xcomplex<f32>>) -> tensor<3x4xf32>
    "func.return"(%9) : (tensor<3x4xf32>) -> ()
  }) : () -> ()
  "func.func"() <{arg_attrs = [{}], function_type = (tensor<3x3xf32>) -> tensor<3x3xf32>, res_attrs = [{}], sym_name = "tril", sym_visibility = "private"}> ({
  ^bb0(%arg0: tensor<3x3xf32>):
    %0 = "stablehlo.iota"() <{iota_dimension = 0 : i64}> : () -> tensor<3x3xi32>
    %1 = "stablehlo.constant"() <{value = dense<0> : tensor<i32>}> : () -> tensor<i32>
    %2 = "stablehlo.broadcast_in_dim"(%1) <{broadcast_dimensions = array<i64>}> : (tensor<i32>) -> tensor<3x3xi32>
    %3 = "stablehlo.add"(%0, %2) : (tensor<3x3xi32>, tensor<3x3xi32>) -> tensor<3x3xi32>
    %4 = "stablehlo.iota"() <{iota_dimension = 1 : i64}> : () -> tensor<3x3xi32>
    %5 = "stablehlo.compare"(%3, %4) <{compare_type = #stablehlo<comparison_type SIGNED>, comparison_direction = #stablehlo<comparison_direction GE>}> : (tensor<3x3xi32>, tensor<3x3xi32>) -> tensor<3x3xi1>
    %6 = "stablehlo.constant"() <{value = dense<0.000000e+00> : tensor<f32>}> : () -> tensor<f32>
    %7 = "stablehlo.broadcast_in_dim"(%6) <{broadcast_dimensions = array<i64>}> : (tensor<f32>) -> tensor<3x3xf32>
    %8 = "stablehlo.select"(%5, %arg0, %7) : (tensor<3x3xi1>, tensor<3x3xf32>, tensor<3x3xf32>) -> tensor<3x3xf32>
    "func.return"(%8) : (tensor<3x3xf32>) -> ()
  }) : () -> ()
}) {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} : () -> ()
