"""Exposes the message classes and enums of `schema.proto` under their Caffe names.

They have their own descriptor pool, so that they work with every protobuf runtime and beside any fork's `caffe_pb2`.
"""

from importlib import resources

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper

_compiled = descriptor_pb2.FileDescriptorSet.FromString((resources.files(__package__) / "schema.binpb").read_bytes())
DESCRIPTOR = descriptor_pool.DescriptorPool().AddSerializedFile(_compiled.file[0].SerializeToString())

for _name, _descriptor in DESCRIPTOR.message_types_by_name.items():
    globals()[_name] = message_factory.GetMessageClass(_descriptor)
    globals()[_name].__module__ = __name__  # where pickle looks for the class

Phase = EnumTypeWrapper(DESCRIPTOR.enum_types_by_name["Phase"])
TRAIN, TEST = Phase.Value("TRAIN"), Phase.Value("TEST")
