#include "compiler/compiler.h"
#include "server/compile/compile_service.h"
#include "server/compile/worker_loop.h"

namespace tensord::server {

int RunCompileWorker() { return ServeCompileJobs({compiler::Compile, compiler::WarmUp}); }

}  // namespace tensord::server
