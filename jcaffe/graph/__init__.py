"""Represents a net as a graph in single-assignment form. It knows no mathematics, and no layer by name."""

from jcaffe.graph.ir import AUTOMATIC, BlobRef, Edge, Graph, Node, Port, Role, Shape, Slot

__all__ = ["AUTOMATIC", "BlobRef", "Edge", "Graph", "Node", "Port", "Role", "Shape", "Slot"]
