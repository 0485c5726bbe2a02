-- The ledger history that ingest reads, and the files that it skipped.

CREATE VIEW _retracted_captures AS
SELECT unnest(record), reason FROM (
    SELECT arg_max(capture, seq) AS record, any_value(reason) AS reason
    FROM _ledger JOIN _retracted ON capture_id = key WHERE kind = 'capture' GROUP BY key
);

-- Each record of an archived file, except those that only request a new read.
CREATE VIEW _archivals AS
SELECT source.capture_id AS capture_id, key AS path, source.fingerprint AS fingerprint, seq FROM _ledger
WHERE kind = 'source' AND source.outcome = 'archived' AND NOT contains(source.fingerprint, '"own": ""');

-- The fingerprint of the files at the first ingest of each of a capture's pixel digests.
CREATE VIEW _first_fingerprints AS
SELECT f.capture_id, pixels, fingerprint
FROM (
    SELECT key AS capture_id, capture.pixels AS pixels, min(seq) AS seq FROM _ledger WHERE kind = 'capture' GROUP BY ALL
) f ASOF JOIN _archivals a ON a.capture_id = f.capture_id AND a.seq < f.seq;

-- Archived pixels that no capture has now, since other pixels in the same path revised them with no time in common.
CREATE VIEW _overwritten AS
WITH revised_captures AS (
    SELECT key FROM _ledger WHERE kind = 'capture' GROUP BY key HAVING min(capture.pixels) <> max(capture.pixels)
), revisions AS (
    SELECT capture, seq, lead(capture) OVER history AS successor, lead(seq) OVER history AS overwritten_seq
    FROM _ledger SEMI JOIN revised_captures USING (key) WHERE kind = 'capture'
    WINDOW history AS (PARTITION BY key ORDER BY seq)
    QUALIFY seq = max(seq) OVER (PARTITION BY capture.pixels)
)
SELECT unnest(capture), overwritten_seq FROM revisions
WHERE successor.source = capture.source AND starts_with(capture.locator.url, 'archive/')
    AND capture.modality NOT IN ('white', 'dark')
    AND (capture.attributes.clock IS NULL OR successor.attributes.clock IS NULL)
    AND capture.pixels NOT IN (SELECT pixels FROM _latest_capture)
    AND capture.attempt NOT IN (SELECT attempt FROM _latest_loss);

-- Captures with no time whose path was also used by another capture.
CREATE VIEW _undated_in_reused_paths AS
FROM _latest_capture WHERE attributes.clock IS NULL AND modality NOT IN ('white', 'dark') AND source IN (
    SELECT source FROM _latest_capture WHERE modality NOT IN ('white', 'dark') GROUP BY source HAVING count(*) > 1
);

-- Captures that have the pixels of another. Excluded ones are omitted, since the user has resolved them.
CREATE VIEW _duplicate_captures AS
WITH included_captures AS NOT MATERIALIZED (FROM _latest_capture ANTI JOIN _excluded ON target = capture_id)
FROM included_captures WHERE pixels IN (
    SELECT pixels FROM included_captures
    GROUP BY pixels HAVING count(*) > 1 AND bool_or(modality NOT IN ('white', 'dark'))
);

CREATE VIEW _unknown_files AS
SELECT entry.key AS extension, sum(entry.value.files)::BIGINT AS files, min(entry.value.example) AS example
FROM (
    SELECT unnest(map_entries((fingerprint::JSON -> 'extensions')::MAP(TEXT,
        STRUCT(files BIGINT, example TEXT)))) AS entry
    FROM (SELECT fingerprint FROM _latest_source WHERE outcome = 'unknown')
) GROUP BY extension;
