"""The rows of the plant sheets."""

from datetime import date
from typing import Literal

from ....schemas.records import Plant
from .base import Repository


class PlantRepository(Repository):
    def list_current_plants(self) -> list[Plant]:
        """Return the latest record of each plant that has not been removed."""
        return self.snapshot.fetch_records(Plant, "FROM _sheet")

    def count_current_plants(self) -> int:
        """Return the number of plants in the current sheet."""
        return self.snapshot.fetch_column("SELECT count(*) FROM _sheet")[0]

    def list_sheet_paths(self) -> list[str]:
        """Return the files that the plants were read from."""
        return self.snapshot.fetch_column("SELECT DISTINCT sheet FROM _latest_plant")

    def get_imaged_keys(self) -> set[str | None]:
        """Return the keys of the plants that have at least one capture."""
        return set(self.snapshot.fetch_column("SELECT DISTINCT sheet_key FROM _regions"))

    def get_ids_without_experiment(self) -> set[str]:
        """Return the ids of the plants whose `experiment` is null."""
        return set(self.snapshot.fetch_column("SELECT plant_id FROM _sheet WHERE experiment IS NULL"))

    def list_experiments(self) -> list[str]:
        """Return the experiments that have captures."""
        return self.snapshot.fetch_column("SELECT DISTINCT experiment FROM _regions")

    def list_distant_treatment_starts(self, max_offset_days: int) -> list[tuple[date, list[str], int]]:
        """Return up to ten `treatment_start` dates that are over `max_offset_days` from all captures of a plant.

        Returns:
            Each date, the ids of those plants, and the offset in days to their nearest capture.
        """
        query = """
            SELECT treatment_start, list_sort(list(plant_id)), min(offset_days) FROM (
                SELECT treatment_start, plant_id, min(abs(days_after_treatment)) AS offset_days
                FROM _regions WHERE excluded IS NULL GROUP BY treatment_start, experiment, plant_id
            ) WHERE offset_days > ? GROUP BY treatment_start ORDER BY treatment_start LIMIT 10
        """
        return self.snapshot.fetch_rows(query, [max_offset_days])

    def list_invalid_positions(self) -> list[tuple[str, str]]:
        """Return the tray id and the position of up to ten plants whose tray has no such position."""
        query = """
            SELECT tray_id, position FROM _sheet SEMI JOIN _tray_regions USING (tray_id)
            ANTI JOIN _tray_regions r ON r.sheet_key = key WHERE _sheet.position NOTNULL ORDER BY ALL LIMIT 10
        """
        return self.snapshot.fetch_rows(query)

    def list_similar_labels(self, column: Literal["genotype", "treatment"]) -> list[list[str]]:
        """Return the groups of an experiment's labels in `column` that differ only in case or punctuation."""
        query = f"""
            SELECT list_sort(list(DISTINCT {column})) AS spellings FROM _sheet WHERE {column} NOTNULL
            GROUP BY experiment, regexp_replace(lower({column}), '[\\s._-]', '', 'g')
            HAVING len(spellings) > 1 ORDER BY 1
        """
        return self.snapshot.fetch_column(query)
