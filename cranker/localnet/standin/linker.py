"""Links one BPF object file into an sBPF v3 program (SIMD-0189), which stock lld cannot do."""

import struct
from typing import NamedTuple

_FILE_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SEGMENT = struct.Struct("<IIQQQQQQ")
_SECTION = struct.Struct("<IIQQQQIIQQ")
_SYMBOL = struct.Struct("<IBBHQQ")
_RELOCATION = struct.Struct("<QII")

_TEXT_ADDRESS = 1 << 32
_ADDRESS_IN_CODE, _ADDRESS_IN_DATA, _CALL = 1, 2, 10
_WORD = 0xFFFFFFFF


class _Section(NamedTuple):
    name: str
    content: bytes


class _Symbol(NamedTuple):
    name: str
    section: int
    offset: int


def link(object_file: bytes) -> bytes:
    sections = _read_sections(object_file)
    content = dict(sections)
    symbols = [
        _Symbol(_name_at(content[".strtab"], name), section, offset)
        for name, _, _, section, offset, _ in _SYMBOL.iter_unpack(content[".symtab"])
    ]
    rodata = bytearray()
    rodata_starts: dict[int, int] = {}
    for index, section in enumerate(sections):
        if section.name.startswith(".rodata"):
            rodata_starts[index] = len(rodata)
            rodata += section.content + bytes(-len(section.content) % 8)

    text = bytearray(content[".text"])
    for site, kind, index in _RELOCATION.iter_unpack(content.get(".rel.text", b"")):
        symbol = symbols[index]
        if kind == _CALL and symbol.section == 0:
            text[site + 1] = 0  # Source register 0 marks a syscall.
            struct.pack_into("<I", text, site + 4, murmur3(symbol.name.encode()))
        elif kind == _CALL:
            _add(text, site + 4, (symbol.offset - site) // 8)
        elif kind == _ADDRESS_IN_CODE:
            _add(text, site + 4, rodata_starts[symbol.section] + symbol.offset)
        else:
            raise ValueError(f"relocation type {kind} against {symbol.name!r} is not supported")
    for index, start in rodata_starts.items():
        table = content.get(f".rel{sections[index].name}", b"")
        for site, kind, target in _RELOCATION.iter_unpack(table):
            if kind != _ADDRESS_IN_DATA:
                raise ValueError(f"relocation type {kind} in read-only data is not supported")
            symbol = symbols[target]
            _add(rodata, start + site, rodata_starts[symbol.section] + symbol.offset)

    entry = next(symbol.offset for symbol in symbols if symbol.name == "entrypoint")
    return _headers(entry, len(rodata), len(text)) + rodata + text


def murmur3(data: bytes) -> int:
    """MurmurHash3, 32 bits, seed 0: how the runtime names a syscall."""

    def rotate(value: int, bits: int) -> int:
        return (value << bits | value >> (32 - bits)) & _WORD

    state = 0
    for start in range(0, len(data), 4):
        block = data[start : start + 4]
        word = int.from_bytes(block, "little")
        state ^= rotate(word * 0xCC9E2D51 & _WORD, 15) * 0x1B873593 & _WORD
        if len(block) == 4:
            state = (rotate(state, 13) * 5 + 0xE6546B64) & _WORD
    state ^= len(data)
    state = (state ^ state >> 16) * 0x85EBCA6B & _WORD
    state = (state ^ state >> 13) * 0xC2B2AE35 & _WORD
    return state ^ state >> 16


def _read_sections(elf: bytes) -> list[_Section]:
    header = _FILE_HEADER.unpack_from(elf)
    table, count, names_index = header[6], header[12], header[13]
    rows = list(_SECTION.iter_unpack(elf[table : table + count * _SECTION.size]))
    contents = [elf[offset : offset + size] for _, _, _, _, offset, size, *_ in rows]
    return [
        _Section(_name_at(contents[names_index], row[0]), content)
        for row, content in zip(rows, contents, strict=True)
    ]


def _name_at(strings: bytes, offset: int) -> str:
    return strings[offset : strings.index(0, offset)].decode()


def _add(image: bytearray, offset: int, amount: int) -> None:
    struct.pack_into("<i", image, offset, struct.unpack_from("<i", image, offset)[0] + amount)


def _headers(entry: int, rodata_bytes: int, text_bytes: int) -> bytes:
    def segment(flags: int, offset: int, address: int, size: int) -> bytes:
        return _SEGMENT.pack(1, flags, offset, address, address, size, size, 8)

    shared_object, bpf_machine, sbpf_version, readable, executable = 3, 247, 3, 4, 1
    identity = (b"\x7fELF\x02\x01\x01", shared_object, bpf_machine, 1)
    tables = (_FILE_HEADER.size, 0)
    sizes = (_FILE_HEADER.size, _SEGMENT.size, 2, _SECTION.size, 0, 0)
    start = _FILE_HEADER.size + 2 * _SEGMENT.size
    return (
        _FILE_HEADER.pack(*identity, _TEXT_ADDRESS + entry, *tables, sbpf_version, *sizes)
        + segment(readable, start, 0, rodata_bytes)
        + segment(executable, start + rodata_bytes, _TEXT_ADDRESS, text_bytes)
    )
