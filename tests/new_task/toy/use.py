"""Trains, serves and reports the toy task, in a process that imports the changed source."""

import io
import json
from contextlib import redirect_stdout
from pathlib import Path

import scopewise
from scopewise.cli import main
from tests.service.harness import serving


def command(line):
    with redirect_stdout(io.StringIO()) as printed:
        assert main(line.split()) == 0, line
    return json.loads(printed.getvalue())


if __name__ == "__main__":
    command("train dermoscopy phantom --out run")
    command("export run --out skin")
    Path("clinic").mkdir()
    command("sample dermoscopy clinic/mole.mp4 --seed 1")
    command("sample dermoscopy clinic/clear.mp4 --seed 2")
    Path("clinic/sheet.csv").write_text("file,mole\nmole.mp4,yes\nclear.mp4,no\n")
    found = {"scores": command("evaluate skin clinic")["scores"]}
    found["in_process"] = scopewise.load("skin").analyze("clinic/mole.mp4").mole
    with serving(Path("data"), [Path("skin")]) as api:
        exam = api.upload("dermoscopy", Path("clinic/mole.mp4"), model="skin", wait=60).json()
        path = f"/v1/exams/{exam['id']}"
        found["served"] = exam["result"]["mole"]
        found["review"] = api.post(f"{path}/reviews", json={"verdict": "accepted"}).json()
        found["reports"] = {
            form: api.get(f"{path}/report?format={form}")
            .raise_for_status()
            .content.decode("latin-1")
            for form in ("html", "csv", "fhir", "dicom")
        }
    print(json.dumps(found))
