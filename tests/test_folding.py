import random

from lakefuse.folding import fold, folded

IMAGES = [f"data/img/{number}.jpg" for number in range(2000)]


def test_a_short_list_is_left_alone():
    assert fold(["b/1", "a", "b/2"]) == ["a", "b/1", "b/2"]
    assert len(fold(IMAGES, None)) == 2000


def test_the_few_files_among_the_many_still_show():
    assert fold([*IMAGES, "data/labels.csv", "train.py"]) == [
        "data/img/ (2,000 files)",
        "data/labels.csv",
        "train.py",
    ]
    assert fold([*(f"{number}.jpg" for number in range(50)), "t.csv"]) == ["*.jpg (50 files)", "t.csv"]
    assert fold([*(f"class{number}/a" for number in range(50)), "t.csv"]) == ["*/ (50 files)", "t.csv"]


def test_every_path_is_counted_once_in_few_lines():
    for seed in range(50):
        chance = random.Random(seed)
        fan = chance.choice([2, 5, 40])
        paths = {
            "/".join(str(chance.randrange(fan)) for _ in range(chance.randint(1, 5)))
            + chance.choice([".a", ".b"])
            for _ in range(400)
        }
        lines = list(folded(paths))
        assert sorted(path for _, members in lines for path in members) == sorted(paths)
        assert len(lines) <= 60
