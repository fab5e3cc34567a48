"""`changes`: apply every new file under a URL."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import datetime

from rowferry.change_files import stored_rules
from rowferry.change_files.backlog import Backlog, NewFiles, PendingTable
from rowferry.change_files.checks import SettingChecks
from rowferry.change_files.destinations import Destination, Destinations, check_copy
from rowferry.change_files.files.ledger import Ledger
from rowferry.change_files.files.listing import list_files
from rowferry.change_files.files.reading import DOWNLOADS, Reader, ReaderConfig, Readers, in_order
from rowferry.change_files.job import EventJob, event_entry
from rowferry.change_files.method import EventFiles
from rowferry.change_files.planner import TablePlan, plan_table
from rowferry.change_files.source_tables import SourceCatalog, find_table
from rowferry.clock import new_audit_id, new_load_id, now
from rowferry.commands.recording import recorded
from rowferry.config.changes import ChangeOptions, Transformation
from rowferry.load.alterations import UNFINISHED, alter
from rowferry.load.runner import AuditLog, run_jobs
from rowferry.metadata import Session, open_session
from rowferry.model.errors import ConfigError, RowferryError, TableError
from rowferry.model.names import TableName
from rowferry.model.reports import AuditEntry, Observer, Report
from rowferry.model.secrets import redact
from rowferry.model.settings import RunOptions, Settings
from rowferry.planning.audit import failed, unchanged
from rowferry.queries import execute_all
from rowferry.registry import with_connection_settings
from rowferry.sql.metadata_columns import LoadInfo
from rowferry.storage import Store, StoredFile, StoreError, open_store
from rowferry.storage.local import LocalStore
from rowferry.sync.sources import Sources
from rowferry.workers.executor import open_executor
from rowferry.workers.pool import WorkerContext

_CONNECTION_SETTINGS = ("warehouse", "target_database", "catalog", "iam_role", "region")


def apply_changes(
    settings: Settings, options: ChangeOptions, observer: Observer, *, audit_id: str | None, adopt: bool
) -> Report:
    started_at, audit_id = now(), new_audit_id(audit_id)
    store = open_store(options.cloud_storage_url, options.region)
    files, others = list_files(store)
    catalog = _read_catalog(settings) if settings.source_is_argument else None
    given = {name: value for name in _CONNECTION_SETTINGS if (value := getattr(options, name))}
    target, unused = with_connection_settings(settings.target, given)
    settings = replace(settings, target=target)
    if not options.concurrency:
        settings = replace(settings, jobs=1, jobs_were_given=True)
    with open_executor(settings) as (settings, cluster), open_session(settings, audit_id=audit_id) as session:
        session.lock()
        context = session.worker_context(observer, cluster)
        run = _Run(session, store, options, catalog, context, started_at)
        with recorded(run.log, "changes", redact(options.cloud_storage_url.partition("?")[0]), started_at):
            run.apply(files, others, adopt=adopt)
    ignored = [f"{name} does not apply to this target, and was ignored." for name in unused if name != "region"]
    return replace(run.log.report(started_at), notices=(*options.notices, *ignored, *run.log.notices))


def _read_catalog(settings: Settings) -> SourceCatalog:
    with closing(Sources(settings)) as sources:
        source = sources.get(settings.only_source or "")
        return SourceCatalog.read(source.url, source.connection, source.catalog)


class _Run:
    def __init__(
        self,
        session: Session,
        store: Store,
        options: ChangeOptions,
        catalog: SourceCatalog | None,
        context: WorkerContext,
        started_at: datetime,
    ) -> None:
        self.session, self.store, self.options, self.started_at = session, store, options, started_at
        self.catalog = catalog
        self.context, self.log = context, AuditLog(session, context.observer)
        prefix = session.dialect.fold_table(options.stage_prefix + session.tables.stage_prefix)
        if len((prefix + new_load_id()).encode()) > session.dialect.max_name_bytes:
            raise ConfigError("stage_prefix is too long for this target's names.", "Shorten it.")
        session.tables = replace(session.tables, stage_prefix=prefix)
        states = session.read_states()
        self.masks, self.masked, self.ledger = states.masks, states.masked_columns, Ledger.open(session)
        entries = self.ledger.read_entries(session)
        self.run_context = session.prepare_loads(states, RunOptions.user)
        self.destinations = Destinations(session, states, entries, options, catalog)
        self.backlog = Backlog(entries, self.destinations)
        self.committed: set[TableName] = set()

    def apply(self, files: Sequence[StoredFile], others: Sequence[StoredFile], *, adopt: bool) -> None:
        session, backlog = self.session, self.backlog
        config = ReaderConfig(self.options, self.destinations.event_rules())
        with config.open(self.context.check, keeps=True, store=self.store) as reader:
            readers = Readers(reader, self.context, session.settings.jobs)
            try:
                new_files = backlog.take(files, readers, self.options, adopt=adopt)
            except BaseException:
                self.context.stop.set()
                raise
            sources = {source for file in files for source in backlog.sources(file)} | new_files.tables.keys()
            checks = SettingChecks(self.options, self.catalog, sources, self.destinations.sources, self.masked)
            self.log.observer.planned(len(sources) + len(new_files.strays))
            idle = {source: PendingTable(self.destinations.of(source)) for source in sources}
            plans = self.plan([new_files.tables.get(source, idle[source]) for source in sorted(sources)], checks, adopt)
            self.log.write(self.stray(read.file, read.error) for read in new_files.strays if read.error)
            if plans:
                self.load_all(plans, files, config, None if self.context.cluster else reader)
        load_info = LoadInfo(session.audit_id, self.run_context.user, self.started_at)
        session.ask(lambda target: execute_all(target, self.ledger.add_entries(new_files.settled, load_info)))
        empty = [read.file for read in new_files.read if not read.parts and not read.error]
        empty += [file for file in files if backlog.is_done(file) and not backlog.sources(file)]
        self.log.notices += (*_notices([*others, *empty], sources, self.options), *checks.notices())
        if self.options.tag_processed_files:
            self.log.notices += self.tag(files, new_files)

    def entry(self, destination: Destination) -> AuditEntry:
        asked_for, built = self.options.transformation_type or Transformation.COPY, destination.signature
        transformation = built.transformation if built else asked_for
        return event_entry(destination, transformation, self.session.audit_id, self.started_at)

    def stray(self, file: StoredFile, error: RowferryError) -> AuditEntry:
        """Gives an audit row, under its own name, to a file whose table cannot be told."""
        name = TableName(file.path)
        entry = self.entry(Destination(name, name, file.path, None, None))
        return failed(replace(entry, load_type="FILE"), error, "Nothing in it was applied.")

    def plan(self, tables: Sequence[PendingTable], checks: SettingChecks, adopt: bool) -> list[TablePlan]:
        """Plans the tables that have files to load, and writes the audit rows of the others."""
        sharing = defaultdict(list)
        for pending in tables:
            sharing[pending.destination.table.folded()].append(pending.destination.source)
        plans, entries = [], []
        for pending in tables:
            destination = pending.destination
            try:
                if destination.error:
                    raise destination.error
                if pending.files:
                    self.require_own(pending, sharing[destination.table.folded()], adopt)
                    checks.check(pending)
                    self.apply_rules(pending)
                    plans.append(self.prepare(plan_table(pending, self.options)))
                elif pending.error:
                    raise pending.error
                else:
                    destination.require_signature(self.options)
                    checks.check(pending)
                    notes = self.apply_rules(pending)
                    entries.append(replace(self.unchanged(destination), notes=notes))
            except RowferryError as error:
                entries.append(failed(self.entry(destination), error))
        self.log.write(entries)
        return plans

    def apply_rules(self, pending: PendingTable) -> tuple[str, ...]:
        """Brings the stored rows under the masks and renames that the settings now have, and gives its notes."""
        alteration = stored_rules.plan(pending, self.options, self.masks, self.session.dialect)
        if alteration is None:
            return ()
        try:
            alter(alteration, self.session, self.context)
        except RowferryError as error:
            raise TableError(f"{error.cause}\n{UNFINISHED}", error.remedy) from None
        state = alteration.state or pending.destination.state
        pending.destination = replace(pending.destination, existing=alteration.table, state=state)
        pending.notes += alteration.notes
        return alteration.notes

    def unchanged(self, destination: Destination) -> AuditEntry:
        last = max(destination.entries, key=lambda entry: entry.file_label, default=None)
        entry = unchanged(self.entry(destination), last.file_name if last else None)
        return replace(entry, target_row_count=destination.rows)

    def require_own(self, pending: PendingTable, sharing: Sequence[TableName], adopt: bool) -> None:
        destination, tables = pending.destination, self.session.tables
        owners = [destination.signature.source] if destination.signature else sharing
        if other := next((source for source in owners if source != destination.source), None):
            raise TableError(
                f"the sources {destination.source} and {other} would share the target {destination.label}.",
                "Set fully_qualify_target_table or use_source_schemas to tell them apart.",
            )
        own = [tables.control, tables.audit, tables.state, tables.lease, *vars(self.ledger).values()]
        is_view = destination.existing and not destination.existing.discoverable
        if is_view or destination.table in (table.name for table in own):
            raise TableError(
                f"the target {destination.label} is a view, or one of rowferry's own tables.", "Set target_prefix."
            )
        if self.destinations.is_foreign(destination) and not adopt:
            raise TableError(
                f"the target {destination.label} holds rows that rowferry did not write from change files.",
                "Give --adopt to take it over from Matillion, or set target_prefix to load another table.",
            )

    def prepare(self, plan: TablePlan) -> TablePlan:
        destination = plan.pending.destination
        is_log = plan.signature.transformation is Transformation.CHANGE_LOG
        adopts = any(file.adopted for file in plan.pending.files)
        if is_log and self.destinations.is_foreign(destination) and not adopts:
            raise TableError(
                "no file is tagged as processed or named in the target's rows, so a change log could repeat events.",
                "Give --primary-key for a copy, or drop the table so that it is built again from the files.",
            )
        if plan.signature.transformation is Transformation.COPY and self.destinations.is_foreign(destination):
            check_copy(self.destinations, destination, is_asked_for=self.options.transformation_type is not None)
        if self.destinations.starts_anew(destination):
            self.session.ask(lambda target: execute_all(target, self.ledger.forget(destination.table)))
        return plan

    def load_all(
        self, plans: Iterable[TablePlan], files: Iterable[StoredFile], config: ReaderConfig, reader: Reader | None
    ) -> None:
        links, by_url = self.ledger.read_links(self.session), {file.url: file for file in files}
        jobs = []
        for plan in plans:
            destination = plan.pending.destination
            applied = (entry.file_name for entry in destination.entries)
            listed = {url: by_url[url] for url in applied if url in by_url}
            table = self.catalog and find_table(self.catalog.catalog, destination.source)
            origin = (self.catalog.url, table) if self.catalog and table else None
            event_files = EventFiles(config, reader, listed, self.ledger, links.get(str(destination.table), ()), origin)
            jobs.append(EventJob(plan, event_files, self.run_context, self.started_at))
        run_jobs(jobs, self.log, self.context, lambda job: self.committed.add(job.plan.signature.source))

    def tag(self, files: Sequence[StoredFile], new_files: NewFiles) -> Iterator[str]:
        """Tags the applied files, and yields notices. Tags are for others to read, so a failed one fails no table."""
        if isinstance(self.store, LocalStore):
            yield "tag_processed_files has no effect on a local folder."
            return
        loaded = {(file.read.number, source) for source in self.committed for file in new_files.tables[source].files}
        untagged = (file for file in files if file.is_tagged is False)
        due = [file for file in untagged if self.backlog.is_done(file) and self.backlog.sources(file)]
        for read in new_files.read:
            applied = (self.backlog.has(read, source) or (read.number, source) in loaded for source in read.parts)
            if read.parts and not read.error and not read.file.is_tagged and all(applied):
                due.append(read.file)

        def tag(file: StoredFile) -> str:
            try:
                return "" if self.store.tag(file) else "it has no room for another tag."
            except StoreError as error:
                return error.cause

        results = zip(due, in_order(tag, due, DOWNLOADS), strict=True)
        if problems := [(file, problem) for file, problem in results if problem]:
            file, problem = problems[0]
            yield f"{len(problems):,} applied files were not tagged. The first is {file.path}: {problem}"


def _notices(passed_over: Sequence[StoredFile], sources: set[TableName], options: ChangeOptions) -> Iterator[str]:
    if passed_over:
        some = ", ".join(sorted(file.path for file in passed_over)[:3])
        files = f"{len(passed_over):,} file{'s' * (len(passed_over) > 1)}"
        yield f"Passed over {files} with no change events: {some}{' and others' * (len(passed_over) > 3)}."
    if not sources:
        yield f"No change events were found under {options.cloud_storage_url}."
