"""Checking that provenance records can be read."""

from lakefuse.objects.id_table import IdTable
from lakefuse.provenance.records.model import GetMeta
from lakefuse.provenance.records.reading import Records


class RecordChecks:
    """Each raises `Corrupt` unless all of it can be read."""

    def __init__(self, get_meta: GetMeta) -> None:
        self._records = Records(get_meta)
        self._sound = IdTable()

    def record(self, origin: bytes) -> None:
        chain = []
        while origin and origin not in self._sound:
            record = self._records.record(origin)
            self._run_table(record.run_table)
            chain.append(origin)
            origin = record.derivation.previous
        self._sound.add(chain)

    def manifest(self, manifest: bytes) -> None:
        for output in self._records.outputs(self._records.manifest(manifest)):
            self.record(output.origin)

    def _run_table(self, run_table: bytes) -> None:
        if run_table and run_table not in self._sound:
            for span in self._records.whole_lists(run_table):
                for _ in self._records.inputs(run_table, span):
                    pass
            for span in self._records.whole_lists(run_table, of_lookups=True):
                for _ in self._records.lookups(run_table, span):
                    pass
            self._sound.add([run_table])
