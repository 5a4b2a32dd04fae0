"""A program written against a release keeps working."""

from promises.surface import RECORD, surface


def test_no_public_name_argument_or_flag_has_gone():
    assert sorted(set(RECORD.read_text().splitlines()) - set(surface())) == []


def test_every_one_is_on_record():
    assert sorted(set(surface()) - set(RECORD.read_text().splitlines())) == [], "see promises/surface.py"
