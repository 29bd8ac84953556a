"""A clinic's patients in the console: naming them, finding them again and erasing them."""

import io
import re
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pydicom
import pytest
from playwright.sync_api import expect

from tests.console.visit import DESKTOP, PHONE
from tests.service.harness import ENDLESS, OPERATION, frame

NAME = "O'Núñez \"<img src=x onerror='throw 1'>\"^Zoë^^Dr."
TYPED = {
    "Patient name": NAME,
    "Patient ID": "P/7&#1",
    "Birth date": "1980-04-23",
    "Accession number": "ACC-771",
    "Operator": "Operator^One",
}
FIELDS = ("patient_name", "patient_id", "birth_date", "accession", "operator")
PATIENT = dict(zip(FIELDS, TYPED.values(), strict=True))
STILL = frame(0)
QUICK = {"steps": 1, "samples": 2}
KEPT_BY_THE_BROWSER = """JSON.stringify([
  document.title, history.state, { ...localStorage }, { ...sessionStorage }, document.cookie,
  navigation.entries().map((entry) => entry.url),
  performance.getEntriesByType("resource").map((entry) => entry.name),
])"""


def exam_of(api, **patient):
    return api.upload("surgery", STILL, wait=60, options=QUICK, **patient).json()


def rerun_of(api, exam):
    return api.post(f"/v1/exams/{exam['id']}/reruns", params={"wait": 60}, json={}).json()


def is_stored(api, exam):
    return api.get(f"/v1/exams/{exam['id']}").is_success


def open_worklist(visit):
    """Load the console anew, since it remembers the last test's search."""
    visit.page.goto("about:blank")
    visit.open()
    expect(tally(visit)).to_be_visible()


def tally(visit):
    return visit.region("Worklist").get_by_role("status").filter(has_text=re.compile(r"^\d+ exam"))


def search(visit, text):
    visit.page.get_by_role("searchbox").fill(text)
    visit.page.keyboard.press("Enter")


def check_listed(visit, *exams):
    links = visit.region("Worklist").get_by_role("link")
    expect(links).to_have_text([f"Surgery {exam['id'][-6:]}" for exam in exams])


def fill_in(visit, typed):
    for label, value in typed.items():
        visit.field(label).fill(value)


def check_fields_are_empty(visit):
    for label in TYPED:
        expect(visit.field(label)).to_have_value("")


def choose_file(visit, content):
    visit.radio("Surgery").check()
    visit.field("Model").select_option("surgery-phantom")
    file = {"name": "still", "mimeType": "application/octet-stream", "buffer": content}
    visit.page.locator("input[type=file]").set_input_files(file)


def dicom_still(**attributes):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.VLEndoscopicImageStorage
    dataset.StudyInstanceUID = pydicom.uid.generate_uid()
    dataset.set_pixel_data(OPERATION.picture(0), "RGB", 8)
    dataset.update(attributes)
    dataset.save_as(file := io.BytesIO(), enforce_file_format=True)
    return file.getvalue()


def test_a_typed_patient_is_shown_corrected_and_left_nowhere_in_the_browser(visit, server):
    page, banner = visit.page, visit.region("Patient")
    open_worklist(visit)
    choose_file(visit, STILL)
    fill_in(visit, TYPED)
    assert {visit.field(label).get_attribute("autocomplete") for label in TYPED} == {"off"}
    visit.button("Analyse").click()
    assert visit.shown_exam(server).items() >= PATIENT.items()
    expect(banner).to_contain_text(f"{NAME} ID P/7&#1 Born 1980-04-23 Accession ACC-771")
    marks = "all => all.map((one) => getComputedStyle(one, '::after').content)"
    assert banner.locator(".name .caret").evaluate_all(marks) == ['", "', '", "']

    page.get_by_text("Reviewer, patient and note").click()
    visit.field("Note").fill("unsaved")
    visit.button("Correct patient…").click()
    fill_in(visit, {"Accession number": "A" * 65, "Operator": ""})
    visit.button("Save").click()
    expect(visit.field("Accession number")).to_have_js_property(
        "validationMessage", "Use at most 64 characters."
    )
    visit.field("Accession number").fill("ACC-772")
    visit.check_usable(PHONE)
    visit.button("Save").click()
    expect(banner).to_contain_text("ACC-772")
    corrected = PATIENT | {"accession": "ACC-772", "operator": None}
    exam = visit.shown_exam(server)
    assert exam.items() >= corrected.items()
    expect(visit.field("Note")).to_have_value("unsaved")
    expect(banner).to_be_in_viewport(ratio=1)
    visit.field("Note").clear()

    page.get_by_role("link", name="Exams").click()
    check_fields_are_empty(visit)
    search(visit, "ZOE onunez")
    expect(tally(visit)).to_have_text("1 exam")
    expect(visit.entry(exam)).to_contain_text(NAME)
    visit.button("P/7&#1").click()
    expect(visit.button("Erase patient…")).to_be_visible()
    kept = page.evaluate(KEPT_BY_THE_BROWSER)
    assert not re.search("P/7|P%2F7|ACC-|1980-04|Zo[eë%]|onunez", kept, re.IGNORECASE)


def test_fields_that_contradict_a_dicom_file_are_named(visit, server):
    open_worklist(visit)
    choose_file(visit, dicom_still(PatientID="D-1", PatientName="Family^Given"))
    fill_in(visit, {"Patient ID": "D-2", "Accession number": "D-ACC"})
    visit.button("Analyse").click()
    expect(visit.region("New exam").get_by_role("alert")).to_contain_text(
        "The DICOM file states another patient ID."
    )
    expect(visit.page.locator("[aria-invalid=true]")).to_have_value("D-2")

    visit.field("Patient ID").clear()
    visit.button("Analyse").click()
    expect(visit.region("Patient")).to_contain_text("Family^Given ID D-1 Accession D-ACC")
    visit.button("Correct patient…").click()
    visit.field("Patient name").fill("Another")
    visit.button("Save").click()
    expect(visit.page.get_by_role("dialog")).to_contain_text("another name. That can't be changed")


def test_a_live_exam_has_its_patient_and_the_next_one_does_not_inherit_them(visit, server):
    page, patient = visit.page, PATIENT | {"patient_id": "LIVE-1", "patient_name": "Live^One"}
    visit.open("live")
    visit.field("Model").select_option("surgery-phantom")

    def stream():
        visit.button("Start").click()
        expect(visit.region("Now")).to_contain_text("Delay")
        banners = visit.region("Patient").all_text_contents()
        visit.button("Stop").click()
        address = page.get_by_role("link", name="Open it as an exam").get_attribute("href")
        exam = server.reaches(address.rpartition("/")[2], "done")
        return "".join(banners), {name: exam[name] for name in FIELDS}

    fill_in(visit, dict(zip(TYPED, patient.values(), strict=True)))
    banner, stored = stream()
    assert ("Live^One ID LIVE-1" in banner, stored) == (True, patient)
    check_fields_are_empty(visit)
    assert stream() == ("", dict.fromkeys(FIELDS))


def test_a_search_is_paged_narrowed_and_kept_on_going_back(visit, server):
    page = visit.page
    exams = [exam_of(server, patient_id=f"C-{n % 51}", patient_name="Clinic") for n in range(52)]
    rerun = rerun_of(server, exams[0])
    exam_of(server, patient_name="Elsewhere")
    server.post(f"/v1/exams/{rerun['id']}/reviews", json={"verdict": "rejected"})
    open_worklist(visit)
    page.get_by_role("searchbox").press_sequentially("clinic")
    expect(tally(visit)).to_have_text("52 exams, page 1 of 2")
    visit.button("Older").click()
    check_listed(visit, exams[1], exams[0], rerun)
    expect(visit.entry(rerun)).to_contain_text(re.compile("Rerun.*Rejected"))
    for screen in (PHONE, DESKTOP):
        visit.check_usable(screen)

    visit.entry(exams[1]).get_by_text("Clinic").click()
    expect(visit.region("Patient")).to_contain_text("ID C-1")
    page.go_back()
    expect(visit.entry(exams[1]).get_by_role("link")).to_be_focused()
    expect(page.get_by_role("searchbox")).to_have_value("clinic")
    visit.entry(rerun).get_by_role("link").click()
    visit.button("This patient's exams").click()
    check_listed(visit, exams[51], exams[0], rerun)
    visit.button("Back to all patients").click()
    expect(tally(visit)).to_have_text("52 exams, page 2 of 2")

    visit.field("Verdict").select_option("Rejected")
    check_listed(visit, exams[0], rerun)
    for label, value in (("Task", "Colposcopy"), ("Status", "Failed"), ("Date", "Yesterday")):
        visit.field(label).select_option(value)
        expect(tally(visit)).to_have_text("0 exams")
        visit.field(label).select_option("Any")
        expect(tally(visit)).to_have_text("1 exam")
    visit.button("Clear filters").click()
    expect(tally(visit)).to_contain_text("page 1 of 2")


@pytest.mark.parametrize("zone", ["Etc/GMT-14", "Etc/GMT+12"])
def test_days_are_the_browsers_own(visit, server, zone):
    """At any time, the day in one of the two zones is not that in UTC."""
    exam = exam_of(server, accession=zone)
    came = datetime.fromisoformat(exam["created_at"]).astimezone(ZoneInfo(zone))
    with visit.devtools() as devtools:
        open_worklist(visit)
        devtools.send("Emulation.setTimezoneOverride", {"timezoneId": zone})
        visit.field("Date").select_option("Choose days…")
        search(visit, zone)
        for days_on, found in ((-1, "0 exams"), (0, "1 exam"), (1, "0 exams"), (0, "1 exam")):
            day = str(came.date() + timedelta(days_on))
            fill_in(visit, {"First day": day, "Last day": day})
            expect(tally(visit)).to_have_text(found)
        expect(visit.entry(exam)).to_contain_text(f"{came:%H:%M}")


def test_a_late_answer_never_replaces_a_newer_one(visit, server):
    page, held = visit.page, []
    slow, quick = exam_of(server, patient_id="SLOW"), exam_of(server, patient_id="QUICK")
    open_worklist(visit)

    def hold_the_slow_one(route):
        held.append(route) if "SLOW" in route.request.post_data else route.continue_()

    with page.route("**/v1/exams/search", hold_the_slow_one):
        with page.expect_request(lambda request: "SLOW" in (request.post_data or "")):
            search(visit, "SLOW")
        search(visit, "QUICK")
        check_listed(visit, quick)
        held[0].fulfill(json={"exams": [slow], "next": None, "count": 1, "damaged": []})
        page.evaluate("fetch('healthz').then((response) => response.text())")
        assert (visit.entry(slow).count(), visit.entry(quick).count()) == (0, 1)


def test_the_list_follows_running_exams_and_keeps_the_focus(visit, server, videos):
    running = server.upload("surgery", videos["surgery"], options=ENDLESS, patient_id="RUN").json()
    open_worklist(visit)
    visit.entry(running).get_by_role("link").click()
    expect(visit.region("Analysis")).to_be_visible()
    expect(visit.region("Patient")).to_contain_text("ID RUN")
    visit.button("This patient's exams").click()
    check_listed(visit, running)
    later = server.upload("surgery", STILL, options=QUICK, patient_id="RUN").json()
    visit.entry(later).get_by_role("link").focus()
    server.delete(f"/v1/exams/{running['id']}")

    check_listed(visit, later)
    expect(visit.entry(later)).to_contain_text("Done")
    expect(visit.entry(later).get_by_role("link")).to_be_focused()


def test_erasing_says_how_many_and_takes_just_those(visit, server):
    page, dialog = visit.page, visit.page.get_by_role("dialog")
    first, second, third = (exam_of(server, patient_id="GONE") for _ in range(3))
    other, reruns = exam_of(server, patient_id="STAYS"), [rerun_of(server, first)]
    reruns += [rerun_of(server, reruns[0]), rerun_of(server, first)]
    exams = [first, *reruns, second, third, other]

    def check_left(*left):
        expect(visit.region("Worklist")).to_be_visible()
        expect(dialog).to_have_count(0)
        assert [exam for exam in exams if is_stored(server, exam)] == list(left)

    visit.open(f"exams/{reruns[2]['id']}")
    visit.button("Erase…").click()
    offered = ["Only this exam", "All 4 exams of this recording", "All of patient GONE: 6 exams"]
    expect(dialog.locator("label")).to_have_text(offered)
    page.keyboard.press("Enter")
    visit.check_usable(PHONE)
    assert is_stored(server, reruns[2])
    visit.button("Erase").click()
    check_left(first, *reruns[:2], second, third, other)

    visit.open(f"exams/{first['id']}")
    visit.button("Erase…").click()
    expect(visit.radio("This exam and its 2 reruns")).to_be_checked()
    visit.button("Erase 3 exams").click()
    check_left(second, third, other)

    open_worklist(visit)
    search(visit, "GONE")
    check_listed(visit, third, second)
    visit.button("GONE").first.click()
    visit.button("Erase patient…").click()
    visit.button("Keep them").click()
    check_left(second, third, other)
    visit.button("Erase patient…").click()
    visit.button("Erase 2 exams").click()
    check_left(other)
    expect(page.get_by_role("searchbox")).to_have_value("")


@pytest.mark.parametrize("name", ["exam.json", "outcome.json", "result.json", "reviews/*"])
def test_a_damaged_exam_says_so_and_can_be_erased(visit, server, name):
    exam = exam_of(server)
    server.post(f"/v1/exams/{exam['id']}/reviews", json={"verdict": "accepted"})
    (path,) = server.data.glob(f"exams/*/{exam['id']}/**/{name}")
    path.write_text("{")
    visit.open(f"exams/{exam['id']}")
    expect(visit.page.get_by_text("This exam is damaged")).to_be_visible()
    if name in ("exam.json", "outcome.json"):
        open_worklist(visit)
        expect(visit.entry(exam)).to_contain_text("Damaged")
    if name == "outcome.json":
        visit.entry(exam).get_by_role("link").click()

    visit.button("Erase…").click()
    visit.button("Erase").click()
    expect(visit.page.get_by_role("dialog")).to_have_count(0)
    expect(tally(visit)).to_be_visible()
    expect(visit.entry(exam)).to_have_count(0)
    assert not path.exists()
