"""Event files and run folders, written with TensorBoard's own message classes and checksum."""

import struct

import yaml
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import masked_crc32c

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 45063\n"


def header(length):
    packed = struct.pack("<Q", length)
    return packed + struct.pack("<I", masked_crc32c(packed))


def record(payload):
    return header(len(payload)) + payload + struct.pack("<I", masked_crc32c(payload))


def event(step, *values, wall_time=1000.0):
    return record(Event(step=step, wall_time=wall_time, summary=Summary(value=values)).SerializeToString())


def scalar(tag, step, value, wall_time=1000.0):
    return event(step, Summary.Value(tag=tag, simple_value=value), wall_time=wall_time)


FILE_START = record(Event(wall_time=1.0, file_version="brain.Event:2").SerializeToString())


def write_events(folder, curves, started=1000.0, name=None):
    """Write `{tag: {step: value}}` as one event file, with the tags interleaved as a learner logs them."""
    points = sorted((index, tag, *point) for tag, curve in curves.items() for index, point in enumerate(curve.items()))
    path = folder / (name or f"events.out.tfevents.{started:.0f}.host.1.0")
    folder.mkdir(parents=True, exist_ok=True)
    path.write_bytes(FILE_START + b"".join(scalar(*point, started + index / 1000) for index, *point in points))
    return path


def write_params(folder, **configs):
    """Write `params/<name>.yaml` for each config, given as text or as data."""
    (folder / "params").mkdir(parents=True, exist_ok=True)
    for name, config in configs.items():
        text = config if isinstance(config, str) else yaml.dump(config, sort_keys=False)
        (folder / "params" / f"{name}.yaml").write_bytes(text.encode())
    return folder


def flat(steps, value):
    return dict.fromkeys(steps, value)
