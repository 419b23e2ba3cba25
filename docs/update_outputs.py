"""Run the code blocks of the manual, and rewrite its output blocks and images in place.

Usage: ``python docs/update_outputs.py [PAGE ...]``. The default is every page that has code.

- A page's ``python`` blocks, and its ``sh`` blocks that start with ``sm-ei``, run in order in one
  process and one temporary directory. A ``py`` block does not run.
- A block's standard output and warnings go in the ``text`` block directly after it.
- The image ``_static/PAGE/NAME.png`` is made from the file ``NAME.png`` that the page's code writes,
  or from the first page of ``NAME.docx``. The latter needs ``soffice`` and ``pdftoppm``.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image, ImageOps

ROOT = Path(__file__).resolve().parents[1]
CODE_BLOCK = re.compile(
    r"(?P<source>^```(?P<language>python|sh(?=\nsm-ei ))\n(?P<code>.*?)^```\n)"
    r"(?:\n```text\n(?P<output>.*?)^```\n)?",
    re.DOTALL | re.MULTILINE,
)
_IMAGE_LINK = re.compile(r"\]\(([\w./]*_static/\w+/\w+\.png)\)")
_SEPARATOR = "<end of block>"
_PREAMBLE = """
import textwrap, warnings, matplotlib
matplotlib.rcParams["savefig.dpi"] = 100
warnings.showwarning = lambda message, category, *_, **__: print(
    textwrap.fill(f"{category.__name__}: {message}", 84)
)
"""
_PALETTE_SIZE = 128


def find_pages() -> list[Path]:
    """Return the pages that have a code block to run."""
    pages = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
    return [page for page in pages if CODE_BLOCK.search(page.read_text("utf-8"))]


def run_page(page: Path, working_directory: Path) -> list[str]:
    """Run the code blocks of ``page``, and return the output of each."""
    statements = [_PREAMBLE]
    for block in CODE_BLOCK.finditer(page.read_text("utf-8")):
        code = block["code"] if block["language"] == "python" else _translate_shell(block["code"])
        statements += [code, f"print({_SEPARATOR!r})"]
    process = subprocess.run(
        # With -c, spawned worker processes have no main module to import and run again.
        [sys.executable, "-X", "utf8", "-c", "\n".join(statements)],
        cwd=working_directory,
        env=os.environ | {"MPLBACKEND": "Agg", "COLUMNS": "100"},
        capture_output=True,
        encoding="utf-8",
        check=False,
    )
    if process.returncode:
        raise RuntimeError(f"The code of {page} failed:\n{process.stderr}")
    outputs = process.stdout.split(f"{_SEPARATOR}\n")[:-1]
    return [re.sub(r" +$", "", output, flags=re.MULTILINE).strip("\n") for output in outputs]


def find_image_sources(page: Path, working_directory: Path) -> dict[Path, Path]:
    """Map each generated image of ``page`` to its source file in ``working_directory``."""
    sources = {}
    for link in _IMAGE_LINK.findall(page.read_text("utf-8")):
        image_path = (page.parent / link).resolve()
        names = [image_path.name, f"{image_path.stem}.docx"]
        matches = [path for name in names for path in working_directory.rglob(name)]
        if len(matches) != 1:
            raise RuntimeError(f"The code of {page} must write exactly one of {names}.")
        sources[image_path] = matches[0]
    return sources


def update_page(page: Path) -> None:
    """Rewrite the output blocks and the images of ``page``."""
    with tempfile.TemporaryDirectory() as directory:
        outputs = iter(run_page(page, Path(directory)))
        for image_path, source in find_image_sources(page, Path(directory)).items():
            image = _render_first_page(source) if source.suffix == ".docx" else Image.open(source)
            image_path.parent.mkdir(exist_ok=True)
            image = image.convert("RGB").quantize(_PALETTE_SIZE, Image.Quantize.MAXCOVERAGE)
            image.save(image_path, optimize=True)

    def format_block(block: re.Match[str]) -> str:
        output = next(outputs)
        return block["source"] + (f"\n```text\n{output}\n```\n" if output else "")

    page.write_text(CODE_BLOCK.sub(format_block, page.read_text("utf-8")), "utf-8")


def _translate_shell(commands: str) -> str:
    """Return Python code that runs each ``sm-ei`` line of ``commands``."""
    calls = [shlex.split(line, comments=True)[1:] for line in commands.splitlines()]
    return f"import sm_ei.cli.main\nassert not any(map(sm_ei.cli.main.main, {calls}))"


def _render_first_page(document: Path) -> Image.Image:
    """Return the first page of a Word file, with narrow margins and a border."""
    # A separate profile lets soffice run while another instance is open.
    profile = f"-env:UserInstallation={(document.parent / 'profile').as_uri()}"
    pdf_name = f"{document.stem}.pdf"
    for command in (
        ["soffice", profile, "--headless", "--convert-to", "pdf", document.name],
        ["pdftoppm", "-png", "-singlefile", "-r", "100", pdf_name, "first_page"],
    ):
        subprocess.run(command, cwd=document.parent, capture_output=True, check=True)
    image = Image.open(document.parent / "first_page.png").convert("RGB")
    image = image.crop(ImageOps.invert(image).getbbox())
    return ImageOps.expand(ImageOps.expand(image, 30, "white"), 1, "grey")


if __name__ == "__main__":
    for page_path in [Path(name).resolve() for name in sys.argv[1:]] or find_pages():
        update_page(page_path)
        print(f"Updated {page_path}")
