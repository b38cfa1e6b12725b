"""Tokens: where they come from, how they are checked, and where they are kept."""

import os
import subprocess
import sys
import tomllib

import pytest

from support import write
from support.laptop import finish

pytestmark = pytest.mark.slow

needs_terminal = pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")


@pytest.fixture
def newcomer(customer):
    customer.set(token=None)
    return customer


def saved(customer):
    return tomllib.loads(customer.config.read_text())["digitalocean"]


def converse(customer, arguments, *replies, expect=0):
    """Answer each prompt at a terminal. Returns all that it showed."""
    import pty

    ours, theirs = pty.openpty()
    process = customer.start(*arguments, stdin=theirs, stdout=theirs, stderr=theirs, start_new_session=True)
    os.close(theirs)
    shown, since = b"", 0
    for prompt, reply in (*replies, (None, None)):
        while prompt is None or prompt.encode() not in shown[since:]:
            try:
                data = os.read(ours, 4096)
            except OSError:
                data = b""
            shown += data
            if not data:
                assert prompt is None, shown
                break
        since = len(shown)
        if reply is not None:
            os.write(ours, reply.encode() + b"\n")
    os.close(ours)
    assert process.wait() == expect, shown
    return shown.decode()


def test_the_token_is_checked_and_saved_privately_with_the_rest_kept(newcomer, cloud):
    before = '# my lab\n[hosts.lab]\nssh = "me@lab"  # the big one\n\n[chisel]\ntoken = "other"\n'
    newcomer.config.write_text(before)
    refused = newcomer.chisel("configure", "-t", "dop_v1_mistyped", expect=2)
    assert "refused the token" in refused.stderr and "dop_v1_mistyped" not in refused.text
    assert newcomer.config.read_text() == before

    result = newcomer.chisel("configure", "--token", f" {cloud.tokens['main']}\r\n")
    assert newcomer.config.read_text().startswith(before)
    assert saved(newcomer) == {"token": cloud.tokens["main"], "api_url": cloud.url}
    assert sys.platform == "win32" or newcomer.config.stat().st_mode & 0o777 == 0o600
    assert all(
        words in result.text for words in ("for Kernels", "recommended", "--cleanup-token", "--no-self-destruct")
    )
    assert cloud.tokens["main"] not in result.text


def test_a_token_can_be_piped_in(newcomer, cloud):
    process = newcomer.start("configure", "--json", stdin=subprocess.PIPE)
    process.stdin.write(cloud.tokens["main"] + "\n")
    assert finish(process).json["watchdog_token"] == "main_token"
    assert saved(newcomer)["token"] == cloud.tokens["main"]


@pytest.mark.parametrize("token", ["", "two words", "caf\u00e9", "a\nb"])
def test_what_is_no_token_is_not_sent(newcomer, cloud, token):
    assert "odd characters" in newcomer.chisel("configure", "-t", token, expect=2).stderr
    assert cloud.requests() == []


def test_the_choice_of_the_watchdog_s_token(customer, cloud):
    for wrong, said in (("main", "is the main token"), ("stranger", "team Strangers")):
        assert said in customer.chisel("configure", "--cleanup-token", cloud.tokens[wrong], expect=2).stderr
    assert "cleanup_token" not in saved(customer)
    assert "can do more" in customer.chisel("configure", "--cleanup-token", cloud.tokens["second"]).stderr
    for arguments, chosen in (
        (["--no-self-destruct"], "off"),
        (["--cleanup-token", cloud.tokens["cleanup"]], "cleanup_token"),
        (["--cleanup-token", ""], "main_token"),
    ):
        assert customer.json("configure", *arguments)["watchdog_token"] == chosen
    assert saved(customer)["token"] == cloud.tokens["main"]


def test_slips_with_tokens_lose_and_show_nothing(customer, cloud):
    customer.use_cleanup_token()
    before = customer.config.read_text()
    assert cloud.tokens["main"] not in customer.chisel("configure", "--json", cloud.tokens["main"], expect=2).text
    assert "ssh_key:read" in customer.chisel("configure", "-t", cloud.tokens["cleanup2"], expect=2).stderr
    customer.chisel("configure", "--cleanup-token", "-", expect=2)  # with nothing on standard input
    assert customer.config.read_text() == before


def test_a_slip_elsewhere_in_the_config_does_not_keep_a_bill_running(customer, cloud):
    customer.config.write_text(customer.config.read_text() + "[hosts.lab]\nprot = 22\n")
    cloud.plant_chisel("overdue", -9999)
    customer.chisel("cleanup")
    assert cloud.live() == []


def test_the_order_of_the_sources(customer, cloud):
    def used():
        customer.chisel("gpus")
        return cloud.exchanges[-1][1]

    customer.env.update(DIGITALOCEAN_TOKEN=cloud.tokens["stranger"], DIGITALOCEAN_ACCESS_TOKEN=cloud.tokens["cleanup"])
    customer.env["CHISEL_DO_TOKEN"] = cloud.tokens["second"]
    assert used() == "second"
    assert "CHISEL_DO_TOKEN is set" in customer.chisel("configure", "-t", cloud.tokens["main"]).stderr
    customer.env["CHISEL_DO_TOKEN"] = ""
    assert used() == "main"
    customer.set(token=None)
    assert used() == "cleanup"
    del customer.env["DIGITALOCEAN_ACCESS_TOKEN"]
    assert used() == "stranger"
    del customer.env["DIGITALOCEAN_TOKEN"]
    assert "chisel configure" in customer.json("gpus", expect=2)["error"]["hint"]


def install_doctl(cloud):
    folder = {"darwin": "Library/Application Support", "win32": ""}.get(sys.platform, ".config")
    text = (
        f"access-token: {cloud.tokens['stranger']}\ncontext: work\nauth-contexts:\n  work: {cloud.tokens['second']}\n"
    )
    write(os.path.join(os.environ["HOME"], folder), {"doctl/config.yaml": text})


def test_doctl_s_token_is_offered_and_never_just_taken(newcomer, cloud):
    install_doctl(cloud)
    newcomer.chisel("gpus", expect=2)
    assert "--doctl" in newcomer.chisel("configure", expect=2).stderr
    newcomer.chisel("configure", "--doctl")
    assert saved(newcomer)["token"] == cloud.tokens["second"]


@needs_terminal
def test_the_prompts(newcomer, cloud):
    install_doctl(cloud)
    replies = [
        ("context work", "n"),
        ("Token:", cloud.tokens["main"]),
        ("Which way", ""),
        ("way 2]:", cloud.tokens["cleanup"]),
    ]
    assert "dop_v1_" not in converse(newcomer, ["configure"], *replies)
    assert (saved(newcomer)["token"], saved(newcomer)["cleanup_token"]) == (
        cloud.tokens["main"],
        cloud.tokens["cleanup"],
    )


@needs_terminal
def test_a_terminal_is_asked_before_money_is_spent_or_another_s_droplet_goes(customer, cloud):
    assert "$4.41 an hour" in converse(customer, ["run", "true"], ("Create it?", "n"), expect=130)
    assert cloud.requests("POST") == []
    other = cloud.plant_chisel("theirs", 3600)
    converse(customer, ["down", "--all"], ("Destroy theirs?", ""), expect=2)
    assert cloud.live() == [other]
    converse(customer, ["down", "--all"], ("Destroy theirs?", "y"))
    assert cloud.live() == []


@pytest.mark.parametrize(
    ("url", "code"),
    [
        ("{}/v2/", 0),
        ("{}/", 0),
        ("api.example.org", 2),
        ("ftp://127.0.0.1", 2),
        ("http://127.0.0.1:x", 2),
        ("http://127.0.0.1:9", 3),
    ],
)
def test_the_endpoint(customer, cloud, url, code):
    customer.env["DIGITALOCEAN_API_URL"] = url.format(cloud.url)
    assert customer.json("gpus", expect=code)["status"] == {0: "ok", 2: "error", 3: "target_failed"}[code]


def test_a_token_follows_no_redirect_and_is_cut_from_messages(customer, cloud):
    cloud.fail("sizes", 301)
    assert "elsewhere.invalid" in customer.chisel("gpus", expect=2).stderr
    cloud.fail("sizes", 400, message=f"bad {cloud.tokens['main']} \x1b[2J")
    assert "bad [token] ?[2J" in customer.chisel("gpus", expect=3).stderr


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ({"idle_minute": 5}, "idle_minutes?"),
        ({"idle_minutes": 0}, "above 0"),
        ({"lifetime_hours": float("inf")}, "under a year"),
        ({"token": 5}, "wrong type"),
    ],
)
def test_a_faulty_setting_is_named(customer, setting, said):
    customer.set(**setting)
    assert said in customer.chisel("up", expect=2).stderr
