"""Finds patterns of operators in an ONNX graph, and puts others in their place."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

RUNTIME_DOMAIN = "com.microsoft"


class Op:
    """Matches one operator. An input is another pattern, a name to bind, a constant, or None for
    anything."""

    def __init__(self, kind: str, *inputs: "Pattern", **attributes: Any) -> None:
        self.kind, self.inputs, self.attributes = kind, inputs, attributes


Pattern = Op | str | float | list[int] | None


class GraphEditor:
    """Changes a model in place. `finish` drops what is no longer used."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model, self._graph = model, model.graph
        self._stored = {tensor.name: tensor for tensor in self._graph.initializer}
        self._makers = {name: node for node in self._graph.node for name in node.output}

    def find(self, pattern: Op) -> Iterator[tuple[str, dict[str, str]]]:
        """Yield each value that is computed by the pattern, and the values that its names stand
        for."""
        for value in list(self._makers):
            bound: dict[str, str] = {}
            if self._matches(pattern, value, bound):
                yield value, bound

    def is_constant(self, value: str) -> bool:
        return value in self._stored

    def constant(self, value: str) -> Any:
        return numpy_helper.to_array(self._stored[value]).tolist()

    def store(self, value: ArrayLike) -> str:
        tensor = numpy_helper.from_array(np.asarray(value), self._new_name("stored"))
        self._graph.initializer.append(tensor)
        self._stored[tensor.name] = tensor
        return tensor.name

    def add(self, kind: str, *inputs: str, to: Sequence[str] = (), **attributes: Any) -> str:
        """Add a node and return its first output. It takes over computing the values in `to`."""
        outputs = to or [self._new_name(kind)]
        domain = "" if onnx.defs.has(kind) else RUNTIME_DOMAIN
        node = helper.make_node(kind, inputs, outputs, domain=domain, **attributes)
        self._makers |= dict.fromkeys(outputs, node)
        return outputs[0]

    def copy(self, value: str, replaced: Mapping[str, str]) -> str:
        """Compute a value again, with other values in place of some that it depends on."""
        renamed = dict(replaced)
        for node in self._graph.node:
            if renamed.keys() & node.input:
                twin = onnx.NodeProto(op_type=node.op_type, domain=node.domain)
                twin.attribute.extend(node.attribute)
                twin.input.extend(renamed.get(name, name) for name in node.input)
                for name in filter(None, node.output):
                    renamed[name] = self._new_name(node.op_type)
                    self._makers[renamed[name]] = twin
                twin.output.extend(renamed.get(name, name) for name in node.output)
        return renamed.get(value, value)

    def finish(self) -> None:
        nodes, known = list[onnx.NodeProto](), {""}  # The name of an input that is left out.
        pending = [output.name for output in self._graph.output]
        while pending:
            node = self._makers.get(value := pending.pop())
            if value in known or node is None:
                known.add(value)
            elif missing := [name for name in node.input if name not in known]:
                pending += [value, *missing]
            else:
                nodes.append(node)
                known.update(node.output)
        self._graph.ClearField("node")
        self._graph.node.extend(nodes)
        for tensor in [one for one in self._graph.initializer if one.name not in known]:
            self._graph.initializer.remove(tensor)
        domains = {node.domain for node in nodes} - {one.domain for one in self._model.opset_import}
        self._model.opset_import.extend(helper.make_opsetid(domain, 1) for domain in domains)

    def _new_name(self, stem: str) -> str:
        names = (f"{stem}.{n}" for n in count(len(self._makers) + len(self._stored)))
        return next(name for name in names if name not in self._makers and name not in self._stored)

    def _matches(self, pattern: Pattern, value: str, bound: dict[str, str]) -> bool:
        if pattern is None:
            return True
        if isinstance(pattern, str):
            return bound.setdefault(pattern, value) == value
        if not isinstance(pattern, Op):
            return self.is_constant(value) and self.constant(value) == pattern
        node = self._makers.get(value)
        if node is None or (node.op_type, len(node.input)) != (pattern.kind, len(pattern.inputs)):
            return False
        attributes = {one.name: helper.get_attribute_value(one) for one in node.attribute}
        return all(attributes.get(name) == v for name, v in pattern.attributes.items()) and all(
            self._matches(*pair, bound) for pair in zip(pattern.inputs, node.input, strict=True)
        )
