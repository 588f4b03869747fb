"""The fields of the Sparkplug B payload that Plantmap reads. The protobuf parser skips all others."""

from functools import cache
from typing import Any

# Field name, number and type, from chapter 6 of the Sparkplug specification. A type in brackets is repeated.
_MESSAGES = {
    "Payload": [("timestamp", 1, "uint64"), ("metrics", 2, "[Metric]"), ("seq", 3, "uint64"), ("body", 5, "bytes")],
    "Metric": [
        ("name", 1, "string"),
        ("alias", 2, "uint64"),
        ("timestamp", 3, "uint64"),
        ("datatype", 4, "uint32"),
        ("is_historical", 5, "bool"),
        ("is_null", 7, "bool"),
        ("properties", 9, "PropertySet"),
        ("int_value", 10, "uint32"),
        ("long_value", 11, "uint64"),
        ("float_value", 12, "float"),
        ("double_value", 13, "double"),
        ("boolean_value", 14, "bool"),
        ("string_value", 15, "string"),
        ("template_value", 18, "Template"),
    ],
    "Template": [("metrics", 2, "[Metric]"), ("is_definition", 5, "bool")],
    "PropertySet": [("keys", 1, "[string]"), ("values", 2, "[PropertyValue]")],
    "PropertyValue": [("int_value", 3, "uint32"), ("long_value", 4, "uint64")],
}


@cache
def get_payload_class() -> Any:
    """Return the protobuf message class of a payload."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file, field_class = descriptor_pb2.FileDescriptorProto(name="sparkplug"), descriptor_pb2.FieldDescriptorProto
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for name, number, declaration in fields:
            type_name = declaration.strip("[]")
            label = field_class.LABEL_OPTIONAL if type_name == declaration else field_class.LABEL_REPEATED
            field = message.field.add(name=name, number=number, label=label)
            if type_name in _MESSAGES:
                field.type, field.type_name = field_class.TYPE_MESSAGE, f".{type_name}"
            else:
                field.type = getattr(field_class, f"TYPE_{type_name.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Payload"))
