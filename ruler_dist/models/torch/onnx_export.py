"""A torch program as an ONNX file, which is run and compared before it is given out."""

from collections.abc import Sequence
from typing import cast

import torch
from torch.export import ExportedProgram
from torch.utils._pytree import tree_leaves

from ruler_dist.engines.networks.torch.programs import quietly
from ruler_dist.engines.networks.torch.signature import Signature
from ruler_dist.engines.networks.user_code import blamed
from ruler_dist.models.onnx.check import check_outputs
from ruler_dist.models.onnx.layout import Notes


def program_as_onnx(
    program: ExportedProgram, signature: Signature, outputs: Sequence[str]
) -> bytes:
    """``outputs`` names the program's results, unless it has more of them."""
    given, named = program.example_inputs
    arguments = [*given, *named.values()]
    names = [each for each in program.graph_signature.user_inputs if isinstance(each, str)]
    if len(arguments) == 1:
        names = ["inputs"]
    has_more = len(program.graph_signature.user_outputs) > len(outputs)
    with blamed("ONNX cannot express the model. Use --format pt2"), quietly():
        exported = torch.onnx.export(
            program,
            input_names=names,
            output_names=None if has_more else outputs,
            dynamic_shapes=tuple(None if each is None else {0: "rows"} for each in arguments),
            verbose=False,
        )
    assert exported is not None
    model = exported.model_proto
    with torch.no_grad():
        returned = program.module()(*given, **named)
    results = [each for each in tree_leaves(returned) if isinstance(each, torch.Tensor)]

    columns = [list(group.columns) for group in signature.groups if group.columns]
    scores = None
    if has_more:
        taken = signature.scores(returned)
        scores = model.graph.output[[each is taken for each in results].index(True)].name
    if columns or scores:
        Notes(dict(zip(names, columns, strict=False)), scores).add_to(model)

    content = cast(bytes, model.SerializeToString())
    tensors = [each.numpy() for each in arguments if each is not None]
    check_outputs(content, dict(zip(names, tensors, strict=True)), [r.numpy() for r in results])
    return content
