"builtin.module"() <{sym_name = "jit__lambda"}> ({
  "func.func"() <{arg_attrs = [], function_type = () -> (tensor<3x4xf32>, tensor<3x4xf32>, tensor<3x4xf32>, tensor<3x4xf32>, tensor<i32>, tensor<i32>, tensor<4xf32>, tensor<4xf32>, tensor<3x4xf32>, tensor<3x4xf32>), res_attrs = [{jax.result_info = "result[0][0]"}, {jax.result_info = "result[0][1]"}, {jax.result_info = "result[1][0]"}, {jax.result_info = "result[1][1]"}, {jax.result_info = "result[2][0]"}, {jax.result_info = "result[2][1]"}, {jax.result_info = "result[3][0]"}, {jax.result_info = "result[3][1]"}, {jax.result_info = "result[4][0]"}, {jax.result_info = "result[4][1]"}], sym_name = "main", sym_visibility = "public"}> ({
    %22 = "stablehlo.constant"() <{value = dense<[[5.000000e-01, -2.500000e-01, 7.500000e-01, 1.250000e-01], [-5.000000e-01, 3.750000e-01, 0.000000e+00, 8.750000e-01], [2.500000e-01, 6.250000e-01, -7.500000e-01, 5.000000e-01]]> : tensor<3x4xf32>}> : () -> tensor<3x4xf32>
    %23 = "stablehlo.constant"() <{value = dense<[2, 0, 2]> : tensor<3xi32>}> : () -> tensor<3xi32>
    %24 = "stablehlo.constant"() <{value = dense<[5.000000e-01, -2.500000e-01, 7.500000e-01, 1.250000e-01]> : tensor<4xf32>}> : () -> tensor<4xf32>
    %25 = "stablehlo.constant"() <{value = dense<[5.000000e-01, -2.500000e-01, 7.500000e-01, 1.250000e-01]> : tensor<4xf32>}> : () -> tensor<4xf32>
    %26 = "stablehlo.constant"() <{value = dense<[[0.359569162, 0.0463882424, 0.894650936, 0.017532384], [-0.359569162, -6.867610e-02, 0.000000e+00, 0.107935801], [0.18555297, -0.109705731, -0.894650936, 0.067419216]]> : tensor<3x4xf32>}> : () -> tensor<3x4xf32>
    %27 = "stablehlo.constant"() <{value = dense<[[1.47942555, 7.525960e-01, 1.68163872, 1.12467468], [0.52057445, 1.36627257, 1.000000e+00, 1.76754355], [1.24740398, 1.58509731, 0.318361223, 1.47942555]]> : tensor<3x4xf32>}> : () -> tensor<3x4xf32>
    %28 = "stablehlo.constant"() <{value = dense<[7.500000e-01, 5.000000e-01, 7.500000e-01, 1.625000e+00]> : tensor<4xf32>}> : () -> tensor<4xf32>
    %29 = "stablehlo.constant"() <{value = dense<[[0.239712775, 0.0618509911, 0.511229098, 0.0155843413], [0.47942555, 0.123701982, 1.0224582, 0.0311686825], [0.239712775, 0.0309254956, 1.0224582, 0.140259072]]> : tensor<3x4xf32>}> : () -> tensor<3x4xf32>
    %30 = "stablehlo.sine"(%22) : (tensor<3x4xf32>) -> tensor<3x4xf32>
    %31 = "stablehlo.constant"() <{value = dense<0> : tensor<i32>}> : () -> tensor<i32>
    %32 = "stablehlo.reduce"(%23, %31) <{dimensions = array<i64: 0>}> ({
    ^bb0(%arg32: tensor<i32>, %arg33: tensor<i32>):
      %80 = "stablehlo.add"(%arg32, %arg33) : (tensor<i32>, tensor<i32>) -> tensor<i32>
      "stablehlo.return"(%80) : (tensor<i32>) -> ()
    }) : (tensor<3xi32>, tensor<i32>) -> tensor<i32>
    %33 = "stablehlo.constant"() <{value = dense<0.000000e+00> : tensor<f32>}> : () -> tensor<f32>
    %34 = "stablehlo.broadcast_in_dim"(%33) <{broadcast_dimensions = array<i64>}> : (tensor<f32>) -> tensor<3x4xf32>
    %35 = "stablehlo.constant"() <{value = dense<0> : tensor<i32>}> : () -> tensor<i32>
    %36:5 = "stablehlo.while"(%30, %24, %35, %32, %34) ({
    ^bb0(%arg27: tensor<3x4xf32>, %arg28: tensor<4xf32>, %arg29: tensor<i32>, %arg30: tensor<i32>, %arg31: tensor<3x4xf32>):
      %79 = "stablehlo.compare"(%arg29, %arg30) <{compare_type = #stablehlo<comparison_type SIGNED>, comparison_direction = #stablehlo<comparison_direction LT>}> : (tensor<i32>, tensor<i32>) -> tensor<i1>
      "stablehlo.return"(%79) : (tensor<i1>) -> ()
    }, {
    ^bb0(%arg22: tensor<3x4xf32>, %arg23: tensor<4xf32>, %arg24: tensor<i32>, %arg25: tensor<i32>, %arg26: tensor<3x4xf32>):
      %67 = "stablehlo.constant"() <{value = dense<1> : tensor<i32>}> : () -> tensor<i32>
      %68 = "stablehlo.add"(%arg24, %67) : (tensor<i32>, tensor<i32>) -> tensor<i32>
      %69 = "stablehlo.constant"() <{value = dense<2> : tensor<i32>}> : () -> tensor<i32>
      %70 = "func.call"(%arg24, %69) <{callee = @remainder}> : (tensor<i32>, tensor<i32>) -> tensor<i32>
      %71 = "stablehlo.constant"() <{value = dense<0> : tensor<i32>}> : () -> tensor<i32>
      %72 = "stablehlo.compare"(%70, %71) <{compare_type = #stablehlo<comparison_type SIGNED>, comparison_direction = #stablehlo<comparison_direction EQ>}> : (tensor<i32>, tensor<i32>) -> tensor<i1>
      %73 = "stablehlo.convert"(%72) : (tensor<i1>) -> tensor<i32>
      %74 = "stablehlo.case"(%73) ({
        %76 = "stablehlo.broadcast_in_dim"(%arg23) <{broadcast_dimensions = array<i64: 1>}> : (tensor<4xf32>) -> tensor<1x4xf32>
        %77 = "stablehlo.broadcast_in_dim"(%76) <{broadcast_dimensions = array<i64: 0, 1>}> : (tensor<1x4xf32>) -> tensor<3x4xf32>
        %78 = "stablehlo.multiply"(%arg26, %77) : (tensor<3x4xf32>, tensor<3x4xf32>) -> tensor<3x4xf32>
        "stablehlo.return"(%78) : (tensor<3x4xf32>) -> ()
      }, {
        %75 = "stablehlo.add"(%arg26, %arg22) : (tensor<3x4xf32>, tensor<3x4xf32>) -> tensor<3x4xf32>
        "stablehlo.return"(%75) : (tensor<3x4xf32>) -> ()
      }) : (tensor<i32>) -> tensor<3x4xf32>
      "stablehlo.return"(%arg22, %arg23, %68, %arg25, %74) : (tensor<3x4xf32>, tensor<4xf32>, tensor<i32>, tensor<i32>, tensor<3x4xf32>) -> ()
    }) : (tensor<3x4xf32>, tensor<4xf32>, tensor<i32>, tensor<i32>, tensor<3x4xf32>) -> (tensor<3x4xf32>, tensor<4xf32>, tensor<i32>, tensor<i32>, tensor<3x4xf32>)
    %37 = "stablehlo.constant"() <{value = dense<2147483647> : tensor<i32>}> : () -> tensor<i32>
    %38 = "stablehlo.reduce"(%23, %37) <{dimensions = array<i64: 0>}> ({
    ^bb0(%arg20: tensor<i32>, %arg21: tensor<i32>):
      %66 = "stablehlo.minimum"(%arg20, %arg21) : (tensor<i32>, tensor<i32>) -> tensor<i32>
      "stablehlo.return"(%66) : (tensor<i32>) -> ()
    }) : (tensor<3xi32>, tensor<i32>) -> tensor<i32>
    %39 = "stablehlo.constant"() <{value = dense<1> : tensor<i32>}> : () -> tensor<i32>
    %40 = "stablehlo.add"(%38, %39) : (tensor<i32>, tensor<i32>) -> tensor<i32>
    %41 = "stablehlo.constant"() <{value = dense<0> : tensor<i32>}> : () -> tensor<i32>
    %42 = "stablehlo.constant"() <{value = dense<2> : tensor<i32>}> : () -> tensor<i32>
    %43 = "stablehlo.clamp"(%41, %40, %42) : (tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<i32>
    %44:2 = "stablehlo.case"(%43) ({
      %65 = "stablehlo.constant"() <{value = dense<1> : tensor<i32>}> : () -> tensor<i32>
      "stablehlo.return"(%30, %65) : (tensor<3x4xf32>, tensor<i32>) -> ()
    }, {
      %61 = "stablehlo.constant"() <{value = dense<1.000000e+00> : tensor<f32>}> : () -> tensor<f32>
      %62 = "stablehlo.broadcast_in_dim"(%61) <{broadcast_dimensions = array<i64>}> : (tensor<f32>) -> tensor<3x4xf32>
      %63 = "stablehlo.add"(%30, %62) : (tensor<3x4xf32>, tensor<3x4xf32>) -> tensor<3x4xf32>
      %64 = "stablehlo.constant"() <{value = dense<2> : tensor<i32>}> : () -> tensor<i32>
      "stablehlo.return"(%63, %64) : (tensor<3x4xf32>, tensor<i32>) -> ()
    }, {
      %60 = "stablehlo.constant"() <{value = dense<3> : tensor<i32>}> : () -> tensor<i32>
      "stablehlo.return"(%22, %60) : (tensor<3x4xf32>, tensor<i32>) -> ()
    }) : (tensor<i32>) -> (tensor<3x4xf32>, tensor<i32>)
    %45 = "stablehlo.constant"() <{value = dense<0.000000e+00> : tensor<f32>}> : () -> tensor<f32>
    %46 = "stablehlo.broadcast_in_dim"(%45) <{broadcast_dimensions = array<i64>}> : (tensor<f32>) -> tensor<3x4xf32>
    %47 = "stablehlo.constant"() <{value = dense<0> : tensor<i32>}> : () -> tensor<i32>
    %48:5 = "stablehlo.while"(%22, %30, %47, %25, %46) ({
    ^bb0(%arg15: tensor<3x4xf32>, %arg16: tensor<3x4xf32>, %arg17: tensor<i32>, %arg18: tensor<4xf32>, %arg19: tensor<3x4xf32>):
      %58 = "stablehlo.constant"() <{value = dense<3> : tensor<i32>}> : () -> tensor<i32>
      %59 = "stablehlo.compare"(%arg17, %58) <{compare_type = #stablehlo<comparison_type SIGNED>, comparison_direction = #stablehlo<comparison_direction LT>}> : (tensor<i32>, tensor<i32>) -> tensor<i1>
      "stablehlo.return"(%59) : (tensor<i1>) -> ()
    }, {
    ^bb0(%arg10: tensor<3x4xf32>, %arg11: tensor<3x4xf32>, %arg12: tensor<i32>, %arg13: tensor<4xf32>, %arg14: tensor<3x4xf32>):
      %50 = "func.call"(%arg10, %arg12) <{callee = @dynamic_index_in_dim}> : (tensor<3x4xf32>, tensor<i32>) -> tensor<4xf32>
      %51 = "stablehlo.add"(%arg13, %50) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
      %52 = "stablehlo.slice"(%arg11) <{limit_indices = array<i64: 1, 4>, start_indices = array<i64: 0, 0>, strides = array<i64: 1, 1>}> : (tensor<3x4xf32>) -> tensor<1x4xf32>
      %53 = "stablehlo.reshape"(%52) : (tensor<1x4xf32>) -> tensor<4xf32>
      %54 = "stablehlo.multiply"(%arg13, %53) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
      %55 = "func.call"(%arg14, %54, %arg12) <{callee = @dynamic_update_index_in_dim}> : (tensor<3x4xf32>, tensor<4xf32>, tensor<i32>) -> tensor<3x4xf32>
      %56 = "stablehlo.constant"() <{value = dense<1> : tensor<i32>}> : () -> tensor<i32>
      %57 = "stablehlo.add"(%arg12, %56) : (tensor<i32>, tensor<i32>) -> tensor<i32>
      "stablehlo.return"(%arg10, %arg11, %57, %51, %55) : (tensor<3x4xf32>, tensor<3x4xf32>, tensor<i32>, tensor<4xf32>, tensor<3x4xf32>) -> ()
    }) : (tensor<3x4xf32>, tensor<3x4xf32>, tensor<i32>, tensor<4xf32>, tensor<3x4xf32>) -> (tensor<3x4xf32>, tensor<3x4xf32>, tensor<i32>, tensor<4xf32>, tensor<3x4xf32>)
    %49 = "stablehlo.constant"() <{value = dense<2> : tensor<i32>}> : () -> tensor<i32>
    "func.return"(%36#4, %26, %44#0, %27, %44#1, %49, %48#3, %28, %48#4, %29) : (tensor<3x4xf32>, tensor<3x4xf32>, tensor<3x4xf32>, tensor<3x4xf32>, tensor<i32>, tensor<i32>, tensor<4xf32>, tensor<4xf32>, tensor<3x4xf32>, tensor<3x4xf32>) -> ()
  }) : () -> ()
  "func.func"() <{arg_attrs = [{}, {}], function_type = (tensor<i32>, tensor<i32>) -> tensor<i32>, res_attrs = [{}], sym_name = "remainder", sym_visibility = "private"}> ({
  ^bb0(%arg8: tensor<i32>, %arg9: tensor<i32>):
    %7 = "stablehlo.constant"() <{value = dense<0> : tensor<i32>}> : () -> tensor<i32>
    %8 = "stablehlo.compare"(%arg9, %7) <{compare_type = #stablehlo<comparison_type SIGNED>, comparison_direction = #stablehlo<comparison_direction EQ>}> : (tensor<i32>, tensor<i32>) -> tensor<i1>
    %9 = "stablehlo.constant"() <{value = dense<1> : tensor<i32>}> : () -> tensor<i32>
    %10 = "func.call"(%8, %9, %arg9) <{callee = @_where}> : (tensor<i1>, tensor<i32>, tensor<i32>) -> tensor<i32>
    %11 = "stablehlo.remainder"(%arg8, %10) : (tensor<i32>, tensor<i32>) -> tensor<i32>
    %12 = "stablehlo.constant"() <{value = dense<0> : tensor<i32>}> : () -> tensor<i32>
    %13 = "stablehlo.compare"(%11, %12) <{compare_type = #stablehlo<comparison_type SIGNED>, comparison_direction = #stablehlo<comparison_direction NE>}> : (tensor<i32>, tensor<i32>) -> tensor<i1>
    %14 = "stablehlo.constant"() <{value = dense<0> : tensor<i32>}> : () -> tensor<i32>
    %15 = "stablehlo.compare"(%11, %14) <{compare_type = #stablehlo<comparison_type SIGNED>, comparison_direction = #stablehlo<comparison_direction LT>}> : (tensor<i32>, tensor<i32>) -> tensor<i1>
    %16 = "stablehlo.constant"() <{value = dense<0> : tensor<i32>}> : () -> tensor<i32>
    %17 = "stablehlo.compare"(%10, %16) <{compare_type = #stablehlo<comparison_type SIGNED>, comparison_direction = #stablehlo<comparison_direction LT>}> : (tensor<i32>, tensor<i32>) -> tensor<i1>
    %18 = "stablehlo.compare"(%15, %17) <{compare_type = #stablehlo<comparison_type UNSIGNED>, comparison_direction = #stablehlo<comparison_direction NE>}> : (tensor<i1>, tensor<i1>) -> tensor<i1>
    %19 = "stablehlo.and"(%18, %13) : (tensor<i1>, tensor<i1>) -> tensor<i1>
    %20 = "stablehlo.add"(%11, %10) : (tensor<i32>, tensor<i32>) -> tensor<i32>
    %21 = "stablehlo.select"(%19, %20, %11) : (tensor<i1>, tensor<i32>, tensor<i32>) -> tensor<i32>
    "func.return"(%21) : (tensor<i32>) -> ()
  }) : () -> ()
  "func.func"() <{arg_attrs = [{}, {}, {}], function_type = (tensor<i1>, tensor<i32>, tensor<i32>) -> tensor<i32>, res_attrs = [{}], sym_name = "_where", sym_visibility = "private"}> ({
  ^bb0(%arg5: tensor<i1>, %arg6: tensor<i32>, %arg7: tensor<i32>):
    %6 = "stablehlo.select"(%arg5, %arg6, %arg7) : (tensor<i1>, tensor<i32>, tensor<i32>) -> tensor<i32>
    "func.return"(%6) : (tensor<i32>) -> ()
  }) : () -> ()
  "func.func"() <{arg_attrs = [{}, {}], function_type = (tensor<3x4xf32>, tensor<i32>) -> tensor<4xf32>, res_attrs = [{}], sym_name = "dynamic_index_in_dim", sym_visibility = "private"}> ({
  ^bb0(%arg3: tensor<3x4xf32>, %arg4: tensor<i32>):
    %3 = "stablehlo.constant"() <{value = dense<0> : tensor<i32>}> : () -> tensor<i32>
    %4 = "stablehlo.dynamic_slice"(%arg3, %arg4, %3) <{slice_sizes = array<i64: 1, 4>}> : (tensor<3x4xf32>, tensor<i32>, tensor<i32>) -> tensor<1x4xf32>
    %5 = "stablehlo.reshape"(%4) : (tensor<1x4xf32>) -> tensor<4xf32>
    "func.return"(%5) : (tensor<4xf32>) -> ()
  }) : () -> ()
  "func.func"() <{arg_attrs = [{}, {}, {}], function_type = (tensor<3x4xf32>, tensor<4xf32>, tensor<i32>) -> tensor<3x4xf32>, res_attrs = [{}], sym_name = "dynamic_update_index_in_dim", sym_visibility = "private"}> ({
  ^bb0(%arg0: tensor<3x4xf32>, %arg1: tensor<4xf32>, %arg2: tensor<i32>):
    %0 = "stablehlo.broadcast_in_dim"(%arg1) <{broadcast_dimensions = array<i64: 1>}> : (tensor<4xf32>) -> tensor<1x4xf32>
    %1 = "stablehlo.constant"() <{value = dense<0> : tensor<i32>}> : () -> tensor<i32>
    %2 = "stablehlo.dynamic_update_slice"(%arg0, %0, %arg2, %1) : (tensor<3x4xf32>, tensor<1x4xf32>, tensor<i32>, tensor<i32>) -> tensor<3x4xf32>
    "func.return"(%2) : (tensor<3x4xf32>) -> ()
  }) : () -> ()
}) {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} : () -> ()
