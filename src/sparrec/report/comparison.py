"""Writing a comparison's report to a file."""

import os

from sparrec.arguments import checked
from sparrec.evaluation.comparison import Comparison
from sparrec.features.pictures import Place
from sparrec.report.comparison_page import report_html
from sparrec.report.page import write_html


@checked
def write_report(result: Comparison, path: str | os.PathLike[str], *, images: Place | None = None) -> None:
    """Writes one HTML file that needs no other. `images` is a folder or a zip of the items' pictures."""
    write_html(path, report_html(result, images))
