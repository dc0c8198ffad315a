"""Writes a copy of a GGUF with some keys or tensors changed."""

import gguf
import numpy as np
from frozen_vocab.formats.gguf_file import GgufFile


def edited(source, target, keys=None, tensors=None):
    """A tensor's change is (shape, type), filled with zeros. None removes a key or tensor."""
    file = GgufFile(source)
    metadata = file.metadata | {name.replace("@", file.architecture): value for name, value in (keys or {}).items()}
    writer = gguf.GGUFWriter(target, metadata.pop("general.architecture"))
    writer.add_custom_alignment(metadata.pop("general.alignment", gguf.GGUF_DEFAULT_ALIGNMENT))
    for key, value in metadata.items():
        if value is not None:
            kind = gguf.GGUFValueType.get_type(value)
            writer.add_key_value(key, value, gguf.GGUFValueType.UINT32 if type(value) is int else kind)
    layouts = {name: (tensor.shape, tensor.type) for name, tensor in file.tensors.items()} | (tensors or {})
    layouts = {name: layout for name, layout in layouts.items() if layout}
    for name, (shape, kind) in layouts.items():
        writer.add_tensor_info(name, shape, np.dtype(np.int8), kind.size(shape), kind.id)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for name, (shape, kind) in layouts.items():
        writer.write_tensor_data(np.zeros(kind.size(shape), np.uint8) if name in (tensors or {}) else file.data(name))
    writer.close()
    return target
