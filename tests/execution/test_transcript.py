import random

import pytest

from opfarm.errors import DeviceError, RuntimeFailure
from opfarm.execution.transcript import INLINE_BYTES, MAX_ROUND_FILES, Transcript

HELLO = b'{"source":"supervisor","seq":0,"kind":"hello","protocol":1,"program":"supervisor"}\n'
EXIT = b'{"source":"supervisor","seq":1,"kind":"exit","code":0,"reason":"exited"}\n'
LISTING = (
    b"MARK listing\nboot b2\ndf /dev/vda 100 60 40 60% /\nbegan b1\npid 77\n"
    b"./records.jsonl\n./log.txt\n./conditions\n./out/a b.bin\nMARK file log.txt\n"
)
CONDITIONS = b"at 1.0\n\xff@opfarm-0 end\n@opf"
ROUND = b"MARK round r\n" + HELLO + EXIT + LISTING + b"MARK file conditions\n" + CONDITIONS
SIDE = b"MARK side r+0\n" + HELLO + b'{"torn' + LISTING
WHOLE = ROUND + b"MARK survey\nload 7\n" + SIDE + b"MARK end\n" + ROUND + b"MARK end\nMARK unready\n"


def read(said, transcript=None, size=lambda: 1 << 20):
    transcript = transcript or Transcript()
    said = said.replace(b"MARK", transcript.resume()[0].encode())
    while said:
        cut = size()
        transcript.feed(said[:cut])
        said = said[cut:]
    return transcript


@pytest.mark.parametrize("seed", range(20))
def test_however_it_is_cut_into_chunks_it_tells_each_round_with_its_sides_and_files(seed):
    pick = random.Random(seed)

    transcript = read(WHOLE, size=lambda: pick.randint(1, 1 + seed**2))

    first, second = transcript.rounds
    for played in (first, second):
        after = played.listing()
        assert (after.boot, after.began_in_boot, after.runner_pid) == ("b2", "b1", "77")
        assert after.files == {"conditions": CONDITIONS, "log.txt": b"", "out/a b.bin": None}
        assert played.has_ended and played.exited_well and after.free_bytes == 40960
        assert played.spool.content() == HELLO + EXIT
    assert (first.survey, second.survey, transcript.refusal) == ("load 7\n", "", "unready")
    assert [side.spool.content() for side in first.sides] == [HELLO + b'{"torn']


def test_a_link_that_breaks_anywhere_gives_every_record_once():
    said = ROUND + SIDE
    for cut in range(len(b"MARK round r\n"), len(said)):
        transcript = read(said[:cut])
        rest = b"".join([HELLO, EXIT][transcript.resume()[1] :])

        (played,) = read(b"MARK round r\n" + rest + LISTING + SIDE + b"MARK end\n", transcript).rounds

        assert (played.spool.content(), len(played.sides)) == (HELLO + EXIT, 1)
        assert played.listing().files["conditions"] is None


@pytest.mark.parametrize("shown", [b"at 1MARK unread conditions\n", b"x" * INLINE_BYTES], ids=["cut", "long"])
def test_a_file_that_may_not_be_whole_is_left_to_be_fetched(shown):
    (played,) = read(ROUND.removesuffix(CONDITIONS) + shown + b"MARK end\n").rounds
    assert played.listing().files["conditions"] is None


def test_a_listing_that_is_too_long_is_refused():
    paths = b"".join(b"./%d\n" % n for n in range(MAX_ROUND_FILES + 1))
    with pytest.raises(DeviceError, match="more than"):
        read(b"MARK round r\nMARK listing\n" + paths + b"MARK end\n").rounds[0].listing()


def test_damage_gives_a_reading_or_a_clear_error():
    pick, outcomes = random.Random(0), set()
    for _ in range(500):
        said = bytearray(WHOLE)
        said[pick.randrange(len(said))] = pick.randrange(256)
        try:
            outcomes.add(len([played.listing() for played in read(bytes(said)).rounds]))
        except (DeviceError, RuntimeFailure):
            outcomes.add("refused")
    assert outcomes == {1, 2, "refused"}
