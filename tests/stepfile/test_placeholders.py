import os
import random
import re
import shutil
import subprocess

import pytest

from sluiceway.forms.placeholders import fill, script

HOSTILE = "a  b'c\"d`touch x`$(touch x);touch x #\\ * ${HOME} {{v}}\nEOF\n) é\\"
SHELLS = [["/bin/sh"], *([[shutil.which("bash"), "--posix"]] if shutil.which("bash") else [])]


def sh(shell, command, cwd, env=None):
    env = {"PATH": os.environ["PATH"], **(env or {})}
    done = subprocess.run([*shell, "-c", command], cwd=cwd, env=env, capture_output=True, input=b"", timeout=60)
    return done.returncode, done.stdout.decode(), done.stderr


def test_text_goes_in_as_it_is_and_other_values_as_json():
    values = {"a": "{{b}} \\1", "b": {"n": [1, None]}}
    assert (
        fill("{{a}} {{ b }} {{c}} {{.Id}} {{{b}}}", values) == '{{b}} \\1 {"n":[1,null]} {{c}} {{.Id}} {{"n":[1,null]}}'
    )


@pytest.mark.parametrize("shell", SHELLS, ids=lambda shell: shell[0])
@pytest.mark.parametrize(
    ("command", "printed"),
    [
        ("printf %s {{v}}", "@"),
        ("printf %s '<{{v}}>' \"<{{ v }}>\" a{{v}}b", "<@><@>a@b"),
        ("printf %s '${{v}} {{.Id}} {{other}}'", "$@ {{.Id}} {{other}}"),
        ('printf %s "$(printf %s "{{v}}" \'{{v}}\' {{v}})"', "@@@"),
        ("# it's a comment {{v}}\nprintf %s a#{{v}}", "a#@"),
        ('cat <<EOF\nit\'s "{{v}}" $(printf %s {{v}})\nEOF\nprintf %s {{v}}', 'it\'s "@" @\n@'),
        ("cat <<-'A' - <<B\n\tit's\n\tA\n{{v}}\nB\nprintf %s {{v}}", "@\n@"),
        ('x={{v}}; printf %s "${y:-"}"}$((1 << 2))`echo k`$x"', "}4k@"),
        ("case a in a) printf %s {{v}};; esac", "@"),
        ("sh -c 'printf %s \"$1\"' sh {{v}}", "@"),
        ("echo eval >/dev/null {{v}}; printf %s \\\n  {{v}}", "@"),
    ],
)
def test_a_value_arrives_as_the_same_bytes_however_it_is_quoted(shell, command, printed, tmp_path):
    safe = script(command, {"v"})
    assert sh(shell, safe.command, tmp_path, safe.values({"v": HOSTILE}))[:2] == (0, printed.replace("@", HOSTILE))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "command",
    [
        "cat <<'EOF'\n@\nEOF",
        "cat <<\\EOF\n@\nEOF",
        "cat <<@\nx",
        "echo `echo @`",
        "echo $((@ + 1))",
        "echo $(( $(echo @) ))",
        "echo ${x:-@}",
        "echo $'@'",
        "echo \\@",
        'echo "$@"',
        "echo $(case a in a) echo @;; esac)",
        "eval echo @",
        "if true; then X=1 eval 'echo @'; fi",
        "trap 'rm @' EXIT",
        "sh -c 'echo @'",
        'find . -exec /bin/bash -eu -o pipefail -c "echo @" \\;',
        "python3 -c \"print('@')\"",
        "node -e 'console.log(\"@\")'",
        "python3 - <<EOF\nprint('@')\nEOF",
        "bash <<EOF\necho @\nEOF",
        "echo " + "$(" * 5000 + "@",
    ],
    ids=lambda command: command[:30],
)
def test_a_place_where_the_value_would_change_or_run_is_refused(command):
    with pytest.raises(ValueError, match=re.escape("input: {value: {step: a}}")):
        script(command.replace("@", "{{steps.a.output}}"), {"steps.a.output"})


def word(rng, depth):
    def some(*choices):
        return "".join(rng.choice(choices)() for _ in range(rng.randint(0, 3)))

    def text(*options):
        return lambda: rng.choice(options)

    def inner():
        return f"$({command(rng, depth - 1)}\necho .)" if depth else "k"

    odd = text("{{v}}", "{{v}}", "{{v}}", "a", "$u-", "${u:-b}", "$((1<<2))", "`echo c`", "\\\\", "\\$", "\\\n")
    return "w" + some(
        odd,
        text("\\'", '\\"', "#", "\\ ", "${u:-'}'}", '${u:-"}"}', "\\(", "{{v}}"),
        lambda: "'" + some(text("{{v}}", '"', "\\", "$(", "`", " #", "\n", "<<E", ")", "$")) + "'",
        lambda: '"' + some(odd, inner, text("'", '\\"', " #", "\n", "<<E", ")", "(")) + '"',
    )


def command(rng, depth):
    say = "printf '[%s]' " + " ".join(word(rng, depth) for _ in range(rng.randint(1, 2)))
    body = "".join(rng.choices(["{{v}}", "'", '"', "\n", "#", " E", "\\\\", "$(echo ')')"], k=4))
    return rng.choice(
        [
            say,
            f"{say} # it's \"{{{{v}}}}\n{say}",
            f"( {say} ) && {{ {say}; }} 2>&1 | cat",
            f"cat <<E; printf %s {{{{v}}}}\n{body}\nE\n{say}",
            f"cat <<-'E'\n\tit's $( \" `\n\tE\n{say}",
            f"case a in (b) ;; a) {say};; esac",
        ]
    )


@pytest.mark.parametrize("shell", SHELLS, ids=lambda shell: shell[0])
def test_random_commands_treat_a_hostile_value_as_they_treat_a_plain_word(shell, tmp_path):
    rng, compared = random.Random(11), 0
    for _ in range(int(os.environ.get("FLOW_TEST_FUZZ", 150))):
        written = command(rng, 2)
        try:
            safe = script(written, {"v"})
        except ValueError:
            continue
        code, printed, _ = sh(shell, written.replace("{{v}}", "%PLAIN%"), tmp_path)
        if code == 0:
            compared += 1
            got = sh(shell, safe.command, tmp_path, safe.values({"v": HOSTILE}))
            assert got[:2] == (0, printed.replace("%PLAIN%", HOSTILE)), written
    assert compared > 75
    assert not list(tmp_path.iterdir())
