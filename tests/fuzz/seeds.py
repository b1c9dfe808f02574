"""Writes the fuzzers' first inputs, a folder for each target. Usage: seeds.py BUILD FOLDER"""

import gzip
import re
import ssl
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
BUILD = Path(sys.argv[1])
sys.path.insert(0, str(ROOT / "tests/ptx"))


def ptx() -> Iterator[bytes]:
    import record
    from forms import FAMILIES

    head, *pieces = (HERE / "seeds.ptx").read_text().split("\n\n")
    yield from (f"{head}\n{piece}\n".encode() for piece in pieces)
    by_opcode = {form.code.partition(".")[0]: form for family in FAMILIES.values() for form in family}
    yield from (record.kernel([form])[0].encode() for form in by_opcode.values())


def ptx_dictionary() -> str:
    words = re.findall(r"X\((\w+)", (ROOT / "src/ptx/parse/keywords.h").read_text())
    return "".join(f'"{word}"\n".{word}"\n' for word in sorted(set(words)))


def client_hello() -> bytes:
    sent = ssl.MemoryBIO()
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_bio(ssl.MemoryBIO(), sent, server_hostname="localhost")
    try:
        client.do_handshake()
    except ssl.SSLWantReadError:
        return sent.read()
    raise RuntimeError("a handshake ended with no server")


def hello() -> Iterator[bytes]:
    versions = re.findall(r"PROTOCOL_(?:LINK|CALL)_VERSION = (\d+)", (ROOT / "src/link/core/protocol.h").read_text())
    start = struct.pack("<6sHH", b"YONDER", *map(int, versions))
    yield start + struct.pack("<H", 1) + client_hello()
    yield start + struct.pack("<H", 2) + bytes(range(64))


def direct() -> Iterator[bytes]:
    """A block that is asked for and sent, and a forged frame of each type."""
    yield bytes([0, 1, 3, 2, 3])
    for kind, size in enumerate([0, 8, 0]):
        yield bytes([0, 1, 12]) + struct.pack("<IHHQQ", size, kind, 0, 1, 0) + bytes(16)


def frames() -> Iterator[bytes]:
    """For each call, requests of zeros and of null pointers, in the lengths that most have."""
    for opcode in map(int, re.findall(r"= (\d+),", (BUILD / "generated/opcodes.h").read_text())):
        payloads = [word * 8 * count for word in (b"\0", b"\xff") for count in range(1, 8)]
        yield b"\x10" + b"".join(struct.pack("<IHHQQ", len(each), opcode, 0, 0, 0) + each for each in payloads)


def images() -> Iterator[bytes]:
    text = (HERE / "seeds.ptx").read_bytes()[:248]
    lz4 = bytes([0xF0, len(text) - 15]) + text
    zstd = struct.pack("<IBB", 0xFD2FB528, 0x20, len(text)) + (len(text) << 3 | 1).to_bytes(3, "little") + text
    for flags, payload in ((0, text), (0x2000, lz4), (0x8000, zstd)):
        entry = struct.pack("<HHIQI8xI8xQ8xQ", 1, 1, 64, len(payload), len(payload), 75, flags, len(text)) + payload
        yield struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entry)) + entry
    yield (
        struct.pack("<6s34xQ10xHHH", b"\x7fELF\2\1", 64, 64, 1, 0) + struct.pack("<II16xQQ24x", 0, 1, 128, 8) + bytes(8)
    )


def symbols() -> Iterator[bytes]:
    """The images, PTX with variables, and a cubin with a variable, a function and a relocation of that."""
    yield from images()
    yield b'.file 1 "a" .global .attribute(.managed) .u32 a[2] = {1, 2}, b; /* c */ .entry k(.ptr .const p) { ret; }'
    strings = b"\0.nv.global\0x\0malloc\0".ljust(24, b"\0")
    table = b"".join(struct.pack("<IBxHQQ", *each, 0, 4) for each in ((12, 1, 3), (12, 2, 3), (14, 2, 3)))
    sections = [(0, 3, 0, 64, 24, 0, 0), (0, 2, 0, 88, 72, 0, 0), (0, 9, 0, 160, 16, 1, 3), (1, 8, 2, 0, 4, 0, 0)]
    header = struct.pack("<6s34xQ10xHHH", b"\x7fELF\2\1", 176, 64, len(sections), 0)
    body = strings + table + struct.pack("<QQ", 0, 1 << 32)
    yield header + body + b"".join(struct.pack("<IIQ8xQQII16x", *each) for each in sections)


def claims() -> Iterator[bytes]:
    yield from (b"1536Mi", b"12e3", b"gpu7.example.org/8308", b"ipv6/fd00" + b"0" * 28 + b"/1")
    yield b"yonder-lease-v1 %s [::1]:8308 lab:0123abcd:%s %s\n" % (b"a" * 32, b"b" * 32, b"c" * 64)
    yield b"""{"spec": {"devices": {"requests": [{"name": "a",
        "exactly": {"capacity": {"requests": {"share": "1"}}}}]}},
        "status": {"allocation": {"devices": {"results": [{"driver": "gpu.yonder.local", "request": "a", "pool": "x/1",
        "device": "device-0", "consumedCapacity": {"memory": "1Gi", "share": "1"}}]}}}}"""
    # HTTP/2's preface and settings, and then a call's headers and data.
    parts = ((4, 0, 0, b""), (1, 4, 1, b"\x83\x86\x04\x05/echo\x01\x01x"), (0, 1, 1, b"\0\0\0\0\2hi"))
    yield b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"".join(
        struct.pack(">xHBBI", len(body), kind, flags, stream) + body for kind, flags, stream, body in parts
    )


def hosts() -> Iterator[bytes]:
    yield from (b"gpu[01-04,07]:9000, [::1]:80", b"r[1-2]g[8-10]/[0,1]", b"\xef\xbb\xbf; a\n'gpu1'; 10.0.0.1 # b\r\n")


def jobs() -> Iterator[bytes]:
    header = "name,start,seconds,gpus,busy_percent,memory,share,exclusive\n"
    table = header + '"a ""b""",2027-01-31T08:00:00+01:00,1-02:03:04,2,80.5%,40G,60,no\r\nb,1801380000,9.5,1,,,,yes\n'
    yield from (table.encode(), table.replace(",", ";").encode("utf-16"), b"start\tend\tgpus\tgpu_seconds\n0\t9\t1\t3")
    yield b"JobID|Start|Elapsed|AllocTRES|TRESUsageInTot\n7|0|10:00|gres/gpu:a=2|\n7.0|0|5:00||gres/gpuutil=9\n"
    dump = b"User|Comment|JobID|JobName|Start|Elapsed|AllocTRES|SubmitLine|State\n"
    dump += b"u|a\nb|7|c|d\ne|2027-01-31T08:00:00|INVALID|gres/gpu:1g.10gb=1,gres/shard=2|x | y\nz|DONE\n"
    dump += b"u||8_1|n|20270131T080000|1 days 02:03:04|gres/gpu=2||DONE\n" * 2
    yield from (dump, gzip.compress(dump, mtime=0) * 2 + bytes(4), b"job_id,start,elapsed,gpus\n1.0,20270131,P1DT2H,1")


def network() -> Iterator[bytes]:
    """For each reader, something that it accepts."""
    flags = struct.pack("<IHHQQIIQ", 16, 0, 0, 1, 0, 17, 3, 5)
    post = struct.pack("<IHHQQQQ", 16, 1, 0, 1, 0, 8, 64)
    for kind in (0, 8, 16):
        yield bytes([kind]) + flags + post + post
        yield bytes([kind + 4]) + post + flags
        yield bytes([kind + 1]) + struct.pack("<IIQ", 0, 4, 7)
        yield bytes([kind + 2]) + struct.pack("<IIQII", 0, 8, 7, 1, 0)
    yield bytes([3, 12, 16, 0, 17, 4, 22, 3])


def nvml() -> Iterator[bytes]:
    """For each query, a request with room for 3 of everything, and more bytes than it reads."""
    for line in re.findall(r"(?m)^\d.*", (ROOT / "src/nvml/protocol/queries.txt").read_text()):
        opcode, _, *kinds = line.split()
        values = [{"device": 1, "versioned": 8}.get(kind, 3) for kind in kinds] + [0] * (6 - len(kinds))
        yield struct.pack("<II6Q", int(opcode), 0, *values) + b"\1" * 160


def records() -> Iterator[bytes]:
    """Steps of a kind, a size and bytes, after the sizes in which to deliver and to read."""
    steps = [(23, b"data"), (22, b"\x18\0\0\1\0"), (0, b"padded\x17\0"), (21, b"\1\0"), (255, b"\x17\3\3\0\x11")]
    for delivery in (b"\0\0", b"\xff\xff"):
        yield delivery + b"".join(bytes([kind, len(text)]) + text for kind, text in steps)


def settings() -> Iterator[bytes]:
    key = f"# a comment\nyonder-key-v1 lab {'0f' * 32}\r\n"
    yield from (key.encode(), key.encode("utf-16"), b"gpu7:8308", b"[::1]:80", b"::1", b"1.5 GiB", b" Yes", b"shm")
    yield from (b"1d 2.5h30 min", b"1-02:03:04")


def reads() -> Iterator[bytes]:
    yield b"@a/1 x\nACGT\n+\n55\n@5\n@a/2\nAC\nGN\n+a\nII\nII\n"
    yield from (b"@r.1\nACGT\n+\nBThh\n@r.2\nacgt\n+\n;hhh", b">a\nAC\nGT\n\n>b\n\n>b\nA.\n")


def spools() -> Iterator[bytes]:
    """A name, and a record of each other type that uses it."""
    body = struct.pack("<HHIQqq16s", 0, 48, 0, 5, 0, 0, 'a "\u00e9"\\'.encode())
    for kind in range(1, 14):
        body += struct.pack("<HHIQqqIIIBBBx48x", kind, 96, 7, 5, 1000 * kind, 9000, 1, 2, 3, 0, 1, 3)
    yield struct.pack("<8sQ32sQQQQ", b"yonder1", 7, b"program", len(body), 1, 2, 3) + body


def main() -> None:
    folder = Path(sys.argv[2])
    targets = (
        claims,
        direct,
        frames,
        hello,
        hosts,
        images,
        jobs,
        network,
        nvml,
        ptx,
        reads,
        records,
        settings,
        spools,
        symbols,
    )
    for target in targets:
        (folder / target.__name__).mkdir(parents=True, exist_ok=True)
        for index, seed in enumerate(target()):
            (folder / target.__name__ / f"seed{index}").write_bytes(seed)
    (folder / "ptx.dict").write_text(ptx_dictionary())


if __name__ == "__main__":
    main()
