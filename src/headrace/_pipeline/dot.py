"""A graph in Graphviz's language."""

import json
from collections.abc import Sequence

from headrace._graph.nodes import DataNode, Node

_COLORS = {"cpu": "blue", "mixed": "orange", "gpu": "green"}


def dot_text(
    nodes: Sequence[Node], outputs: Sequence[DataNode], name_edges: bool, colored: bool
) -> str:
    numbers = {node: number for number, node in enumerate(nodes)}

    def label(text: str) -> str:
        return f"label={json.dumps(text, ensure_ascii=False)}"

    def edge(data: DataNode, target: str) -> str:
        return f"n{numbers[data._node]} -> {target}" + f" [{label(data.name)}]" * name_edges

    lines = []
    for node, number in numbers.items():
        title = f"{node.title} {node.name}" if node.name else node.title
        lines.append(f"n{number} [{label(title)}{f', color={_COLORS[node.device]}' * colored}]")
        lines += (edge(data, f"n{number}") for data in node.sources)
    for index, data in enumerate(outputs):
        lines += [f"output{index} [shape=box]", edge(data, f"output{index}")]
    return "digraph pipeline {\n" + "".join(f"  {line};\n" for line in lines) + "}\n"
