"""A seccomp filter against the system calls that would get round the sandbox's limits.

Memory in `memfd` files and System V objects belongs to no process, so no limit counts it.
Keyrings are shared with the caller, and `io_uring` makes calls that this filter would not see.
"""

import errno
import platform
import struct

# For each machine: its audit number, then memfd_create, shmget, msgget, semget, add_key,
# request_key, keyctl, io_uring_setup and memfd_secret.
_MACHINES = {
    "x86_64": (0xC000003E, (319, 29, 68, 64, 248, 249, 250, 425, 447)),
    "aarch64": (0xC00000B7, (279, 194, 186, 190, 217, 218, 219, 425, 447)),
}
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_ALLOW, _REFUSE = 0x7FFF0000, 0x00050000 | errno.ENOSYS
_NUMBER_OFFSET, _MACHINE_OFFSET, _X32_CALLS = 0, 4, 0x40000000


def seccomp_filter() -> bytes | None:
    """Return the filter as classic BPF, or None on a machine whose calls are not listed."""
    if platform.machine() not in _MACHINES:
        return None
    machine, refused = _MACHINES[platform.machine()]
    refuse = (_RETURN, 0, 0, _REFUSE)
    # An instruction is an operation, how many to skip if true and if false, and an operand.
    program = [(_LOAD, 0, 0, _MACHINE_OFFSET), (_IF_EQUAL, 1, 0, machine), refuse]
    program += [(_LOAD, 0, 0, _NUMBER_OFFSET), (_IF_AT_LEAST, 0, 1, _X32_CALLS), refuse]
    for number in refused:
        program += [(_IF_EQUAL, 0, 1, number), refuse]
    program.append((_RETURN, 0, 0, _ALLOW))
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program)
