"""Model versions and their promotions."""

from ....schemas.records import Promotion
from .base import Repository


def create_deactivation(name: str, attempt_id: int) -> Promotion:
    """Return the record that leaves the model `name`, whose active version has `attempt_id`, with no active version."""
    return Promotion(f"deactivated/{name}", attempt_id)


class ModelRepository(Repository):
    def list_kinds(self, name: str) -> list[str]:
        """Return the kinds of the models named `name`."""
        return self.snapshot.fetch_column("SELECT DISTINCT kind FROM _models WHERE name = ?", [name])

    def get_latest_version(self, name: str) -> int | None:
        """Return the highest version of the model `name`, or None if it has none."""
        return self.snapshot.fetch_column("SELECT max(version) FROM _models WHERE name = ?", [name])[0]

    def list_promoted_versions(self, name: str) -> list[int]:
        """Return the versions of the model `name` in the order in which they were made active; 0 is a deactivation."""
        query = """
            SELECT if(l.promotion.name = m.name, version, 0)
            FROM _ledger l JOIN _models m ON m.attempt = l.promotion.attempt WHERE m.name = ? ORDER BY l.seq
        """
        return self.snapshot.fetch_column(query, [name])

    def list_captures_in_segmenter_scope(self, name: str) -> list[str]:
        """Return the ids of the captures in the scope of any version of the segmentation model `name`."""
        query = """
            SELECT DISTINCT capture_id FROM _captures c, _models m WHERE name = ? AND list_contains(m.scope, experiment)
            AND list_contains(m.scope, _format_camera(modality, instrument, "view"))
        """
        return self.snapshot.fetch_column(query, [name])

    def get_attempt_ids(self) -> dict[str, int]:
        """Return the attempt id of each model version, keyed by name and version, such as `drought 2`."""
        return dict(self.snapshot.fetch_rows("SELECT name || ' ' || version, attempt FROM _models"))
