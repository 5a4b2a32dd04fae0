"""Mutated event records, on which the C scanner must give exactly what its Python twin gives."""

import ctypes
import random
import struct

from stepgauge.runs import scan_python


def _field(number, content):
    return bytes([number << 3 | 2, len(content)]) + content


def _seeds():
    shape = _field(2, _field(2, b"\x08\x01"))
    tensors = [
        b"\x08\x01" + shape + _field(4, struct.pack("<f", 1.5)),
        b"\x08\x02" + _field(6, struct.pack("<d", 2.5)),
        b"\x08\x01\x2d" + struct.pack("<f", 3.5),
        b"\x08\x03" + _field(4, struct.pack("<i", -4)),
        b"\x08\x09" + _field(4, struct.pack("<q", -5)),
        b"\x08\x09" + _field(10, b"\xff" * 9 + b"\x01"),
    ]
    metadata = _field(9, _field(1, _field(1, b"scalars")))
    values = [b"\x15" + struct.pack("<f", 0.5), *(_field(8, tensor) + metadata for tensor in tensors)]
    start = b"\x09" + struct.pack("<d", 1e9) + b"\x10\xe8\x07"
    return [start + _field(5, _field(1, _field(1, b"tag") + value) * 2) for value in values]


def _mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([0, 1, 1, 2, 5])):
        at = rng.randrange(len(data) + 1)
        new = rng.choice([rng.randbytes(1), rng.randbytes(1), bytes([rng.randrange(16)]), b"\xff" * 10, b"\x80", b""])
        data[at : at + rng.choice([0, 1, 1, 1, 1, 200])] = new
    return bytes(data)


def _record(event):
    length = struct.pack("<Q", len(event))
    return length + scan_python.checksum(length) + event + scan_python.checksum(event)


def _comparable(result):
    """NaNs may differ in their bits."""
    return result[0], [(tag, repr(list(scan_python.POINT.iter_unpack(points)))) for tag, points in result[1].items()]


def fuzz(scan, rounds, seed=0):
    """Most mutations get a right checksum, so that they reach the parser. Returns how many points were read."""
    rng, seeds, points = random.Random(seed), _seeds(), 0
    for index in range(rounds):
        events = [rng.choice(seeds).replace(b"tag", rng.randbytes(3)) for _ in range(600 if index % 500 == 0 else 2)]
        data = b"".join(_record(_mutated(event, rng)) for event in events)
        data = _mutated(data, rng) if index % 4 == 1 else data
        # Not `bytes`, whose hidden terminator would forgive reading one byte too far.
        found = scan((ctypes.c_char * len(data)).from_buffer_copy(data))
        assert _comparable(found) == _comparable(scan_python.scan(data)), data.hex()
        points += sum(map(len, found[1].values())) // scan_python.POINT.size
    return points
