"""`--accept-posts`."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.processes import Run, assign, at_call, qtf_command
from tests.support.serving import Client, serve

LIMITS = "qtf_stream.service.http.posts"
CLAIM = {"task": "hall", "worker": "cam", "value": 4}


def accepting(folder, *flags, **options):
    command = ["run", "--accept-posts", "--serve", 0, "--state", "state", "--out", "out", *flags]
    return Client(Run(*command, cwd=folder, **options)).until_ready()


def test_a_post_is_answered_with_what_became_of_each_item(tmp_path):
    client = accepting(tmp_path, "--id", "id", "--repeats", "all", "--where", "kind!=test")
    assert client.post([{"other": 1}] * 300)["accepted"] == 0  # and the run goes on
    good = CLAIM | {"id": 1}
    answer = client.post(
        [good, 7, good | {"id": 2, "value": "x"}, good | {"id": 3, "kind": "test"}]
    )
    assert answer["accepted"] == 1
    assert [(one["index"], one["reason"]) for one in answer["rejects"]] == [
        (1, "not a JSON object"),
        (2, "value is not a number"),
    ]
    assert client.post(good) == {"accepted": 1, "rejects": []}
    assert client.column("truths", "claims") == [1]
    assert client.post([]) == {"accepted": 0, "rejects": []}
    for body in ("{", "4", "", b"\xff"):
        assert "send a JSON object" in client.post(body, 400)["error"]


def test_concurrent_posts_share_commits_and_get_their_own_answers(tmp_path):
    client = accepting(tmp_path, "--value", "counts[]", "--repeats", "all")

    def post(k):
        items = [CLAIM | {"counts": [k] * (k % 5 + 1)}, CLAIM | {"counts": [1, f"x{k}"]}]
        answer = client.post(items)
        (reject,) = answer["rejects"]
        assert (answer["accepted"], reject["index"]) == (k % 5 + 2, 1)
        assert f'"x{k}"' in reject["record"]

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(post, range(160)))
    assert client.get("/api/status")["revision"] < 160


def test_no_answer_comes_before_the_commit(tmp_path):
    rig = at_call, "qtf_stream.state.journal.Journal.stage", 1, "after", "die"
    with pytest.raises(ConnectionError):
        accepting(tmp_path, rig=rig).post(CLAIM)


def test_size_and_backlog_are_limited(tmp_path):
    limits = {"LARGEST_POST": 1000, "LARGEST_BACKLOG": 1500, "WAIT_SECONDS": 1.5}
    values = {f"{LIMITS}.{name}": value for name, value in limits.items()}
    rig = at_call, "qtf_connectors.posts.PostSource._take", 1, "before", "hang", values
    client = accepting(tmp_path, rig=rig)
    client.post([CLAIM] * 30, 413)
    client.post(iter([b" " * 600] * 2), 413)  # in chunks, with no length given
    with ThreadPoolExecutor(2) as pool:
        answers = pool.map(lambda _: client.post([CLAIM] * 20, (429, 503))["error"], range(2))
        assert sorted(answer[:15] for answer in answers) == ["the run is held", "too many posts "]


def test_only_the_token_for_writing_allows_a_post(tmp_path):
    client = accepting(tmp_path, env={"QTF_TOKEN": "reader", "QTF_WRITE_TOKEN": "writer"})
    for token, code in (("", 401), ("wrong", 401), ("reader", 403), ("writer", 200)):
        client.post(CLAIM, code, {"Authorization": f"Bearer {token}"})
    client.get("/api/truths", 401, {"Authorization": "Bearer writer"})
    client.run.stop()
    client = accepting(tmp_path, env={"QTF_TOKEN": "reader"})
    client.post(CLAIM, 401)
    client.post(CLAIM, 403, {"Authorization": "Bearer reader"})


def test_a_page_on_another_origin_cannot_post(tmp_path):
    client = accepting(tmp_path, rig=(assign, {}))
    for origin in ("null", "https://elsewhere.example", "http://127.0.0.1:1"):
        client.post(CLAIM, 403, {"Origin": origin})
    client.post(CLAIM, 403, {"Host": "rebound.example", "Origin": "http://rebound.example"})
    client.post(CLAIM, 415, {"Content-Type": "text/plain"})
    assert client.code("/api/claims", {"Origin": "https://elsewhere.example"}, "OPTIONS") == 405
    assert client.get("/api/status")["counts"]["read"] == 0
    client.post(CLAIM, 200, {"Origin": f"http://127.0.0.1:{client.port}"})


def test_posts_are_refused_unless_they_were_asked_for(tmp_path):
    assert "--accept-posts" in serve(tmp_path).post(CLAIM, 405)["error"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "Missing argument"),
        ("--accept-posts", "add --serve"),
        ("--accept-posts --serve 0", "would allow posting"),
    ],
)
def test_flags_that_cannot_work_are_refused(flags, message, tmp_path):
    env = {"QTF_TOKEN": "same", "QTF_WRITE_TOKEN": "same"}
    run = qtf_command("run", "--out", "out", *flags.split(), cwd=tmp_path, env=env, code=2)
    assert message in run.stderr
