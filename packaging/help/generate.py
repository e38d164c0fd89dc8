"""generate.py BIN SHARE: writes manual pages and completion for the programs in BIN under SHARE."""

import os
import sys
import time
from pathlib import Path

import completion
import helps
import manual


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def main(programs: Path, share: Path) -> None:
    pages = helps.read_all(programs)
    version = helps.ask(programs, "sheen", "--version").split()[-1]
    now = float(os.environ.get("SOURCE_DATE_EPOCH") or time.time())
    for page in pages:
        name = manual.file_name(page)
        write(share / f"man/man{name[-1]}/{name}",
              manual.render(page, pages, version, time.strftime("%F", time.gmtime(now))))
    # bash-completion loads the file that has the name of the command.
    for program in helps.PROGRAMS:
        path = share / "bash-completion/completions" / program
        if program == "sheen":
            write(path, completion.render(pages))
        else:
            path.unlink(missing_ok=True)
            path.symlink_to("sheen")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]))
