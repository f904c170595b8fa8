"""Runs a page's examples in order, in the working directory: `python doc_examples.py PAGE`.

`sh` blocks run in a shell and `python` blocks in one namespace. A block whose first line is `# name.ext` is saved as
that file. A block that follows `<!-- not run: why -->` is passed over.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

BLOCK = re.compile(r"(<!-- not run: .*? -->\n+)?^```(\w+)\n((?s:.*?))^```$", re.MULTILINE)


def run(page):
    namespace = {"__name__": "__main__"}
    sys.path.insert(0, "")
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for passed_over, language, code in BLOCK.findall(Path(page).read_text("utf-8")):
        if passed_over:
            continue
        if named := re.match(r"# (\w+\.\w+)\n", code):
            Path(named.group(1)).write_text(code, "utf-8")
        elif language == "sh":
            subprocess.run(["bash", "-euo", "pipefail", "-c", code], check=True)
        elif language == "python":
            exec(compile(code, page, "exec"), namespace)


if __name__ == "__main__":
    run(sys.argv[1])
