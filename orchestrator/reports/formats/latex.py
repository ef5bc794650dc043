"""LaTeX that pdflatex compiles whatever the names hold. A table needs only booktabs and graphicx."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from orchestrator.reports.figures.plot import Picture
from orchestrator.reports.formats.text import code_point, one_line
from orchestrator.reports.sheets import Cell, Sheet, parts

_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi - pi rho varsigma sigma tau "
    "upsilon phi chi psi omega"
)
_LETTERS = "ss o O ae AE oe OE l L i"
_SYMBOLS = {
    **{each: f"\\{each}" for each in "#%&_{}"},
    # In braces, these form no ligature and cannot be read as an argument of the command before them.
    **{each: f"{{{each}}}" for each in "[]*-`'"},
    **{chr(ord("α") + i): f"$\\{name}$" for i, name in enumerate(_GREEK.split()) if name != "-"},
    **{c: f"$\\{unicodedata.name(c).split()[-1].title().replace('Lamda', 'Lambda')}$" for c in "ΓΔΘΛΞΠΣΥΦΨΩ"},
    **dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True)),
    **{letter: f"\\{name}{{}}" for letter, name in zip("ßøØæÆœŒłŁı", _LETTERS.split(), strict=True)},
    **{each: f"\\texttt{{\\char{ord(each)}}}" for each in '\\^~"'},
    **{"$": r"{\char36}", "<": "$<$", ">": "$>$", "|": "$|$", "±": r"$\pm$", "−": "$-$", "→": r"$\to$"},
    **{"—": "---", "–": "--", "“": "``", "”": "''", "‘": "`", "’": "'"},
}
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327",
        "`'^~=u.\"rHvdc",
        strict=True,
    )
)
_TO_FIT = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
_PREAMBLE = r"""\documentclass{article}
\usepackage[a4paper,margin=15mm]{geometry}
\usepackage{booktabs,graphicx}
\usepackage[labelformat=empty]{caption} % the titles have the papers' own numbers
\begin{document}"""


def _character(character: str) -> str:
    if character in _SYMBOLS or character.isascii():
        return _SYMBOLS.get(character, character)
    apart = unicodedata.normalize("NFD", character)
    base, mark = apart[0], apart[1:]
    if mark in _ACCENTS and base.isascii() and base.isalpha():
        letter = r"\i" if base == "i" and _ACCENTS[mark] not in "dc" else base
        return f"\\{_ACCENTS[mark]}{{{letter}}}"
    return f"{{{code_point(character)}}}"


def escape(text: str) -> str:
    escaped = "".join(map(_character, one_line(text)))
    return re.sub(r"(\$\\[a-z]+)\$\\_([A-Za-z])\b", r"\1_\2$", escaped)  # φ_c is a subscript


def _cell(cell: Cell | str) -> str:
    lines = [
        f"\\textit{{{escape(text)}}}" if kind == "quoted" else escape(text) for kind, text in parts(cell)
    ]
    stacked = r" \\ ".join(lines)
    return stacked if len(lines) == 1 else f"\\begin{{tabular}}[t]{{@{{}}r@{{}}}}{stacked}\\end{{tabular}}"


def _line(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _group_lines(sheet: Sheet) -> list[str]:
    headings, rules, start = [""], "", 2
    for group, width in sheet.groups:
        headings.append(f"\\multicolumn{{{width}}}{{c}}{{{escape(group)}}}")
        if group:
            rules += f"\\cmidrule(lr){{{start}-{start + width - 1}}}"
        start += width
    return [_line(headings), rules] if rules else []


def table(sheet: Sheet) -> str:
    lines = [
        r"\begin{table}[!htbp]",
        r"\centering",
        f"\\caption[]{{{escape(sheet.title)}}}",
        r"\smallskip",
        _TO_FIT,
        f"\\begin{{tabular}}{{l{('l' if sheet.is_text else 'r') * len(sheet.columns)}}}",
        r"\toprule",
        *_group_lines(sheet),
        _line(map(escape, [sheet.corner, *(column.title for column in sheet.columns)])),
        r"\midrule",
        *(_line([escape(title), *map(_cell, cells)]) for title, cells in sheet.rows),
        r"\bottomrule",
        r"\end{tabular}}",
        r"\par\smallskip\raggedright\footnotesize",
        *(f"{escape(note)}\\par" for note in sheet.footnotes),
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _figure(picture: Picture) -> str:
    lines = [
        r"\begin{figure}[!htbp]",
        r"\centering",
        _TO_FIT,
        f"\\includegraphics{{figures/{picture.name}.pdf}}}}",
        f"\\caption[]{{{escape(picture.title)}. {escape(picture.caption)}}}",
        r"\end{figure}",
    ]
    return "\n".join(lines) + "\n"


def document(title: str, notes: Sequence[str], sheets: Sequence[Sheet], pictures: Sequence[Picture]) -> str:
    blocks = [_PREAMBLE, f"\\section*{{{escape(title)}}}\n", *(f"{escape(note)}\\par\n" for note in notes)]
    for number, block in enumerate([*map(table, sheets), *map(_figure, pictures)], 1):
        blocks.append(block if number % 12 else f"{block}\\clearpage\n")  # LaTeX holds few floats at once
    return "\n".join([*blocks, "\\end{document}\n"])
