"""A kernel's source, with notes at the lines that cost most."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from gapline.analysis.kernels import KernelVerdict
from gapline.base.locations import file_of, split_location
from gapline.base.prose import Text, code, say
from gapline.base.units import percent
from gapline.kernels.mistakes import fewest_passes
from gapline.report import counters
from gapline.report.blocks import Excerpt, excerpt
from gapline.store.kernels import Access, Kernel

_NOTED_SHARE = 0.1  # of a kernel's instructions or passes, from which a line gets a note
_MOST_LINES_OF_A_MISTAKE = 3
_WASTEFUL = 1.9  # times the fewest passes


def _access_note(access: Access) -> Text:
    verb = {"load": "reads", "store": "writes", "atomic": "updates"}[access.op]
    array = code(access.array) if access.array[:1] not in ("", "#") else f"{access.space} memory"
    if access.by_data:
        return say("{} {} where its data says", verb, array)
    passes, fewest = access.passes / access.requests, fewest_passes(access) / access.requests
    unit = "cache lines" if access.space == "global" else "passes"
    return say("a warp {} {} in {:.3g} {}, where {:.3g} would do", verb, array, passes, unit, fewest)


def _notes(verdict: KernelVerdict, own: Kernel) -> dict[str, list[Text | str]]:
    notes: dict[str, list[Text | str]] = defaultdict(list)
    for mistake in verdict.mistakes:
        if mistake.pattern != "block_shape":  # which is the launch's fault, and no line's
            for location in mistake.locations[: 1 if mistake.form == "capped" else _MOST_LINES_OF_A_MISTAKE]:
                notes[location].append(code(mistake.pattern))
    total = max(sum(line.instructions for line in own.lines), 1)
    for line in (line for line in own.lines if line.instructions >= _NOTED_SHARE * total):
        notes[line.location].append(f"{percent(line.instructions / total)} of its instructions")
    passes = sum(access.passes for access in own.accesses)
    for access in (access for access in own.accesses if access.requests and access.passes >= _NOTED_SHARE * passes):
        if access.by_data or access.passes >= _WASTEFUL * fewest_passes(access):
            notes[access.location].append(_access_note(access))
    for counted in verdict.counted.lines if verdict.counted else ():
        notes[counted.location] += counters.of_line(counted)
    return {location: list(dict.fromkeys(each)) for location, each in notes.items() if location and each}


def source_with_notes(verdict: KernelVerdict, line_text: Callable[[str], str]) -> Iterator[Excerpt | None]:
    """From the user's files while those still have the lines that were compiled, and else from those lines alone."""
    if not (own := verdict.own):
        return
    notes, compiled = _notes(verdict, own), {line.location: line.text for line in own.lines}
    is_current = all(line_text(location).strip() == text for location, text in compiled.items() if location)
    for file in dict.fromkeys(map(file_of, notes)):
        numbered = {split_location(at)[1]: notes.get(at, []) for at in {*notes, *compiled} if file_of(at) == file}
        locations = [f"{file}:{number}" for number in range(min(numbered), max(numbered) + 1)]
        source = "\n".join(line_text(each) if is_current else compiled.get(each, "") for each in locations)
        noted = {number: each for number, each in numbered.items() if each}
        yield excerpt(
            file,
            source,
            noted,
            first_line=min(numbered),
            language="python" if own.language in ("numba", "triton") else "cuda",
        )
