"""The Python environment behind path.sh. It runs before anything is installed, so it uses only the standard library.

environment.py install EXTRA    bring .venv up to date, with an extra or with none ("base")
environment.py check EXTRA      fail, with the pip command to run, if this interpreter lacks the extra
"""

import compileall
import fcntl
import re
import shutil
import subprocess
import sys
import venv
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"
STATE_DIRECTORY = VENV / ".speechread"
OWNER_FILE = STATE_DIRECTORY / "made-for"  # absent if the user made .venv
ENVIRONMENT_ID = b"%s\nPython %d.%d" % (bytes(ROOT), *sys.version_info[:2])
INCOMPLETE_MARKER = STATE_DIRECTORY / "unfinished"


def install_extra(extra: str) -> None:
    STATE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    with (STATE_DIRECTORY / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        stamp = bytes(ROOT) + b"\n" + (ROOT / "pyproject.toml").read_bytes()
        stamp_file = STATE_DIRECTORY / f"{extra}.stamp"
        if PYTHON.exists() and stamp_file.exists() and stamp_file.read_bytes() == stamp:
            return
        target = "." if extra == "base" else f".[{extra}]"
        print(f"Installing speechread{target[1:]} into {VENV}; this is done once", file=sys.stderr, flush=True)
        if _needs_rebuild():
            _create_venv()
        INCOMPLETE_MARKER.touch()
        # pip inherits the lock, so that it is held for as long as pip runs, whatever happens to this process.
        pip_command = [
            str(PYTHON),
            "-m",
            "pip",
            "install",
            "--quiet",
            "--disable-pip-version-check",
            "--editable",
            target,
        ]
        exit_code = subprocess.run(pip_command, cwd=ROOT, stdout=sys.stderr, pass_fds=[lock.fileno()]).returncode
        if exit_code >= 0:
            INCOMPLETE_MARKER.unlink()
        if exit_code:
            message = f"error: {VENV}: pip could not install speechread{target[1:]}; its message is above"
            sys.exit(message + _suggest_tested_python())
        compileall.compile_dir(ROOT / "src", quiet=2)  # else, under PYTHONDONTWRITEBYTECODE, every command does it
        stamp_file.write_bytes(stamp)


def _suggest_tested_python() -> str:
    """Return a hint if this interpreter is not the version in .python-version, or else an empty string."""
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    tested_version = (ROOT / ".python-version").read_text().strip()
    if version == tested_version:
        return ""
    return (
        f"\nOn Python {version}, some dependencies may have no wheels and need a C++ compiler. Python {tested_version} "
        f"works: put python{tested_version} on PATH, or set PYTHON to it, and try again."
    )


def _needs_rebuild() -> bool:
    """A killed install may have left a partial package, and a venv is invalid after a move or a Python upgrade."""
    if not OWNER_FILE.exists():
        return not (VENV / "pyvenv.cfg").exists()
    return INCOMPLETE_MARKER.exists() or not PYTHON.exists() or OWNER_FILE.read_bytes() != ENVIRONMENT_ID


def _create_venv() -> None:
    INCOMPLETE_MARKER.touch()
    for stamp_file in STATE_DIRECTORY.glob("*.stamp"):
        stamp_file.unlink()
    if OWNER_FILE.exists():
        for name in ("bin", "lib"):
            shutil.rmtree(VENV / name, ignore_errors=True)
    OWNER_FILE.write_bytes(ENVIRONMENT_ID)
    venv.create(VENV, symlinks=True, with_pip=True)


def check_extra(extra: str) -> None:
    missing = []
    for requirement in metadata.requires("speechread") or []:
        if re.search(rf"extra == ['\"]{re.escape(extra)}['\"]", requirement):
            try:
                metadata.version(re.split(r"[^\w.-]", requirement)[0])
            except metadata.PackageNotFoundError:
                missing.append(f"'{requirement.partition(';')[0].strip()}'")
    if missing:
        sys.exit(f"error: this needs the extra '{extra}'; run: '{sys.executable}' -m pip install {' '.join(missing)}")


if __name__ == "__main__":
    {"install": install_extra, "check": check_extra}[sys.argv[1]](sys.argv[2])
