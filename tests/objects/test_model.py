from lakefuse.objects.model import Content


def test_contents_with_the_same_bytes_are_equal_and_not_unequal():
    plain, tagged, other = Content(bytes(32), 1), Content(bytes(32), 1, etag="x"), Content(b"1" * 32, 1)
    assert (plain == tagged, plain != tagged, plain == other, plain != other) == (True, False, False, True)
