"""Commands as people write them for a shell."""

import pytest

from support.waiting import until

CRASH = "python3 -c 'raise SystemExit(3)'"
KEEP = 'touch "$SPOTWAKE_OUTPUT_DIR/model"\n'


@pytest.mark.parametrize(
    "command",
    [
        f"{CRASH} 2>&1 | tee log",
        f"{CRASH} | tee log && echo done\n\n# the end",
        f"{CRASH} \\\n  --lr 1 |\n  tee log",
        f"{CRASH} | tee log || exit 1",
        f"if true; then {CRASH} | tee log; fi\necho done\nexit $?",
        "python3 - <<EOF | tee log\nraise SystemExit(3)\nEOF",
        f"set -x\n{CRASH} | cat\nsleep 0\n{CRASH} | cat",
        f"for seed in 1; do\n  {CRASH} | cat\ndone",
        f"train() {{\n  {CRASH} | tee log\n}}\ntrain\necho done",
        f"set -u; main() {{ {CRASH} | tee log; echo done; }}; main",
        f"(cd /tmp && {CRASH} | cat)",
        f"(\n  cd /tmp\n  {CRASH} | cat\n) &\nwait",
    ],
)
def test_a_crash_inside_the_last_pipeline_fails_the_run(world, command):
    run = world.start(command, retries=0).ended()
    assert run.reason.startswith("the command failed inside a pipeline: exit code 3")
    assert "_sw_" not in run.reason


@pytest.mark.parametrize(
    "command",
    [
        "yes | head -1",
        "python3 -c 'while True: print(1)' | head -1",
        "python3 -c 'while True: print(1)' 2>&1 | head -1",
        "echo a | grep b | wc -l",
        "set -euo pipefail\nwords=(a b); [[ ${#words[@]} == 2 ]]",
        f"{CRASH} || true\nif [ -e nothing ]; then exit 1; fi\n[ -e nothing ] && exit 1\necho done",
        "mkdir -p a/b && cd $_ && [ $(basename $PWD) = b ] && [ $# = 0 ]",
        "cat <<EOF\nexit 1\nEOF",
        f"has_gpu() {{\n  {CRASH}\n}}\nif has_gpu; then exit 1; fi\nhas_gpu || true",
        "last=$(ls out/*.pt 2> /dev/null | tail -1)\n(yes | head -1)",
        "printf 'false | cat\\nX=1' > env; . ./env; [ $X = 1 ]",
        "(exit 7) || [ $? = 7 ] && f() { return 5; }; f || [ $? = 5 ] || exit 1",
    ],
)
def test_what_is_no_failure_gives_neither_one_nor_a_warning(world, command):
    run = world.start(KEEP + command, retries=0).ended()
    assert (run.state, run.warnings) == ("succeeded", [])


@pytest.mark.parametrize(
    "line", [CRASH, f"{CRASH} | tee log", f"{CRASH} && echo trained", f"({CRASH} | tee log)"]
)
def test_an_earlier_line_that_fails_is_named_at_once_and_the_rest_runs(world, line):
    attempt = world.start(f"{KEEP}{line}\nuntil [ -e go ]; do sleep 0.05; done\necho finished")
    until(lambda: world.run.warnings, 60)
    (attempt.root / "work/go").touch()
    run = attempt.ended()
    said = f"Line 2 of the command failed with exit code 3, and the rest went on: {line}"
    assert (run.state, run.warnings) == ("succeeded", [said])


def test_a_pipeline_that_fails_ahead_of_the_training_is_only_a_warning(world):
    run = world.start(f"ls out/*.pt | tail -1; {KEEP}").ended()
    assert (run.state, "Line 1 of the command failed" in run.warnings[0]) == ("succeeded", True)


def test_a_flood_of_warnings_loses_none_and_hides_neither_the_first_nor_the_last(world):
    run = world.start("\n".join([f"{KEEP}false", *["sleep 0; false"] * 29, "sleep 0"])).ended()
    said = str(run.warnings)
    assert all(each in said for each in ("Line 2 ", "Line 31 ", "`spotwake logs` has the rest"))
    assert world.log.count("of the command failed") == 30


def test_a_failure_just_ahead_of_a_subshell_is_named(world):
    run = world.start(f"{KEEP}{CRASH}\n(cd /tmp; sleep 0)").ended()
    assert (run.state, "Line 2 of the command failed" in run.warnings[0]) == ("succeeded", True)


@pytest.mark.parametrize(
    "command",
    ["python3 -c 1/0 &\nwait", "echo 'python3 -c 1/0 | tee log' > train.sh; bash train.sh"],
)
def test_a_crash_that_a_background_job_or_a_script_hides_is_named(world, command):
    run = world.start(KEEP + command).ended()
    assert run.warnings[0].endswith("ends in: ZeroDivisionError: division by zero")


def test_a_retry_waits_longer_after_each_failure(world):
    world.set_timers(first_back_off_seconds=0.5)
    world.start("exit 1").ended()
    world.again().ended()
    attempts = world.again().ended().attempts
    for earlier, later, seconds in zip(attempts, attempts[1:], (0.5, 1), strict=False):
        assert (later.activities["training"] - earlier.ended).total_seconds() >= seconds
