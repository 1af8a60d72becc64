import random

import pytest

from opfarm.errors import DeviceError
from opfarm.execution.round_listing import INLINE_BYTES, MAX_ROUND_FILES, read_aftermath

LISTING = (
    b"\n\nboot b2\ndf /dev/vda 100 60 40 60% /\nbegan b1\npid 77\nempty log.txt\n"
    b"./records.jsonl\n./log.txt\n./conditions\n./out/a b.bin\n--- listed\n"
)


def test_it_tells_the_boots_the_space_and_each_file_that_needs_no_fetching():
    after = read_aftermath(LISTING + b"at 1.0\n\xff--- listed\n--- shown\n")

    assert (after.boot, after.began_in_boot, after.runner_pid, after.free_bytes) == ("b2", "b1", "77", 40960)
    assert after.files == {"conditions": b"at 1.0\n\xff--- listed\n", "log.txt": b"", "out/a b.bin": None}


@pytest.mark.parametrize("rest", [b"", b"head: invalid option -- c\n", b"x" * INLINE_BYTES + b"--- shown\n"])
def test_conditions_that_may_not_be_whole_are_left_to_be_fetched(rest):
    assert read_aftermath(LISTING + rest).files["conditions"] is None


def test_a_listing_that_failed_or_is_too_long_is_refused():
    with pytest.raises(DeviceError, match=r"cannot be listed: .*Permission denied"):
        read_aftermath(b"boot b\n./a\nfind: ./x: Permission denied\n")
    with pytest.raises(DeviceError, match="more than"):
        read_aftermath(b"".join(b"./%d\n" % n for n in range(MAX_ROUND_FILES + 1)) + b"--- listed\n")


def test_damage_gives_a_reading_or_a_device_error():
    pick = random.Random(0)
    outcomes = set()
    for _ in range(500):
        said = bytearray(LISTING + b"at 1\n--- shown\n")
        said[pick.randrange(len(said))] = pick.randrange(256)
        try:
            outcomes.add("records.jsonl" in read_aftermath(bytes(said)).files)
        except DeviceError:
            outcomes.add("refused")
    assert outcomes == {False, "refused"}
