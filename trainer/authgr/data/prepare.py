"""From raw click logs to the files that CPT, SFT and GRPO train on."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import duckdb

from authgr.data import filters, splits
from authgr.data.headers import fold_name, suggesting
from authgr.data.log import Log
from authgr.data.pages import Pages
from authgr.data.pairs import require_text
from authgr.data.prepared import write_manifest, writing
from authgr.data.report import Input, PrepareReport, Rows
from authgr.data.scratch import Database, open_scratch
from authgr.data.settings import Column, PrepareSettings
from authgr.data.tables import Table, open_table
from authgr.data.texts import Texts, open_texts
from authgr.ranker.errors import InputError
from authgr.ranker.prompt import normalise

_TEXT: list[Column] = ["title", "body"]


def prepare(
    logs: Sequence[Path],
    out: Path,
    settings: PrepareSettings | None = None,
    *,
    pages: Path | None = None,
    encoding: str = "utf-8",
    say: Callable[[str], None] = lambda _: None,
) -> PrepareReport:
    """Write the folder `out`, whole or not at all. `say` is told of each step."""
    settings = settings or PrepareSettings()
    _check_paths(logs, pages)
    try:
        with (
            writing(out) as folder,
            open_scratch(settings.memory_mb) as database,
            open_texts(settings.text_chars) as texts,
        ):
            report = _Job(database, texts, settings, encoding, say).run(logs, pages, folder)
            write_manifest(folder, settings, report)
    except duckdb.OutOfMemoryException:
        raise InputError(f"{settings.memory_mb:,} MB was too little; raise --memory-mb") from None
    return report


def _check_paths(logs: Sequence[Path], pages: Path | None) -> None:
    """Now, rather than after reading the logs before the bad one."""
    seen = set()
    for path in (*logs, *filter(None, [pages])):
        if not path.exists():
            raise InputError(f"there is no file {path}; check the path")
    for path in logs:
        if path.resolve() in seen:
            raise InputError(f"{path} is named twice, which would double its clicks; name it once")
        seen.add(path.resolve())


class _Job:
    def __init__(
        self,
        database: Database,
        texts: Texts,
        settings: PrepareSettings,
        encoding: str,
        say: Callable[[str], None],
    ) -> None:
        self.database, self.settings, self.encoding, self.say = database, settings, encoding, say
        self.log, self.pages = Log(database), Pages(database, texts)
        self.inputs: list[Input] = []
        self.notes: list[str] = []

    def run(self, logs: Sequence[Path], pages: Path | None, folder: Path) -> PrepareReport:
        settings, log = self.settings, self.log
        self._read(logs, pages)
        self.say("filtering")
        row_is = log.row_meaning(settings.row_is)
        min_clicks = filters.drop_rare_queries(log, row_is, settings.min_clicks)
        unjudged = None
        if (least := settings.min_relevance) is not None and not settings.relevance_model:
            unjudged = filters.drop_low_scores(log, least)
        self._require_rows()
        documents = self.pages.join()
        if pages and not self.pages.tally.kept:
            raise InputError(f"{pages} has text for no URL of the kept rows; check its url column")
        if (model := settings.relevance_model) and documents:
            unjudged = filters.drop_irrelevant_pages(log, self.pages, model, least, self.say)
            self._require_rows()
        elif model:
            self._cannot("judge relevance without page text", "add --pages, or a title or body")

        self.say("writing")
        splits.split_queries(self.database, row_is, settings)
        files = splits.write_files(self.pages, folder, settings.grpo_queries, self._topics())
        if "train" not in files:
            raise InputError("every query was held out; set --test-share 0 --validation-share 0")
        return PrepareReport(
            inputs=self.inputs,
            logs=Rows.of(log.tally),
            pages=Rows.of(self.pages.tally) if pages else None,
            row_is=row_is,
            min_clicks=min_clicks,
            unjudged=unjudged,
            files=files,
            notes=self.notes,
        )

    def _read(self, logs: Sequence[Path], pages: Path | None) -> None:
        scored: list[Column] = ["relevance"] if self.settings.reads_relevance else []
        for path in logs:
            before = self.log.tally.rows
            with self._open(path, ["query", "url"], ["clicks", "topic", *_TEXT, *scored]) as table:
                has_text = pages or table.columns.keys() & _TEXT
                self.log.add(table, self.pages.texts if has_text else None)
            self._record(table, self.log.tally.rows - before)
        if pages:
            with self._open(pages, ["url"], _TEXT) as table:
                require_text(table)
                self.pages.add(table)
            self._record(table, self.pages.tally.rows)

        found = {pair for read in self.inputs for pair in read.columns.items()}
        named: dict[Column, list[str]] = {"relevance": ["relevance"]} if scored else {}
        for ours, names in (named | self.settings.columns).items():
            for name in names:
                if (ours, fold_name(name)) not in found:
                    others = sorted({other for read in self.inputs for other in read.ignored})
                    fix = f"name the right one with --column {ours}=NAME"
                    fix += f", from {others!r:.200}" if others else ""
                    raise InputError(f"no file has a column {name!r}; {fix}")

    @contextmanager
    def _open(self, path: Path, required: list[Column], optional: list[Column]) -> Iterator[Table]:
        """Files may differ, so a column is looked for under the names given and then our own."""
        self.say(f"reading {path}")
        given = self.settings.columns
        taken = {fold_name(name) for names in given.values() for name in names}
        columns: dict[str, list[str]] = {
            ours: given.get(ours, []) + ([] if ours in taken else [ours])
            for ours in (*required, *optional)
        }
        is_log = "query" in required
        with (
            suggesting(f"give its names with --column OURS=THEIRS{' or --header' * is_log}"),
            open_table(
                path,
                required,
                optional,
                self.encoding,
                columns=columns,
                header=self.settings.header if is_log else (),
                database=self.database,
            ) as table,
        ):
            yield table

    def _record(self, table: Table, rows: int) -> None:
        self.inputs.append(
            Input(path=str(table.path), rows=rows, columns=table.columns, ignored=table.ignored)
        )

    def _topics(self) -> list[str]:
        wanted = {normalise(topic) for topic in self.settings.grpo_topics}
        found = splits.training_topics(self.database, wanted)
        if missing := ", ".join(sorted(wanted.difference(found))):
            problem = f"find a training query whose topic is {missing}"
            self._cannot(problem, "check --grpo-topics and the topic column")
        return found

    def _cannot(self, do: str, remedy: str) -> None:
        """A preset asks for all that the paper did, and gets what the logs allow."""
        if not self.settings.preset:
            raise InputError(f"cannot {do}; {remedy}")
        self.notes.append(f"could not {do}")

    def _require_rows(self) -> None:
        tally = self.log.tally
        if not tally.kept:
            remedies = {"not relevant": "lower --min-relevance", "rare query": "lower --min-clicks"}
            fixes = (fix for reason, fix in remedies.items() if reason in tally.dropped)
            fix = next(fixes, "each needs a query and a web URL")
            raise InputError(f"no row is left ({tally.reasons}); {fix}")
