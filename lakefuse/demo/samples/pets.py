"""A small classifier of cats and dogs, in five steps. Its argument names the step."""

import json
import sys
from pathlib import Path
from statistics import mean


def read(name: str) -> dict[str, str]:
    return dict(line.split(",") for line in Path(name).read_text().splitlines()[1:])


def write(name: str, column: str, rows: list[tuple[str, object]]) -> None:
    Path(name).write_text("".join(f"{key},{value}\n" for key, value in [("image", column), *rows]))


step = sys.argv[1]
if step == "features":
    images = sorted(Path("images").iterdir())
    write("features.csv", "grey", [(image.name, sum(image.read_bytes()[-64:]) / 64) for image in images])
elif step == "split":
    rows = list(read("labels.csv").items())
    write("train.csv", "label", [row for number, row in enumerate(rows) if number % 5])
    write("test.csv", "label", [*rows[::5]])
elif step == "train":
    features, train = read("features.csv"), read("train.csv")
    kinds = sorted(set(train.values()))
    model = {kind: mean(float(features[name]) for name in train if train[name] == kind) for kind in kinds}
    Path("model.json").write_text(json.dumps(model))
elif step == "evaluate":
    features, model = read("features.csv"), json.loads(Path("model.json").read_text())
    hits = [
        min((abs(centre - float(features[name])), kind) for kind, centre in model.items())[1] == label
        for name, label in read("test.csv").items()
    ]
    Path("scores.json").write_text(json.dumps({"accuracy": mean(hits), "centres": model}))
elif step == "report":
    scores = json.loads(Path("scores.json").read_text())
    lines = [f"Brightness of a {kind}: {centre:.3f}\n" for kind, centre in scores["centres"].items()]
    Path("report.txt").write_text(f"Accuracy: {scores['accuracy']:.1%}\n" + "".join(lines))
