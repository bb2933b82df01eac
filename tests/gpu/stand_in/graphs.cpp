// The stand-in driver's graphs. Each must be a chain: a node that does not follow the one before it
// could run at the same time.
#include "driver.h"

using namespace stand_in;

struct CUgraphNode_st {
  Command command;
};

struct CUgraph_st {
  std::deque<CUgraphNode_st> nodes;
};

struct CUgraphExec_st {
  std::deque<CUgraphNode_st> nodes;
};

CUresult cuGraphCreate(CUgraph* graph, unsigned flags) {
  ENTER_CONTEXT();
  REQUIRE(flags == 0);
  *graph = Handles<CUgraph_st>::add({});
  return CUDA_SUCCESS;
}

CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after,
                              size_t count, const CUDA_KERNEL_NODE_PARAMS* launch) {
  ENTER_CONTEXT();
  REQUIRE(Handles<CUgraph_st>::is_valid(graph));
  REQUIRE(graph->nodes.empty() ? count == 0 : count == 1 && *after == &graph->nodes.back());
  *node = &graph->nodes.emplace_back(CUgraphNode_st{make_launch(*launch)});
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
  ENTER_CONTEXT();
  Handles<CUgraph_st>::remove(graph);
  return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph,
                                     unsigned long long flags) {
  ENTER_CONTEXT();
  REQUIRE(Handles<CUgraph_st>::is_valid(graph) && flags == 0);
  *executable = Handles<CUgraphExec_st>::add({graph->nodes});
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  ENTER_CONTEXT();
  REQUIRE(Handles<CUgraphExec_st>::is_valid(executable));
  for (const CUgraphNode_st& node : executable->nodes) enqueue(stream, node.command);
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  ENTER_CONTEXT();
  Handles<CUgraphExec_st>::remove(executable);
  return CUDA_SUCCESS;
}
