-- White and dark references: per-scan and shared.

-- A date without a time counts as noon, so that a reference of that date is the nearest all day.
CREATE VIEW _capture_metadata AS
SELECT *, attributes.instrument AS instrument, attributes.view AS "view", attributes.subject AS subject,
    stated.instrument AS file_instrument, contains(attributes.flags, 'time_of_day_unknown') AS is_date_only,
    format('{} samples wide with {} bands', shape[3], shape[1]) AS frame_size,
    epoch(_get_capture_time(attributes)) + 43200 * is_date_only::INT AS epoch_seconds
FROM _latest_capture;

CREATE VIEW _references AS
SELECT digest, role, r.attempt, r.source, is_shared, instrument, "view", frame_size, epoch_seconds, seq, capture_id,
    white_level, taken_at,
    subject, is_date_only, _excluded.reason AS retirement_reason,
    r.source IN (SELECT path FROM _latest_source WHERE outcome = 'cleared') AS is_deleted
FROM (
    SELECT unnest([white, dark]) AS digest, unnest(['white', 'dark']) AS role,
        unnest([white_source, dark_source]) AS source,
        modality IN ('white', 'dark') AS is_shared, _get_capture_time(attributes) AS taken_at,
        attempt, instrument, "view", frame_size, epoch_seconds, seq, capture_id, white_level, subject, is_date_only
    FROM _capture_metadata
) r LEFT JOIN _excluded ON target = digest WHERE digest NOTNULL;

CREATE VIEW _scans_without_reference AS
WITH shared_roles AS (SELECT modality FROM _latest_source WHERE modality IN ('white', 'dark'))
FROM _capture_metadata WHERE raw AND (
    white IS NULL AND 'white' IN (FROM shared_roles) OR dark IS NULL AND 'dark' IN (FROM shared_roles)
    OR white IN (SELECT target FROM _excluded) OR dark IN (SELECT target FROM _excluded)
    OR capture_id IN (SELECT capture_id FROM _latest_pairing)
);

-- Whites whose level differs by over 20% from the median of the previous ten. At least three must precede them.
CREATE TABLE _unusual_whites AS
WITH whites AS (
    SELECT digest, instrument, frame_size, min(epoch_seconds) AS epoch_seconds, min(source) AS source,
        any_value(white_level[1]) AS first_level, any_value(white_level[-1]) AS last_level
    FROM _references WHERE role = 'white' AND retirement_reason IS NULL AND white_level NOTNULL
    GROUP BY digest, instrument, frame_size
)
SELECT digest FROM whites
WINDOW previous_whites AS (PARTITION BY instrument, frame_size
    ORDER BY epoch_seconds, source ROWS BETWEEN 10 PRECEDING AND 1 PRECEDING)
QUALIFY count(*) OVER previous_whites >= 3
    AND greatest(abs(first_level / median(first_level) OVER previous_whites - 1),
        abs(last_level / median(last_level) OVER previous_whites - 1)) > 0.2;

CREATE VIEW calibrations AS
SELECT digest AS reference_id, role, min(source) AS source, min(instrument) AS instrument, min(taken_at) AS taken_at,
    coalesce(any_value(captures), 0) AS captures, digest IN (FROM _unusual_whites) AS unusual,
    any_value(retirement_reason) AS retired
FROM _references LEFT JOIN (
    SELECT digest, count(*) AS captures
    FROM (SELECT unnest([white, dark]) AS digest FROM _pairings SEMI JOIN _captures USING (capture_id)) GROUP BY digest
) USING (digest)
GROUP BY digest, role;

-- The references that each scan's current pixels have had, in order.
CREATE VIEW _pairing_history AS
WITH revisions AS (SELECT DISTINCT capture.attempt AS attempt, capture.pixels AS pixels FROM _ledger
    WHERE kind = 'capture')
SELECT capture_id, list(white ORDER BY seq) FILTER (white NOTNULL) AS white,
    list(dark ORDER BY seq) FILTER (dark NOTNULL) AS dark
FROM (SELECT unnest(pairing), seq FROM _ledger WHERE kind = 'pairing') JOIN revisions USING (attempt)
SEMI JOIN _latest_capture USING (capture_id, pixels) GROUP BY capture_id;

-- The previous paths of each moved scan's current pixels, in order.
CREATE VIEW _previous_paths AS
SELECT capture_id, list(previous_path ORDER BY first_seq) AS sources
FROM (
    SELECT key AS capture_id, capture.pixels AS pixels, capture.source AS previous_path, min(seq) AS first_seq
    FROM _ledger WHERE kind = 'capture' GROUP BY ALL
) JOIN _latest_capture USING (capture_id, pixels) WHERE previous_path <> source GROUP BY capture_id;
