"""One module, so that one worker starts the browser and the server."""

import csv
import io
import json
import re
import threading
import zipfile
from unittest.mock import patch

import av
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from scopewise import SHIPPED_BUNDLES
from scopewise_media.drawing import timestamp
from scopewise_media.phantoms import MammographyPhantom, phantom
from scopewise_media.stills import encode_png
from scopewise_schemas.base import Side, Task, in_words
from scopewise_service.exams.intake import ExamIntake
from scopewise_service.tasks.base import share
from tests.console.stored_results import hour_scores, round_lesion, stored_result
from tests.console.visit import KEY, MAX_UPLOAD_BYTES
from tests.media import scenes
from tests.service.harness import ENDLESS, OPERATION, eventually, frame, serving
from tests.service.reports.reading import FORMATS, text_of

MARKUP = '<img src=x onerror="throw 1"> & <b>'
COLON = phantom(Task.COLONOSCOPY, 7)
POLYP_S = 4.6
COUNT_NOTICES = """() => {
  Object.assign(window, { tones: 0, announcements: 0, alarms: 0 });
  const { start } = OscillatorNode.prototype;
  OscillatorNode.prototype.start = function (when) { window.tones++; start.call(this, when); };
  const region = document.querySelector("[aria-live=assertive]");
  new MutationObserver(() => (window.announcements += Boolean(region.textContent)))
    .observe(region, { childList: true });
  new MutationObserver(([{ oldValue, target }]) => {
    window.alarms += target.dataset.state === "alarm" && oldValue !== "alarm";
  }).observe(document.querySelector(".monitor"), { attributeOldValue: true });
}"""


def write_video(path, codec, fps, pictures):
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, fps)
        stream.height, stream.width = pictures[0].shape[:2]
        stream.bit_rate, stream.pix_fmt = 2 * 10**6, "yuv420p"
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, format="rgb24")))
        container.mux(stream.encode())
    return path


@pytest.fixture(scope="module")
def unplayable(tmp_path_factory):
    """A polyp from 1 s to 2.4 s, and a black end from 4 s, in a format that no browser plays."""
    times_s = [0, 0.2, 0.4, 0.6, 0.8, 4, 4.2, 4.4, 4.6, 4.8, 5, 5.2, *(9 + n / 5 for n in range(8))]
    pictures = [COLON.picture(time_s) for time_s in times_s]
    path = tmp_path_factory.mktemp("avi") / "colon.avi"
    return write_video(path, "mpeg4", 5, pictures + [0 * pictures[0]] * 5)


def off_centre(pixels):
    """Put a phantom's picture in a wide black one, as a video processor does."""
    whole = np.zeros((360, 640, *pixels.shape[2:]), pixels.dtype)
    whole[50 : 50 + pixels.shape[0], 230 : 230 + pixels.shape[1]] = pixels
    return whole


def corners(mask):
    rows, columns = np.nonzero(mask)
    return np.array([[columns.min(), rows.min()], [columns.max() + 1, rows.max() + 1]])


def check_outline_is_on_the_polyp(page, time_s, crop=(0, 0, 1, 1)):
    """Compare the green on the screen with where the phantom drew its polyp."""

    def outlined():
        """A live outline is dropped whenever a busy machine answers late."""
        shot = np.array(Image.open(io.BytesIO(page.locator(".screen").screenshot())).convert("RGB"))
        green = (shot[..., 1] > 200) & (shot[..., 0] < 80)
        return (shot, green) if green.any() else None

    shot, green = eventually(outlined)
    start, end = np.reshape(crop, (2, 2)) * (640, 360)
    screen = np.array(shot.shape[1::-1])
    scale = min(screen / (end - start))
    polyp = corners(off_centre(COLON.lesion_mask(time_s)))
    expected = (polyp - (start + end) / 2) * scale + screen / 2
    assert corners(green) == pytest.approx(expected, abs=3 + 8 * scale)
    x, y = expected.mean(0).astype(int)
    assert shot[y, x, 0] >= shot[y, x, 1], "The tissue inside is hidden."


def test_an_upload_is_refused_with_its_cause_and_can_be_cancelled(visit, server, tmp_path):
    page, before = visit.page, server.get("/v1/exams").json()
    visit.open()
    visit.radio("Surgery").check()
    page.get_by_label("Model").select_option("surgery-phantom")

    def send(size):
        for remove in page.get_by_role("button", name="Remove").all():
            remove.click()
        (file := tmp_path / f"{MARKUP}.mp4").write_bytes(bytes(size))
        page.locator("input[type=file]").set_input_files(file)
        visit.button("Analyse").click()

    problem = visit.region("New exam").get_by_role("alert")
    send(MAX_UPLOAD_BYTES + 1)
    expect(problem).to_contain_text("this server's limit is 5 MB")
    send(0)
    expect(problem).to_contain_text("The file is empty")
    expect(page.get_by_text(f"{MARKUP}.mp4")).to_be_visible()

    slow = {"offline": False, "latency": 0, "downloadThroughput": -1, "uploadThroughput": 20_000}
    with visit.devtools() as devtools:
        devtools.send("Network.emulateNetworkConditions", slow)
        send(2 * 10**6)
        expect(page.get_by_text(re.compile(r"Sent [\d.]+ kB of 2 MB"))).to_be_visible()
        visit.button("Cancel upload").click()
        expect(page.get_by_text("The upload was cancelled.")).to_be_visible()
    assert server.get("/v1/exams").json() == before
    visit.check_usable_on_a_tablet()
    page.get_by_role("button", name="Remove").click()


def test_a_running_exam_is_listed_and_can_be_erased(visit, server, videos):
    visit.open("datasets")
    exam = server.upload("surgery", videos["surgery"], options=ENDLESS).json()
    visit.open()
    entry = visit.page.get_by_role("row").filter(has_text=exam["id"][-6:])
    expect(entry).to_contain_text("Running")
    entry.get_by_role("link").click()
    expect(visit.page.get_by_text("Analysing…")).to_be_visible()
    expect(visit.region("Analysis")).to_contain_text(re.compile(r"\d+%"))
    visit.button("Cancel and erase…").click()
    visit.button("Let it run").click()
    visit.button("Cancel and erase…").click()
    visit.button("Stop and erase").click()

    expect(visit.region("New exam")).to_be_visible()
    assert server.get(f"/v1/exams/{exam['id']}").status_code == 404


def test_a_phantom_colposcopy_is_adjusted_run_again_and_corrected(visit, server):
    page = visit.page
    visit.open()
    visit.button("Colposcopy").click()
    first = visit.shown_exam(server)["result"]
    assert set(first["biopsy_hours"]) == {4, 12}
    shades = page.locator(".dial .shade")
    opacities = shades.evaluate_all("all => all.map(one => +one.getAttribute('opacity'))")
    assert opacities == [hour["probability"] for hour in first["hours"]]
    page.get_by_role("slider", name="shown as observed").press("Home")
    expect(page.locator(".cover")).to_have_css("clip-path", "inset(0px 0px 0px 0%)")
    expect(page.get_by_alt_text("Iodine keyframe, redrawn as benign")).to_be_visible()

    (x, y), dial = first["centre"], page.locator(".dial")
    visit.drag(page.get_by_role("slider", name="12 o'clock"), dial, 0.95, y)
    expect(shades).to_have_count(0)
    for name in ("Accept", "Correct…"):
        visit.button(name).click()
        expect(visit.region("Review")).to_contain_text("Press Run again or Reset")
    assert visit.shown_exam(server)["verdict"] is None
    centre = page.get_by_role("button", name="centre")
    visit.drag(centre, dial, x + 0.02, y)
    centre.press("Shift+ArrowDown")
    centre.press("ArrowUp")
    page.get_by_role("button", name="Pick the acetic keyframe").click()
    page.get_by_role("slider", name="Time in the recording").press("ArrowRight")
    visit.button("Use this frame").click()
    exam = visit.run_again(server)

    acetic_s = next(key["time_s"] for key in first["keyframes"] if key["stage"] == "acetic")
    assert exam["options"]["stage_times_s"]["acetic"] == pytest.approx(acetic_s + 0.3, abs=0.11)
    assert exam["result"]["centre"] == pytest.approx([x + 0.02, y + 0.045], abs=0.005)
    assert exam["result"]["rotation_deg"] == 90
    assert set(exam["result"]["biopsy_hours"]) == {1, 9}

    visit.button("Correct…").click()
    page.get_by_label("9 o'clock").uncheck()
    page.get_by_text("Reviewer, patient and note").click()
    page.get_by_label("Note").fill(MARKUP)
    visit.button("Save correction").click()
    expect(visit.region("Review")).to_contain_text(f"Biopsy sites: 1 o'clock.{MARKUP}")
    expect(visit.region("Suggested biopsy sites")).to_contain_text(re.compile("1 and 9|9 and 1"))
    visit.check_usable_on_a_tablet()


def test_stills_of_the_wrong_stage_are_not_assessed_until_their_stage_is_given(visit, server):
    still = io.BytesIO()
    Image.fromarray(phantom(Task.COLPOSCOPY, 7).picture(7.7)).save(still, "PNG")
    exam = server.upload("colposcopy", still.getvalue(), options={"stages": ["saline"]}).json()
    visit.open(f"exams/{exam['id']}")
    expect(visit.region("Result")).to_contain_text("needs a usable view of the acetic")
    visit.page.get_by_label("The stage of file 1").select_option("acetic")

    assert visit.run_again(server)["result"]["assessed"]


def cervix_exam(api, *stages):
    still = encode_png(phantom(Task.COLPOSCOPY, 7).picture(7.7))
    stills = [still] * len(stages)
    return api.upload("colposcopy", *stills, options={"stages": stages}, wait=60).json()


def has_outline(picture):
    shot = np.array(Image.open(io.BytesIO(picture.screenshot())).convert("RGB"))
    return ((shot[..., 1] > 200) & (shot[..., 0] < 80)).any()


def test_a_lesion_round_the_os_is_shown_with_every_still_and_no_benign_picture(visit, server):
    page, exam = visit.page, cervix_exam(server, "saline", "acetic", "acetic", "acetic")
    everywhere, ring = hour_scores(*range(1, 13)), [round_lesion(0.5, 0.5, 0.25)]
    with stored_result(server, exam) as result:
        result.image("observed")["time_s"] = 2
        stills = [
            (2, everywhere, ring),
            (1, hour_scores(11, 12, 1, 4), ring),
            (3, hour_scores(), []),
        ]
        result["stills"] = [
            {"time_s": n, "stage": "acetic", "hours": hours, "lesions": own, "agrees": bool(own)}
            for n, hours, own in stills
        ]
        for time_s, _, lesions in reversed(stills):
            result.add_outlined(lesions, time_s)
        extent = {"quadrants": ["12-3", "3-6", "6-9", "9-12"], "share": 0.62, "circles_os": True}
        result.update(hours=everywhere, biopsy_hours=[4], lesions=ring, extent=extent)
        result["model"]["outlines"] = True
        result.withhold(MARKUP)
    visit.open(f"exams/{exam['id']}")

    expect(visit.region("Extent")).to_contain_text("All round the os62% of the cervix in view")
    expect(visit.region("Suggested biopsy sites")).to_contain_text("circles the os")
    expect(page.get_by_role("note")).to_have_text(f"No benign picture{MARKUP}")
    expect(page.get_by_role("slider", name="shown as observed")).to_have_count(0)
    expect(page.get_by_role("article")).to_contain_text(
        ["File 2Acetic4 and 11–1 o'clock", "File 3AceticAll twelve", "File 4AceticDisagreesNo hour"]
    )
    expect(visit.region("3 pictures judged")).to_contain_text("with the others: file 4.")
    roles = page.get_by_role("list", name="Keyframes").locator(".hint")
    expect(roles).to_have_text(["Reference", "Judged", "Under the dial", "Judged"])
    visit.check_usable_on_a_tablet()
    for name, is_outlined in (("File 2", True), ("File 4", False)):
        (card := page.get_by_role("article", name=name)).scroll_into_view_if_needed()
        assert has_outline(card.get_by_role("img")) == is_outlined
    assert has_outline(page.locator(".stage"))
    page.get_by_label("Outlines").uncheck()
    assert not has_outline(page.locator(".stage"))


def test_a_colposcopy_that_was_stored_before_outlines_still_opens(visit, server):
    exam = cervix_exam(server, "acetic")
    with stored_result(server, exam) as result:
        for name in ("lesions", "extent", "stills"):
            del result[name]
        result["model"]["outlines"] = False
        result["images"] = [one for one in result["images"] if one["kind"] != "outlined"]
    visit.open(f"exams/{exam['id']}")
    expect(visit.page.get_by_role("list", name="Keyframes")).to_contain_text("File 1Judged")
    expect(visit.page.get_by_role("slider", name="shown as observed")).to_be_visible()
    expect(visit.region("Extent")).to_have_count(0)


def test_a_colposcopist_types_an_assessment_which_the_next_review_starts_from(visit, server):
    page, exam, review = visit.page, cervix_exam(server, "acetic"), visit.region("Review")
    visit.open(f"exams/{exam['id']}")
    page.get_by_text("Colposcopist's assessment, entered by the clinician").click()
    expect(review.get_by_role("radio", checked=True)).to_have_count(0)
    page.keyboard.press("Tab")
    page.keyboard.type("2")
    visit.button("Accept").click()
    expect(page.get_by_text("Say why the examination was inadequate.")).to_be_in_viewport()
    page.keyboard.type(f"{MARKUP}\n23210")
    visit.button("Accept").click()
    expect(page.get_by_text("Still to score: lesion size and iodine staining")).to_be_in_viewport()
    page.keyboard.type("123")
    visit.check_usable_on_a_tablet()
    page.once("dialog", lambda dialog: dialog.dismiss())
    page.get_by_role("link", name="Exams").click()
    visit.button("Correct…").click()
    visit.button("Save correction").click()
    expect(review).to_contain_text(re.compile(f"{re.escape(MARKUP)}.*Swede score6 of 10"))
    visit.check_usable_on_a_tablet()

    page.reload()
    visit.button("Review again").click()
    visit.radio("Adequate").click()
    visit.radio("Type 3").click()
    visit.radio("Partially visible").press("Backspace")
    visit.button("Accept").click()
    expect(review).to_contain_text("1 earlier review")
    reviews = server.get(f"/v1/exams/{exam['id']}/reviews").json()["reviews"]
    items = {"aceto_uptake": 2, "margins": 1, "vessels": 0, "lesion_size": 1, "iodine_staining": 2}
    first = {
        "adequacy": "inadequate",
        "inadequate_reason": MARKUP,
        "junction_visibility": "partial",
        "transformation_zone": 3,
        "swede": items | {"total": 6},
        "impression": "major",
    }
    cleared = {"inadequate_reason": "", "junction_visibility": None, "transformation_zone": None}
    second = first | cleared | {"adequacy": "adequate"}
    assert [one["assessment"] for one in reviews] == [second, first]


def test_a_colposcopy_that_was_not_assessed_takes_the_clinicians_assessment(visit, server):
    exam, review = cervix_exam(server, "saline"), visit.region("Review")
    visit.open(f"exams/{exam['id']}")
    visit.page.get_by_text("Colposcopist's assessment").click()
    expect(visit.button("Correct…")).to_have_count(0)
    visit.radio("Type 1").click()
    visit.button("Reject").click()
    expect(review.get_by_role("definition")).to_have_text("Type 1")
    visit.button("Review again").click()
    visit.button("Clear all").click()
    expect(visit.radio("Type 1")).not_to_be_checked()
    visit.button("Cancel").click()


def test_a_dropped_colonoscopy_that_no_browser_plays_is_scrubbed_and_corrected(
    visit, server, unplayable
):
    page = visit.page
    visit.open()
    visit.radio("Colonoscopy").check()
    page.get_by_label("Model").select_option("colonoscopy-phantom")
    zone = page.locator(".drop-zone").bounding_box()
    data = {"items": [], "files": [str(unplayable)], "dragOperationsMask": 1}
    place = {"x": zone["x"] + 20, "y": zone["y"] + 20}
    with visit.devtools() as devtools:
        for step in ("dragEnter", "dragOver", "drop"):
            devtools.send("Input.dispatchDragEvent", {"type": step, "data": data, **place})
    expect(page.get_by_text("colon.avi")).to_be_visible()
    visit.button("Analyse").click()
    exam = visit.shown_exam(server)

    timeline, answer = page.get_by_role("slider"), visit.region("This frame")
    expect(answer).to_contain_text("Polyp suspected")
    timeline.press("End")
    expect(answer).to_contain_text("Not assessedBlack")
    visit.drag(timeline, timeline, 0.1, 0.5)
    expect(page.get_by_alt_text("The frame at 0:00.4")).to_be_visible()
    expect(answer).to_contain_text(f"Score {share(exam['result']['frames'][2]['score'])}")
    (episode := page.get_by_role("article", name="Episode 1")).scroll_into_view_if_needed()
    expect(episode.get_by_role("img")).to_have_count(4)

    visit.button("Correct…").click()
    visit.button("From here").click()
    page.get_by_label("To", exact=True).fill("0:01.6")
    page.get_by_label("Label", exact=True).select_option(label="No polyp")
    visit.button("Save correction").click()
    expect(page.get_by_text("Apply the typed stretch first")).to_be_visible()
    visit.button("Apply").click()
    visit.button("Save correction").click()
    expect(visit.region("Review")).to_contain_text("Polyp in view: 0:01.6–0:02.4")

    page.set_viewport_size({"width": 1024, "height": 600})
    page.get_by_text("Demonstrations and tests").scroll_into_view_if_needed()
    caveats = visit.region("Caveats")
    expect(caveats).to_be_in_viewport(ratio=1)
    expect(caveats).to_contain_text(
        re.compile("real tissue.*Black, 1 s: 0:04.0–0:05.0.*Synthetic colon")
    )


def test_a_colonoscopy_is_outlined_and_timed_and_an_episode_lands_on_its_peak(
    visit, server, tmp_path
):
    page, times_s = visit.page, [2 + n / 5 for n in range(30)]
    pictures = [off_centre(COLON.picture(time_s)) for time_s in times_s]
    video = write_video(tmp_path / "colon.mp4", "libx264", 5, pictures)
    visit.open()
    visit.radio("Colonoscopy").check()
    page.get_by_label("Model").select_option("colonoscopy-phantom")
    page.locator("input[type=file]").set_input_files(video)
    page.get_by_label("Caecum at").fill("soon")
    visit.button("Analyse").click()
    expect(visit.region("New exam").get_by_role("alert")).to_contain_text("as 4:05 or 245")
    page.get_by_label("Caecum at").fill("0:01")
    visit.button("Analyse").click()
    exam = visit.shown_exam(server)
    expect(visit.region("Conclusion")).to_contain_text("took 5 s, from the caecum at 0:01.0")

    timeline, peak_s = page.get_by_role("slider"), exam["result"]["episodes"][0]["peak_s"]
    timeline.press("Home")
    expect(visit.region("This frame")).to_contain_text("Below the threshold")
    expect(page.locator(".outlines .line[d]")).to_have_count(0)
    page.get_by_role("article", name="Episode 1").get_by_role("button").click()
    expect(visit.region("This frame")).to_contain_text("Polyp suspected")
    assert float(timeline.get_attribute("aria-valuenow")) == peak_s
    previews = server.get(f"/v1/exams/{exam['id']}/previews").json()
    crop = previews["crops"][previews["times_s"].index(peak_s)]
    check_outline_is_on_the_polyp(page, 2 + peak_s, crop)
    visit.check_usable_on_a_tablet()
    check_outline_is_on_the_polyp(page, 2 + peak_s, crop)

    visit.button("Mark the caecum here").click()
    page.get_by_label("Threshold").fill("0.6")
    page.get_by_label("Frames a second").fill("2")
    changes = {"caecum_s": pytest.approx(peak_s), "threshold": 0.6, "fps": 2}
    assert visit.run_again(server)["options"] == exam["options"] | changes
    expect(visit.region("This frame")).to_contain_text("threshold 0.60")


def test_an_episode_lands_on_its_peak_though_no_preview_was_kept_of_it(visit, unplayable, tmp_path):
    page, bundles = visit.page, [SHIPPED_BUNDLES / "colonoscopy-phantom"]
    with serving(tmp_path, bundles, api_keys=[KEY], max_previews=1) as api:
        exam, visit.url = api.upload("colonoscopy", unplayable, wait=60).json(), api.url
        visit.open(f"exams/{exam['id']}")
        page.get_by_role("slider").press("Home")
        expect(visit.region("This frame")).to_contain_text("Below the threshold")
        page.get_by_role("article", name="Episode 1").get_by_role("button").click()
        expect(visit.region("This frame")).to_contain_text("Polyp suspected")
        shown_s = float(page.get_by_role("slider").get_attribute("aria-valuenow"))
        assert shown_s == exam["result"]["episodes"][0]["peak_s"]


def test_a_result_without_outlines_or_peaks_says_so_and_still_works(visit, server, unplayable):
    page, exam = visit.page, server.upload("colonoscopy", unplayable, wait=60).json()
    result = exam["result"]
    result["model"]["outlines"] = False
    result["frames"] = [frame | {"lesions": []} for frame in result["frames"]]
    result["episodes"] = [episode | {"peak_s": None} for episode in result["episodes"]]
    result["images"] = [image for image in result["images"] if image["kind"] != "outlined"]
    with page.route(f"**/v1/exams/{exam['id']}", lambda route: route.fulfill(json=exam)):
        visit.open(f"exams/{exam['id']}")
        page.get_by_role("slider").press("Home")
    expect(visit.region("This frame")).to_contain_text(re.compile("Below.*draws no outlines"))
    page.get_by_role("article", name="Episode 1").get_by_role("button").click()
    expect(visit.region("This frame")).to_contain_text(re.compile("suspected.*draws no outlines"))


def test_a_colonoscopy_is_downloaded_as_a_video(visit, server, unplayable):
    exam = server.upload("colonoscopy", unplayable, wait=60).json()
    visit.open(f"exams/{exam['id']}")
    with visit.page.expect_download() as saved:
        visit.button("MP4").click()
    assert saved.value.path().read_bytes()[4:8] == b"ftyp"


def test_a_video_report_is_busy_until_its_refusal_is_shown(visit, server, unplayable):
    page, exam, held = visit.page, server.upload("colonoscopy", unplayable, wait=60).json(), []
    visit.open(f"exams/{exam['id']}")
    with page.route(re.compile("format=mp4"), lambda route: held.append(route)):
        visit.button("MP4").click()
        expect(page.get_by_text("Making the video")).to_be_visible()
        expect(visit.button("MP4")).to_have_attribute("aria-busy", "true")
        held[0].fulfill(status=409, json={"detail": MARKUP})
    expect(page.get_by_text(MARKUP)).to_be_visible()
    expect(page.get_by_text("Making the video")).to_have_count(0)


def test_a_surgery_shows_its_phases_and_its_correction_is_exported(visit, server, videos):
    page = visit.page
    exam = server.upload("surgery", videos["surgery"], wait=120).json()
    segments, steps = exam["result"]["segments"], exam["result"]["steps"]
    visit.open(f"exams/{exam['id']}")
    expect(page.locator(".ribbon.phases > span")).to_have_count(len(segments))
    entry = page.get_by_role("row").filter(has_text="Calot triangle dissection")
    calot = [step for step in steps if step["phase"] == "CalotTriangleDissection"]
    expect(entry.get_by_role("cell").nth(1)).to_have_text(f"0:{len(calot):02d}")
    entry.get_by_role("button").click()
    low, high = (f"{end:.2f}" for end in calot[0]["intervals"]["CalotTriangleDissection"])
    expect(visit.region("This frame")).to_contain_text(re.compile(f"Calot.*{low}–{high}"))
    widths = "all => all.reduce((sum, one) => sum + parseFloat(one.style.width), 0)"
    doubted = sum(not step["confident"] for step in steps) / len(steps)
    marked = page.locator(".ribbon.uncertain > span").evaluate_all(widths)
    assert marked == pytest.approx(100 * doubted, abs=1.5)

    visit.button("Correct…").click()
    page.get_by_label("From", exact=True).fill("2")
    page.get_by_label("To", exact=True).fill("4")
    page.get_by_label("Label", exact=True).select_option(index=2)
    visit.button("Apply").click()
    visit.check_usable_on_a_tablet()
    visit.button("Save correction").click()
    expect(visit.button("Review again")).to_be_visible()

    page.get_by_role("link", name="Datasets").click()
    expect(visit.region("Surgery")).to_contain_text("1 left out: answered by a phantom model")
    page.get_by_label("Include exams").check()
    with page.expect_download() as saved:
        visit.region("Surgery").get_by_role("button").click()
    sheet = zipfile.ZipFile(saved.value.path()).read("labels.csv").decode()
    assert ",Preparation,0,2\r\n" in sheet
    assert ",ClippingCutting,2,4\r\n" in sheet


def test_hindsight_is_offered_and_a_frame_outside_the_body_has_no_picture(visit, server, tmp_path):
    page, room = visit.page, np.array(Image.fromarray(scenes.room()).resize((320, 240)))
    pictures = [
        np.array(Image.fromarray(OPERATION.picture(n)).resize((320, 240))) for n in range(8)
    ]
    video = write_video(tmp_path / "in.mp4", "libx264", 1, [room, room, *pictures])
    visit.open()
    visit.radio("Surgery").check()
    page.locator("input[type=file]").set_input_files(video)
    page.get_by_label("Model").select_option("surgery-phantom")
    page.get_by_label("Use hindsight").check()
    visit.button("Analyse").click()
    exam = visit.shown_exam(server)
    expect(visit.region("Conclusion")).to_contain_text("The segments use hindsight")
    expect(page.get_by_alt_text("The frame at 0:03.0")).to_be_visible()
    page.get_by_role("slider").press("Home")
    expect(page.locator(".screen")).to_contain_text("it may be outside the body")
    expect(visit.region("This frame")).to_contain_text("Out of body")

    # The last phase is one that no step has.
    (stored,) = server.data.glob(f"exams/*/{exam['id']}/answers/*/result.json")
    result = exam["result"]
    last = list(result["steps"][0]["probabilities"])[-1]
    result["segments"] = [{"phase": last, "start_s": 2, "end_s": 10}]
    stored.write_text(json.dumps(result))
    page.reload()
    page.get_by_role("row").filter(has_text=in_words(last)).get_by_role("button").click()
    both = f"With hindsight.*{in_words(last)}At the time.*{in_words(result['steps'][0]['phase'])}"
    expect(visit.region("This frame")).to_contain_text(re.compile(both))
    expect(page.get_by_text("Changed by hindsight")).to_be_visible()

    visit.button("Other options…").click()
    page.get_by_label("Use hindsight").uncheck()
    assert not visit.run_again(server)["result"]["hindsight"]


def test_mammography_shows_both_sides_is_accepted_and_has_reports(visit, server):
    page = visit.page
    visit.open()
    visit.button("Mammography").click()
    exam = visit.shown_exam(server)
    for side in ("Left", "Right"):
        expect(visit.region(f"{side} breast").get_by_role("img")).to_have_count(2)
    visit.region("Right breast").get_by_label("Difference").check()
    expect(page.get_by_alt_text("Right breast, where the benign picture differs")).to_be_visible()
    visit.button("Accept").press("Enter")
    expect(visit.region("Review")).to_contain_text("Left: benign or normal. Right: malignant.")

    with page.expect_download() as saved:
        visit.button("CSV").click()
    report = server.get(f"/v1/exams/{exam['id']}/report", params={"format": "csv"})
    assert saved.value.path().read_bytes() == report.content
    with page.expect_download() as saved:
        visit.button("PDF").click()
    assert saved.value.path().read_bytes().startswith(b"%PDF")
    with page.expect_popup() as opened:
        visit.button("Report").click()
    expect(opened.value.locator("body")).to_contain_text("mammography-phantom")
    opened.value.close()

    visit.button("Other options…").click()
    page.get_by_label("Seed").fill("3")
    assert visit.run_again(server)["options"] == exam["options"] | {"seed": 3}


def mammography_exam(api, *sides):
    films = MammographyPhantom(7).encode()
    sent = (films[side] for side in sides)
    return api.upload("mammography", *sent, options={"sides": sides}, wait=60).json()


def test_masses_are_marked_and_a_withheld_picture_is_explained_on_its_own_side(visit, server):
    exam = mammography_exam(server, Side.LEFT, Side.RIGHT)
    masses = [
        round_lesion(0.6, 0.7, 0.06, score=0.91, peak=[0.6, 0.7], malignancy=0.82),
        round_lesion(0.7, 0.3, 0.04, score=0.64, peak=[0.7, 0.3], malignancy=0.13),
    ]
    reasons = {side: f"The {side} breast's redraw kept the mass." for side in ("left", "right")}
    with stored_result(server, exam) as result:
        result["model"]["outlines"] = True
        result["sides"][0]["lesions"], result["sides"][1]["lesions"] = [], masses
        result.add_outlined(masses, 1, "right")
        for side, reason in reasons.items():
            result.withhold(reason, side)
    visit.open(f"exams/{exam['id']}")

    findings = visit.region("Probability of malignancy")
    listed = ["2nd from the top", "0.91", "0.82", "1st from the top", "0.64", "0.13"]
    expect(findings.get_by_role("cell")).to_have_text(listed)
    expect(findings).to_contain_text(re.compile("Left breast.*No mass is marked"))
    for side, reason in reasons.items():
        breast = visit.region(f"{side.capitalize()} breast")
        expect(breast.get_by_role("note")).to_have_text(f"No benign picture{reason}")
        assert has_outline(breast.get_by_role("img")) == (side == "right")
    visit.check_usable_on_a_tablet()


def test_one_film_is_a_whole_exam_for_a_model_that_marks_masses(visit, server):
    exam = mammography_exam(server, Side.RIGHT)
    with stored_result(server, exam) as result:
        result["model"]["outlines"] = False
        del result["sides"][0]["lesions"]
    visit.open(f"exams/{exam['id']}")
    expect(visit.region("Left breast")).to_contain_text("Not assessed")

    with stored_result(server, exam) as result:
        mass = round_lesion(0.6, 0.5, 0.06, peak=[0.6, 0.5], malignancy=0.82)
        result["model"]["outlines"], result["sides"][0]["lesions"] = True, [mass]
        result.add_outlined([mass], 0, "right")
    visit.page.reload()
    expect(visit.page.get_by_text("Only the right breast was sent.")).to_be_visible()
    expect(visit.region("Left breast")).to_have_count(0)
    visit.check_usable_on_a_tablet()


def test_a_live_camera_is_answered_and_leaving_ends_its_stream(visit, server):
    page, before = visit.page, len(server.get("/v1/exams").json()["exams"])
    visit.open("live")
    page.get_by_label("Model").select_option("surgery-phantom")
    visit.button("Start").click()
    expect(visit.region("Now")).to_contain_text("Delay")
    expect(page.get_by_label("Camera or capture card")).to_contain_text("fake_device")
    expect(visit.region("Caveats")).to_contain_text(re.compile("real tissue.*Synthetic surgery"))
    track = page.evaluate_handle("document.querySelector('video').srcObject.getTracks()[0]")

    page.get_by_role("link", name="Exams").click()
    expect(visit.region("New exam")).to_be_visible()
    assert eventually(lambda: len(server.get("/v1/exams").json()["exams"]) == before + 1)
    assert eventually(lambda: track.evaluate("track => track.readyState") == "ended")


def test_a_live_colonoscopy_is_scored_and_a_file_that_cannot_play_is_refused(
    visit, unplayable, videos
):
    page = visit.page
    visit.open("live")
    visit.radio("Colonoscopy").check()
    visit.radio("File").check()
    page.get_by_label("Model").select_option("colonoscopy-phantom")
    page.get_by_label("Video file").set_input_files(unplayable)
    visit.button("Start").click()
    expect(page.get_by_role("alert")).to_contain_text("This browser can't play the file")

    page.get_by_label("Video file").set_input_files(videos["colonoscopy"])
    visit.button("Start").click()
    expect(visit.region("Now")).to_contain_text(
        re.compile(r"Score [<>]?\d\.\d\d threshold 0\.\d\d")
    )


def test_a_live_polyp_is_outlined_and_its_alarm_is_like_no_other_state(visit, tmp_path):
    page, bar, outline = visit.page, *map(visit.page.locator, (".state", ".outlines .line[d]"))
    calm, polyp = (off_centre(COLON.picture(time_s)) for time_s in (0.4, POLYP_S))
    pictures, replies = [calm] * 100 + [0 * calm] * 100 + [polyp] * 300, []
    page.on("websocket", lambda socket: socket.on("framereceived", lambda r: replies.append(r)))
    visit.open("live")
    visit.radio("Colonoscopy").check()
    visit.radio("File").check()
    page.get_by_label("Model").select_option("colonoscopy-phantom")
    page.get_by_label("Threshold").fill("0.6")
    page.get_by_label("Video file").set_input_files(
        write_video(tmp_path / "colon.mp4", "libx264", 5, pictures)
    )
    expect(page.get_by_label("Sound")).not_to_be_checked()
    page.get_by_label("Sound").check()
    page.evaluate(COUNT_NOTICES)
    visit.button("Start").click()

    def look_at(time_s, words):
        """Return the state's brightness and pattern, which need no sight of colours."""
        page.locator("video").evaluate("(video, timeS) => (video.currentTime = timeS)", time_s)
        expect(bar).to_contain_text(words)
        grey = np.array(Image.open(io.BytesIO(bar.screenshot())).convert("L"))[:, -100:]
        return grey.mean() > 100, grey.std() > 10

    expect(visit.region("Now")).to_contain_text("threshold 0.60")
    looks = {look_at(5, "Below the threshold"), look_at(20, "Not assessedBlack")}
    expect(outline).to_have_count(0)
    assert len(looks | {look_at(40, "Polyp suspected")}) == 3
    check_outline_is_on_the_polyp(page, POLYP_S)
    page.set_viewport_size({"width": 1400, "height": 620})
    check_outline_is_on_the_polyp(page, POLYP_S)
    # There is one alarm and one track, unless the machine stalls. A chime has two tones.
    alarms, announcements, tones = page.evaluate("[alarms, announcements, tones]")
    assert announcements == alarms
    tracks = {one["track"] for reply in replies for one in json.loads(reply).get("lesions", [])}
    assert 2 <= tones <= 2 * len(tracks)
    visit.check_usable_on_a_tablet()

    page.locator("video").evaluate("video => video.pause()")
    expect(bar).to_have_text("Not assessedNo recent answer")
    assert outline.count() == 0
    visit.button("Stop").click()
    expect(bar).to_have_text("Not assessedThe stream has ended")


def test_a_key_can_be_forgotten_and_is_asked_for_until_it_is_right(visit):
    page = visit.page
    visit.open()
    page.evaluate("sessionStorage.setItem('scopewise-reviewer', 'Dr. Lee')")
    visit.button("Forget key").click()
    visit.button("Cancel").click()
    expect(page.get_by_role("alert")).to_have_text("The server needs an API key.")
    assert page.evaluate("sessionStorage.length") == 0

    visit.button("Try again").click()
    page.get_by_label("API key").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_text("The server refused that key.")).to_be_visible()
    page.get_by_label("API key").fill(KEY)
    page.keyboard.press("Enter")
    expect(visit.region("New exam")).to_be_visible()


def test_a_live_file_greys_out_in_an_outage_and_goes_on_after_it(visit, tmp_path):
    page, answer = visit.page, visit.page.locator(".answer.live")
    video = write_video(tmp_path / "op.mp4", "libx264", 2, [OPERATION.picture(1)] * 120)
    with serving(tmp_path / "data", api_keys=[KEY]) as first:
        visit.url = first.url
        visit.open("live")
        visit.radio("File").check()
        page.get_by_label("Video file").set_input_files(video)
        page.get_by_label("Model").select_option("surgery-phantom")
        visit.button("Start").click()
        expect(answer).to_contain_text(re.compile(r"Preparation.*interval.*Also plausible"))
        expect(visit.region("Now")).to_contain_text(re.compile(r"Delay \d+ ms"))

    expect(page.get_by_text("Reconnecting…")).to_be_visible()
    expect(answer).to_have_css("filter", "grayscale(1)")
    page.locator("video").evaluate("video => { video.currentTime += 8 }")
    with serving(tmp_path / "data", api_keys=[KEY], port=first.base_url.port) as second:
        expect(answer).to_have_css("filter", "none")
        expect(visit.region("Caveats")).to_contain_text("No frames: 0:")
        visit.button("Stop").click()
        page.get_by_role("link", name="Open it as an exam").click()
        steps = visit.shown_exam(second)["result"]["steps"]
        assert steps[0]["time_s"] < steps[-1]["time_s"] - 2
        assert len(second.get("/v1/exams").json()["exams"]) == 1
        expect(page.get_by_text("No pictures are stored")).to_be_visible()
        expect(visit.region("Caveats")).to_contain_text("No frames, ")


def live_exam(api, task, pictures):
    """Stream pictures a second apart, with a minute's outage after the third."""
    with api.stream(task=task, model=f"{task}-phantom") as live:
        for time_s, picture in zip((0, 1, 2, 62, 63, 64), pictures, strict=True):
            live.ask(encode_png(picture), time_s)
        live.ask('{"type": "end", "time_s": 64}')
    return live.first["stream_id"]


def exam_with_a_gap(api, task):
    if task == "surgery":
        return live_exam(api, task, map(OPERATION.picture, range(50, 56)))
    if task == "colonoscopy":
        return live_exam(api, task, [COLON.picture(POLYP_S)] * 6)
    if task == "colposcopy":
        picture, options = phantom(Task.COLPOSCOPY, 7).picture(7.7), {"stages": ["acetic"] * 2}
    else:
        picture, options = MammographyPhantom(7).picture_of(Side.LEFT), {"sides": list(Side)}
    files = encode_png(picture), encode_png(0 * picture)
    return api.upload(task, *files, options=options, wait=60).json()["id"]


@pytest.mark.parametrize("task", list(Task))
def test_the_screen_and_all_four_reports_give_one_account(visit, server, task):
    page, exam_id = visit.page, exam_with_a_gap(server, task)
    visit.open(f"exams/{exam_id}")
    page.get_by_text("Reviewer, patient and note").click()
    page.get_by_label("Reviewer").fill(MARKUP)
    visit.button("Reject").click()
    expect(visit.region("Conclusion")).to_contain_text("Rejected")
    reports = {
        form: text_of(form, server.get(f"/v1/exams/{exam_id}/report?format={form}").content)
        for form in FORMATS
    }
    rows = list(csv.DictReader(io.StringIO(reports["csv"])))
    reports["fhir"] = reports["fhir"].replace('\\"', '"')

    (gap,) = visit.region("Caveats").locator("div").nth(1).locator("p").all_text_contents()
    conclusion = visit.region("Conclusion").locator("p").first.text_content()
    statement = visit.region("Review").locator("strong").text_content()
    assert gap.startswith(("No frames, 59", "No frames, 1 min", "Black: file 2"))
    for words in (gap, conclusion, statement):
        assert all(words in reports[form] for form in ("html", "fhir", "dicom")), words
    assert rows[0]["not_assessed"] == gap.replace("–", "-")
    assert statement == f"Rejected by {rows[0]['reviewer']} on {rows[0]['reviewed_at']}."
    assert page.locator(".heading .hint").first.text_content().split(" · ")[0] in reports["html"]

    if task == "surgery":
        seen = page.locator(".durations tbody tr:not(.absent)").all()
        assert len(seen) > 1
        for entry in seen:
            number, name = entry.locator(".phase > span").all_text_contents()
            figures = entry.get_by_role("cell").all_text_contents()[1:]
            assert " ".join([f"{number}  {name}", *figures]) in reports["html"]
            assert all(f"{number}  {name}" in text for text in reports.values())
    elif task == "colonoscopy":
        times, peak = page.get_by_role("article").last.locator(".hint").all_text_contents()
        score = peak.removeprefix("Peak score ")
        assert f"{times.replace('–', ' ')} {score}" in reports["html"]
        assert score == share(max(float(row["score"]) for row in rows[3:]))
    else:
        shown = page.locator(".hours li, .figures strong").evaluate_all(
            "all => all.map(one => one.lastChild.textContent)"
        )
        assert shown == [share(float(row["probability"])) for row in rows]
        assert " ".join(shown) in reports["html"]
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_the_console_writes_times_probabilities_and_names_as_the_server_does(visit):
    numbers = [0, 0.004, 0.05, 0.125, 0.25, 0.375, 0.75, 0.996, 59.96, 3725.45]
    names = ["CalotTriangleDissection", "out_of_body", "ERCPStent", "präÜbung", "a"]
    visit.open()

    written = visit.page.evaluate(
        """async ([numbers, names]) => {
          const { chance, preciseClock, words } = await import("./console/scripts/lib/format.js");
          return [numbers.map(chance), numbers.map(preciseClock), names.map(words)];
        }""",
        [numbers, names],
    )

    times = [timestamp(number, tenths=True) for number in numbers]
    assert written == [list(map(share, numbers)), times, list(map(in_words, names))]


def test_changing_a_stage_keeps_the_os_on_its_own_still(visit, server):
    cervix, stages = phantom(Task.COLPOSCOPY, 7), ["saline", "iodine"]
    files = [encode_png(cervix.picture(time_s)) for time_s in (7.7, 18.9)]
    options = {"stages": stages, "centre": [0.3, 0.6]}
    visit.open(f"exams/{server.upload('colposcopy', *files, options=options).json()['id']}")
    visit.page.get_by_label("The stage of file 1").select_option("acetic")
    assert visit.run_again(server)["result"]["centre"] == [0.3, 0.6]

    visit.page.get_by_label("The stage of file 2").select_option("saline")
    assert visit.run_again(server)["result"]["centre_source"] == "found"


def test_leaving_an_unsaved_correction_asks_first(visit, server):
    page, exam = visit.page, server.upload("surgery", frame(1), frame(2), wait=60).json()
    visit.open(f"exams/{exam['id']}")
    visit.button("Correct…").click()
    page.get_by_label("From", exact=True).fill("1")

    page.once("dialog", lambda dialog: dialog.dismiss())
    with page.expect_event("dialog"):
        page.get_by_role("link", name="Datasets").click()
    expect(page).to_have_url(re.compile(exam["id"]))
    expect(page.get_by_label("From", exact=True)).to_have_value("1")
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("link", name="Datasets").click()
    expect(page.get_by_role("heading", name="Datasets")).to_be_visible()


def test_batches_of_files_add_up_and_a_late_cancel_leaves_no_exam(visit, server, tmp_path):
    page, before = visit.page, server.get("/v1/exams").json()
    visit.open()
    visit.radio("Colposcopy").check()
    page.get_by_label("Model").select_option("colposcopy-phantom")
    for remove in page.get_by_role("button", name="Remove").all():
        remove.click()
    for name in ("b.jpg", "a.jpg"):
        (tmp_path / name).write_bytes(frame(0))
        page.locator("input[type=file]").set_input_files(tmp_path / name)
        page.get_by_label(f"The stage of {name}").select_option("acetic")
    expect(page.locator(".file-name")).to_have_text(["b.jpg", "a.jpg"])
    expect(page.get_by_label("The stage of b.jpg")).to_have_value("acetic")

    checked, store = threading.Event(), ExamIntake._store_exam
    with patch.object(ExamIntake, "_store_exam", lambda *given: checked.wait(60) and store(*given)):
        visit.button("Analyse").click()
        expect(page.get_by_text("Checking…")).to_be_visible()
        visit.button("Cancel upload").click()
        with page.expect_response(lambda response: response.request.method == "DELETE"):
            checked.set()
    expect(page.get_by_text("The upload was cancelled.")).to_be_visible()
    assert server.get("/v1/exams").json() == before
    for name in ("a.jpg", "b.jpg"):
        visit.button(f"Remove {name}").click()


def test_the_list_says_that_an_exam_was_not_assessed(visit, server):
    visit.open("datasets")
    exam = server.upload("surgery", encode_png(0 * OPERATION.picture(0)), wait=60).json()
    visit.open()

    entry = visit.page.get_by_role("row").filter(has_text=exam["id"][-6:])
    expect(entry).to_contain_text("Not assessed")


def start_live_operation(visit, api, tmp_path):
    video = write_video(tmp_path / "op.mp4", "libx264", 2, [OPERATION.picture(1)] * 240)
    visit.url = api.url
    visit.page.set_viewport_size({"width": 1366, "height": 650})
    visit.open("live")
    expect(visit.button("Start")).to_be_in_viewport(ratio=1)
    visit.radio("File").check()
    visit.page.get_by_label("Video file").set_input_files(video)
    visit.page.get_by_label("Model").select_option("surgery-phantom")
    visit.button("Start").click()
    expect(visit.region("Now")).to_contain_text("Preparation")


@pytest.mark.parametrize("how", ["stop", "reload"])
def test_a_stream_that_is_left_in_an_outage_is_an_exam_once_the_server_is_back(
    visit, tmp_path, how
):
    page = visit.page
    with serving(tmp_path / "data", api_keys=[KEY]) as first:
        start_live_operation(visit, first, tmp_path)
    expect(page.get_by_text("Reconnecting…")).to_be_visible()
    page.locator("video").evaluate(
        "video => { video.currentTime = 60; return new Promise(done => "
        "video.requestVideoFrameCallback(() => video.requestVideoFrameCallback(done))) }"
    )
    if how == "stop":
        visit.button("Stop").click()
        expect(page.get_by_text("The exam is saved as soon as it is back")).to_be_visible()
    else:
        page.once("dialog", lambda dialog: dialog.accept())
        page.goto("about:blank")

    with serving(tmp_path / "data", api_keys=[KEY], port=first.base_url.port) as second:
        page.goto(f"{visit.url}/#/exams")
        page.get_by_role("link", name=re.compile("^Surgery ")).click()
        stall = visit.shown_exam(second)["result"]["not_assessed"][-1]
        assert (stall["reason"], stall["end_s"] >= 60) == ("no_frames", True)


def test_a_live_stream_whose_key_is_refused_says_so(visit, tmp_path):
    with serving(tmp_path / "data", api_keys=[KEY]) as first:
        start_live_operation(visit, first, tmp_path)
    with serving(tmp_path / "data", api_keys=["another key"], port=first.base_url.port):
        expect(visit.page.get_by_text("The server refused that key.")).to_be_visible()
        visit.button("Cancel").click()
        expect(visit.page.get_by_role("alert")).to_have_text("The server needs an API key.")
        expect(visit.button("Start")).to_be_visible()


def test_a_stream_that_cannot_open_on_a_server_that_answers_gives_up_and_says_why(visit):
    visit.open("live")
    visit.page.get_by_label("Model").select_option("surgery-phantom")
    # A proxy that drops the upgrade fails the handshake in the same way.
    visit.page.evaluate(
        """() => {
          const Socket = WebSocket;
          window.WebSocket = function (address, protocols) {
            return new Socket(address.href.replace("/v1/streams", "/v1/none"), protocols);
          };
        }"""
    )
    visit.button("Start").click()

    expect(visit.page.get_by_role("alert")).to_contain_text("A proxy in front of it")
    visit.page.reload()
