"""Words problems and warnings for clinicians, by code, where the message is for programmers."""

from scopewise_schemas.results import Notice

PLAIN_WORDS = {
    # Warnings
    "assumed_stage": "The stage of the pictures without iodine was guessed. "
    "Check it, and run the exam again if it is wrong.",
    "centre_unused": "This model reads all hours from the whole picture. "
    "Moving the centre moved only the dial.",
    "no_withdrawal": "No frame was assessed after the caecum, so there is no withdrawal time.",
    "side_overridden": "A file states the other breast than the one that was chosen for it. "
    "The choice was followed.",
    # Problems
    "bad_options": "A setting is out of range, or doesn't fit this examination. Check each one.",
    "bad_patient": "The patient's details can't be used. Check each one.",
    "bad_request": "Something that was entered can't be used. Check the entries.",
    "forbidden": "The server doesn't answer at this address. Ask whoever runs it.",
    "needs_stills": "A stage can be chosen for a still picture, but not for a whole video.",
    "needs_video": "A time or a frame rate can be given for a video, but not for still pictures.",
    "no_role": "Your account has no role here. Ask whoever runs the server for one.",
    "no_such_model": "The server has no such model for this examination. Choose another.",
    "no_such_route": "The server doesn't know this request. Reload the page.",
    "no_such_stream": "The server no longer has this live exam, or it belongs to another key.",
    "no_video_report": "Only an uploaded video can be annotated.",
    "no_workspace": "Your account belongs to no workspace here. Ask whoever runs the server.",
    "patient_mismatch": "The file names another patient or order than the one that was entered. "
    "Check that it is the right file.",
    "provider_unavailable": "The sign-in service can't be reached. Try again shortly.",
    "recording_erased": "The recording is no longer stored. Upload it again.",
    "role_needed": "Your role doesn't allow this. Ask whoever runs the server.",
    "side_needed": "Choose the breast, left or right, that each picture shows.",
    "sign_in_needed": "You are not signed in, or your sign-in has expired.",
    "stage_count": "Choose a stage for every picture, or for none.",
    "stream_ended": "This live exam has ended. It is in the list of exams.",
    "unauthorized": "The key is missing or wrong.",
}


def plainly(notice: Notice) -> Notice:
    return Notice(code=notice.code, message=PLAIN_WORDS.get(notice.code, notice.message))
