"""Cutting a traced CNN into the part that stays frozen and the part that is trained."""

from typing import Literal

from torch import fx, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

Trainable = Literal["none", "last_conv", "last_block", "last_stage", "all"]


def split_graph(
    trunk: fx.GraphModule, trainable: Trainable, stage_before: str
) -> tuple[fx.GraphModule, fx.GraphModule]:
    """Two modules that give tuples; the second takes what the first gives, shortcuts included.

    `stage_before` names the module that ends the stage before the last.
    """
    *nodes, output = trunk.graph.nodes
    tuned = _tuned_nodes(trunk, trainable, stage_before)
    for node in nodes:
        if any(source in tuned for source in node.all_input_nodes):
            tuned.add(node)
    fixed = [node for node in nodes if node not in tuned]
    crossing = [node for node in fixed if any(user in tuned or user is output for user in node.users)]
    before = _subgraph(trunk, [], fixed, crossing)
    after = _subgraph(trunk, crossing, [node for node in nodes if node in tuned], output.all_input_nodes)
    return _fold_batch_norms(before.eval()).requires_grad_(False), after


def _tuned_nodes(trunk: fx.GraphModule, trainable: Trainable, stage_before: str) -> set[fx.Node]:
    """The layers from the first trained one on."""
    layers = [node for node in trunk.graph.nodes if node.op in ("call_module", "get_attr")]
    names = [f"{node.target}." for node in layers]
    first = {"none": len(layers), "all": 0}.get(trainable)
    if trainable == "last_stage":
        first = 1 + max(
            (n for n, name in enumerate(names) if name.startswith(f"{stage_before}.")), default=-1
        )
    elif first is None:
        modules = dict(trunk.named_modules())
        first = max(n for n, node in enumerate(layers) if isinstance(modules.get(node.target), nn.Conv2d))
        if trainable == "last_block":
            block = layers[first].target.rpartition(".")[0]
            first = min(n for n, name in enumerate(names) if name.startswith(f"{block}.") or n == first)
    return set(layers[first:])


def _subgraph(
    trunk: fx.GraphModule, inputs: list[fx.Node], nodes: list[fx.Node], outputs: list[fx.Node]
) -> fx.GraphModule:
    graph = fx.Graph()
    copies = {node: graph.placeholder(f"input_{place}") for place, node in enumerate(inputs)}
    for node in nodes:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(tuple(copies[node] for node in outputs))
    return fx.GraphModule(trunk, graph)


def _fold_batch_norms(trunk: fx.GraphModule) -> fx.GraphModule:
    """Merge each frozen batch norm into the convolution before it: the same result, in one pass."""
    modules = dict(trunk.named_modules())
    for node in trunk.graph.nodes:
        norm = modules[node.target] if node.op == "call_module" else None
        if not isinstance(norm, nn.BatchNorm2d):
            continue
        source = node.args[0]
        convolution = modules[source.target] if source.op == "call_module" else None
        if type(convolution) is nn.Conv2d and len(source.users) == 1:
            trunk.add_submodule(source.target, fuse_conv_bn_eval(convolution, norm))
            # timm's batch norms may carry the activation that follows them.
            trunk.add_submodule(node.target, getattr(norm, "act", nn.Identity()))
    trunk.delete_all_unused_submodules()
    trunk.recompile()
    return trunk
